package address_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/address"
)

// Earlier releases wrote these files. Never edit them: they stand for those that users have kept.
func TestACheckpointOfSlicesFromAnEarlierReleaseOpensWhole(t *testing.T) {
	for _, name := range []string{"only-ready", "ready-and-endpoints"} {
		folder := t.TempDir()
		if err := os.CopyFS(folder, os.DirFS("testdata")); err != nil {
			t.Fatal(err)
		}
		var service memory.Collection[address.Slice]
		service.Put("prod", "web-1", sliceOf("10.0.0.2 - ready", "10.0.0.3 - ready"))

		var got []string
		ctx, cancel := context.WithCancel(t.Context())
		saved := checkpoint.New(checkpoint.File(filepath.Join(folder, name)), checkpoint.Options[address.Slice]{})
		p := kubestream.Pipeline(service.Backend(nil), kubestream.Options[address.Slice]{Checkpoint: saved})
		err := saved.Run(ctx, p, func(ev stream.Event[address.Slice]) error {
			if ev.Type.IsChange() {
				got = append(got, describe(address.Usable(address.EndpointsOf([]address.Slice{ev.Object}, "http"))))
			} else if ev.Type == stream.Synced {
				cancel()
			}
			return nil
		})
		cancel()
		if want := []string{"[10.0.0.1] [10.0.0.2]", "[10.0.0.2] [10.0.0.3]"}; !slices.Equal(got, want) || !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, want)
		}
	}
}
