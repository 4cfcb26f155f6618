package derive_test

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/derive"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/store"
)

func TestAStoreAfterTwoJoinsKnowsWhileAnObjectIsSkipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := demoCluster(kubetest.Options{InMemory: true})
		defer server.Close()
		node := func(_ *derive.Context, _ stream.Key, p pod.Summary) (string, bool) { return p.Node, true }
		inner := derive.Map(derive.From(kubestream.Pipeline(kubestream.Pods(server.Config(), kube.Query{}))), node)
		var results store.Store[string]
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() { _ = results.Run(ctx, resolve(derive.From(inner), newObjects("n1=east").input())) }()
		after := func(_ string, err error) *store.Snapshot[string] {
			if err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Second)
			return results.Snapshot()
		}

		garbled, k := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "x"}}, stream.Key{Namespace: "shop", Name: "x"}
		for _, end := range []func() (string, error){
			func() (string, error) { return server.Delete(garbled) },
			func() (string, error) { return server.Put(garbled) },
		} {
			if now := after(server.PutCorrupt(garbled, "status.phase")); now.Skipped(k) == nil || now.Len() != 1 {
				t.Errorf("the store has %d results, and the object is not skipped", now.Len())
			}
			if now := after(end()); now.Skipped(k) != nil || !now.Health().OK() {
				t.Errorf("the object is still skipped (%v), or the health is %v", now.Skipped(k), now.Health())
			}
		}
	})
}

// The checkpoint holds results. An input that started from them would mistake them for its own objects.
func TestACheckpointAfterAJoinReportsWhatChangedWhileItWasDown(t *testing.T) {
	path, main, others := filepath.Join(t.TempDir(), "results"), newObjects("a=x", "b=y", "c=z"), newObjects("x=1", "y=2", "z=3")
	errSynced := errors.New("synced")
	live := func(want ...string) {
		t.Helper()
		saved := checkpoint.New(checkpoint.File(path), checkpoint.Options[string]{ChangesOnly: true})
		in := derive.From(kubestream.Pipeline(main.Backend(nil), kubestream.Options[string]{Checkpoint: saved}))
		ctx, stop := context.WithCancelCause(t.Context())
		defer stop(nil)
		var got []string
		err := saved.Run(ctx, resolve(in, others.input()), func(ev event) error {
			if ev.Type == stream.Synced {
				stop(errSynced)
			} else if ev.Type.IsChange() {
				got = append(got, ev.String()+" "+ev.Object)
			}
			return nil
		})
		if !errors.Is(err, errSynced) || !slices.Equal(got, want) {
			t.Fatalf("the run ended with %v after %q, want %q", err, got, want)
		}
	}
	live("added a 1", "added b 2", "added c 3")
	others.put("x=4")
	main.Delete("", "b")
	live("deleted b (missed) 2", "modified a 4")
}
