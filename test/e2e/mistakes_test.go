package e2e_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/stream/pod"
)

// sloppy lists one item, and has no watch.
type sloppy struct{ item source.Item[int] }

func (b sloppy) List(_ context.Context, _ source.ListRequest, visit func(source.Item[int]) error) (source.Page, error) {
	return source.Page{}, visit(b.item)
}

func (sloppy) Watch(context.Context, source.WatchRequest) (source.Watcher[int], error) {
	return nil, nil
}

func endOf[T any](s *stream.Stream[T]) error {
	defer s.Close()
	<-s.Events()
	return s.Err()
}

func TestAProgrammersMistakeEndsTheStreamWithItsName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		backend := new(memory.Collection[int]).Backend(nil)
		numbers := kubestream.Pipeline(backend)
		pods := kubestream.Pipeline(new(memory.Collection[pod.Summary]).Backend(nil))
		twice := []kubestream.Options[int]{{KeepTrying: true}, {}}
		unused := &rest.Config{Host: "http://127.0.0.1:1"}
		for _, test := range []struct {
			message string
			err     error
		}{
			{"put all settings in one", endOf(kubestream.Pipeline(backend, twice...).Start(ctx))},
			{"put all settings in one", endOf(numbers.Start(ctx, stream.Options{}, stream.Options{}))},
			{"no valid Op", endOf(kubestream.Pipeline(sloppy{source.Item[int]{Name: "a"}}).Start(ctx))},
			{"has no Name", endOf(kubestream.Pipeline(sloppy{source.Item[int]{Op: source.Put}}).Start(ctx))},
			{"neither a watcher nor an error", endOf(kubestream.Pipeline(sloppy{source.Item[int]{Op: source.Put, Name: "a"}}).Start(ctx))},
			{`":80" is neither a number nor a name`, endOf(address.OfPods(pods, ":80").Start(ctx))},
			{"the name of the Service", endOf(kubestream.Pipeline(kubestream.EndpointSlices(unused, "prod", "")).Start(ctx))},
		} {
			if test.err == nil || !strings.Contains(test.err.Error(), test.message) {
				t.Errorf("got %v, want %q", test.err, test.message)
			}
		}
	})
}
