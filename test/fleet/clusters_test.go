package fleet_test

import (
	"errors"
	"iter"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/derive"
	"github.com/kubestream/kubestream/stream/store"
	"github.com/kubestream/kubestream/test/rig/eventtest"
	"github.com/kubestream/kubestream/test/rig/must"
)

// twoClusters each have the pod default/p and the node n1.
type twoClusters struct{ east, west *kubetest.Server }

func newTwoClusters(t *testing.T) twoClusters {
	cluster := func() *kubetest.Server {
		return serve(t, &corev1.Pod{ObjectMeta: named("default", "p")}, &corev1.Node{ObjectMeta: named("", "n1")})
	}
	return twoClusters{cluster(), cluster()}
}

func (c twoClusters) input(kind runtime.Object) *derive.Input[name] {
	return derive.From(kubestream.InClusters(map[string]*rest.Config{"east": c.east.Config(), "west": c.west.Config()},
		func(cfg *rest.Config) stream.Pipeline[name] { return namesOf(cfg, kind, kube.Query{}) }))
}

// lookUpNodes has a row for each pod, which is the error of looking up its node.
func (c twoClusters) lookUpNodes(t *testing.T, nodeOf func(stream.Key) stream.Key) *store.Store[error] {
	pods, nodes := c.input(&corev1.Pod{}), c.input(&corev1.Node{})
	defer settle()
	return storeOf(t, derive.Map(pods, func(c *derive.Context, key stream.Key, _ name) (error, bool) {
		_, err := nodes.Get(c, nodeOf(key))
		return err, true
	}))
}

func withOrigin(pod stream.Key) stream.Key { return stream.Key{Origin: pod.Origin, Name: "n1"} }

func TestAJoinShowsTheClusterThatIsUpAndHoldsBackWhatDependsOnTheOther(t *testing.T) {
	for _, fault := range []kubetest.Fault{{Code: 503}, {Effect: kubetest.Hang}, {Code: 403, Resource: "nodes"}} {
		synctest.Test(t, func(t *testing.T) {
			c := newTwoClusters(t)
			mend := c.west.Inject(fault)
			rows := c.lookUpNodes(t, withOrigin)
			now := rows.Snapshot()
			_, err := now.Find(stream.Key{Origin: "west", Namespace: "default", Name: "p"})
			if now.Len() != 1 || !now.OriginHealth("east").OK() || now.OriginHealth("west").Err == nil || !errors.Is(err, store.ErrUnknown) {
				t.Errorf("%+v: %d rows; east is %v, west is %v, and its row is %v", fault, now.Len(), now.OriginHealth("east"), now.OriginHealth("west"), err)
			}

			mend()
			settle()
			now = rows.Snapshot()
			if now.Len() != 2 || !now.Health().OK() {
				t.Errorf("%+v: after the recovery there are %d rows, and the health is %v", fault, now.Len(), now.Health())
			}
			for key, err := range now.All() {
				if health := now.OriginHealth(key.Origin); err != nil || !health.OK() {
					t.Errorf("%v is %v, and its origin is %v", key, err, health)
				}
			}
		})
	}
}

func TestARowThatReadsAnotherClusterIsMarkedWhileThatIsStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newTwoClusters(t)
		rows := c.lookUpNodes(t, func(stream.Key) stream.Key { return stream.Key{Origin: "west", Name: "n1"} })
		c.west.Down()
		settle()
		if rows.Snapshot().OriginHealth("east").OK() {
			t.Error("the row of east has read the node of west, and is not marked")
		}
	})
}

func TestAKeyWithoutItsOriginIsAmbiguousUntilOnlyOneClusterHasIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newTwoClusters(t)
		rows := c.lookUpNodes(t, func(stream.Key) stream.Key { return stream.Key{Name: "n1"} })
		if _, err := rows.Snapshot().Find(stream.Key{Namespace: "default", Name: "p"}); !errors.Is(err, stream.ErrAmbiguous) {
			t.Errorf("both clusters have the pod, and the store says: %v", err)
		}
		expect := func(want error) {
			t.Helper()
			settle()
			if got, ok := rows.Snapshot().Get(stream.Key{Origin: "east", Namespace: "default", Name: "p"}); !ok || !errors.Is(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
		}
		expect(stream.ErrAmbiguous)
		_, err := c.east.Delete(&corev1.Node{ObjectMeta: named("", "n1")})
		must.OK(t, err)
		expect(nil)
		_, err = c.west.Delete(&corev1.Node{ObjectMeta: named("", "n1")})
		must.OK(t, err)
		expect(derive.ErrNotFound)
	})
}

func TestASumOverClustersIsMarkedWhileOneIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newTwoClusters(t)
		c.west.Down()
		byName := derive.NewIndex(c.input(&corev1.Pod{}), func(key stream.Key, _ name) []stream.Key { return []stream.Key{{Name: key.Name}} })
		counts := storeOf(t, derive.Group(byName, func(_ *derive.Context, _ stream.Key, pods iter.Seq2[stream.Key, name]) (n int, _ bool) {
			for range pods {
				n++
			}
			return n, true
		}))
		expect := func(want int, ok bool) {
			t.Helper()
			settle()
			key, now := stream.Key{Name: "p"}, counts.Snapshot()
			if got, _ := now.Get(key); got != want || now.Health().For(key).OK() != ok {
				t.Errorf("got %d, which is %v; want %d", got, now.Health().For(key), want)
			}
			for origin, health := range now.Health().Members() {
				if health.OK() != (ok || origin == "east") {
					t.Errorf("%s is %v", origin, health)
				}
			}
		}
		expect(1, false)
		must.OK(t, c.west.Up())
		expect(2, true)
	})
}

func TestClustersFromAStreamSurviveBrokenConfigsAndNewCredentials(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := serve(t, configMap("default", "same"))
		var memberList memory.Collection[string]
		memberList.Put("", "east", "unreadable")
		r := eventtest.Start(t, kubestream.InEachCluster(eventtest.Of(memberList.Backend(nil)), func(secret string) (*rest.Config, error) {
			cfg := server.Config()
			switch secret {
			case "unreadable":
				return nil, errors.New("no kubeconfig")
			case "bad CA":
				cfg.CAData = []byte("garbage")
			}
			return cfg, nil
		}, func(cfg *rest.Config) stream.Pipeline[name] { return namesOf(cfg, &corev1.ConfigMap{}, kube.Query{}) }))
		r.Expect("synced (listed)", "stale east:")
		r.Quiet()
		memberList.Put("", "east", "bad CA")
		r.Expect("stale east:", "stale east:")
		r.Quiet()
		memberList.Put("", "east", "first")
		r.Expect("stale east:", "added east:default/same +", "synced east: (listed)")
		memberList.Put("", "east", "second")
		r.Expect("stale east:", "synced east: (listed)")
		memberList.Delete("", "east")
		r.Expect("deleted east:default/same (detached) +", "progress east: (detached)")
	})
}
