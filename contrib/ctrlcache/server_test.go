package ctrlcache_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubestream/kubestream/contrib/ctrlcache"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

// likeAManager returns the options that a manager gives to its cache.
func likeAManager(cfg *rest.Config) cache.Options {
	return cache.Options{Mapper: podsAndSecrets(), HTTPClient: must.Get(rest.HTTPClientFor(cfg))}
}

// 403: the role has list, but not watch. 405: the resource cannot be watched.
func TestAKindThatCanBeListedButNotWatchedIsServed(t *testing.T) {
	bothCaches(t, func(t *testing.T, newCache cache.NewCacheFunc) {
		for _, code := range []int{http.StatusForbidden, http.StatusMethodNotAllowed} {
			synctest.Test(t, func(t *testing.T) {
				server := serve(t, kubetest.Options{InMemory: true})
				must.Get(server.Put(newPod("a", "web", "web")))
				server.Inject(kubetest.Fault{Code: code, Verb: kubetest.Watch})
				c, began := started(t, newCache, server.Config(), likeAManager(server.Config())), time.Now()
				must.OK(t, c.Get(t.Context(), client.ObjectKey{Namespace: "a", Name: "web"}, &corev1.Pod{}))
				if took := time.Since(began); took > 5*time.Second {
					t.Errorf("%d: the first read took %v", code, took)
				}
			})
		}
	})
}

type warningCount struct{ atomic.Int32 }

func (c *warningCount) HandleWarningHeader(int, string, string) { c.Add(1) }

func TestTheServersWarningsArrive(t *testing.T) {
	bothCaches(t, func(t *testing.T, newCache cache.NewCacheFunc) {
		var warnings warningCount
		cfg := serve(t, kubetest.Options{Warning: "v1 Pod is deprecated"}).Config()
		cfg.WarningHandler = &warnings
		if contents(t, started(t, newCache, cfg, likeAManager(cfg)), &corev1.PodList{}); warnings.Load() == 0 {
			t.Error("the handler got no warning")
		}
	})
}

func TestALostOrRestoredStoreFailsTheProbe(t *testing.T) {
	for _, http1 := range []bool{false, true} {
		for proxy, effects := range map[string][]kubetest.Effect{"direct": nil, "buffer": {kubetest.Buffer}, "held headers": {kubetest.HoldHeaders}} {
			for _, restored := range []bool{false, true} {
				t.Run(fmt.Sprintf("HTTP1=%t/%s/restored=%t", http1, proxy, restored), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						server := serve(t, kubetest.Options{InMemory: true, HTTP1: http1})
						for _, effect := range effects {
							server.Inject(kubetest.Fault{Effect: effect})
						}
						backup := must.Get(server.Put(newPod("a", "kept", "web")))
						c := started(t, ctrlcache.New, server.Config(), likeAManager(server.Config()))
						must.Get(c.GetInformer(t.Context(), &corev1.Pod{}))
						must.Get(server.Put(newPod("a", "lost", "web")))
						time.Sleep(2 * time.Minute)
						ready := ctrlcache.Ready(c, 0)
						must.OK(t, ready(nil))
						if restored {
							must.OK(t, server.RewindQuietly(backup))
						} else {
							server.Inject(kubetest.Fault{Effect: kubetest.LoseStore})
						}
						if time.Sleep(150 * time.Second); ready(nil) == nil {
							t.Error("the cache is ready after 150 s")
						}
					})
				})
			}
		}
	}
}
