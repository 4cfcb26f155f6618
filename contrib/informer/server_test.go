package informer_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/metrics"

	"github.com/kubestream/kubestream/contrib/informer"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

// runPods starts the informer of a new factory.
func (r *rig) runPods(cfg *rest.Config) *informer.Informer {
	f := informer.NewFactory(kubernetes.NewForConfigOrDie(cfg), resync)
	r.listen(f.Core().V1().Pods().Informer())
	r.start(f)
	return f.InformerFor(&corev1.Pod{}, nil).(*informer.Informer)
}

// 403: the role has list, but not watch. 405: the resource cannot be watched.
func TestAKindThatCanBeListedButNotWatchedIsServed(t *testing.T) {
	for _, code := range []int{http.StatusForbidden, http.StatusMethodNotAllowed} {
		simulate(t, func(r *rig) {
			r.put(pod("a", "1"))
			allow := r.Inject(kubetest.Fault{Code: code, Verb: kubetest.Watch})
			i := r.runPods(r.Config())
			if time.Sleep(5 * time.Second); !i.HasSynced() {
				r.t.Errorf("%d: no sync within five seconds", code)
			}
			time.Sleep(time.Minute)
			_ = r.expectError("watch")
			r.put(pod("b", "1"))
			r.remove("a")
			time.Sleep(2 * time.Minute)
			if got := i.GetStore().ListKeys(); !slices.Equal(got, []string{"prod/b"}) {
				r.t.Errorf("%d: the store has %v", code, got)
			}

			stock := informers.NewSharedInformerFactoryWithOptions(r.clientset(), resync, informers.WithNamespace("stock"))
			stock.Core().V1().Pods().Informer()
			r.start(stock)
			before := len(r.Requests())
			time.Sleep(time.Hour)
			lists := map[string]int{}
			for _, request := range r.Requests()[before:] {
				if request.Verb == kubetest.List && request.Resource == "pods" {
					lists[request.Namespace]++
				}
			}
			if stats := i.Stats(); stats.Stale != 0 || !stats.Health.OK() || lists[""] > lists["stock"]*5/4 {
				r.t.Errorf("%d: %d lists in an hour, against %d of a stock informer, and the stats %+v", code, lists[""], lists["stock"], stats)
			}

			allowAll := r.Inject(kubetest.Fault{Code: http.StatusForbidden})
			time.Sleep(2 * time.Minute)
			if i.Stats().Health.OK() {
				r.t.Errorf("%d: healthy without the right to list", code)
			}
			allowAll()
			allow()
			time.Sleep(2 * time.Minute)
			r.put(pod("b", "2"))
			if time.Sleep(time.Second); i.LastSyncResourceVersion() != r.Version() {
				r.t.Errorf("%d: the informer still polls", code)
			}
		})
	}
}

// A textLog gathers warnings, and the results of requests.
type textLog struct {
	mu    sync.Mutex
	texts []string
}

func (l *textLog) add(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.texts = append(l.texts, text)
}

func (l *textLog) has(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Contains(l.texts, text)
}

func (l *textLog) HandleWarningHeader(_ int, _, text string)           { l.add(text) }
func (l *textLog) Increment(_ context.Context, code, method, _ string) { l.add(method + " " + code) }

func TestWarningsAndRequestMetricsArrive(t *testing.T) {
	var ofConfig, byDefault, results textLog
	rest.SetDefaultWarningHandler(&byDefault)
	defer rest.SetDefaultWarningHandler(rest.WarningLogger{})
	defer func(before metrics.ResultMetric) { metrics.RequestResult = before }(metrics.RequestResult)
	metrics.RequestResult = &results

	const warning = "v1 Pod is deprecated"
	simulateWith(t, kubetest.Options{Warning: warning}, func(r *rig) {
		cfg := r.Config()
		cfg.WarningHandler = &ofConfig
		r.Inject(kubetest.Fault{Code: http.StatusBadGateway, Times: 1})
		r.runPods(cfg)
		r.expect("")
		if !ofConfig.has(warning) || byDefault.has(warning) || !results.has("GET 200") || !results.has("GET 502") {
			r.t.Errorf("the config's handler got %q, the default one %q, and the metrics %q", ofConfig.texts, byDefault.texts, results.texts)
		}
		r.runPods(r.Config())
		if r.expect(""); !byDefault.has(warning) {
			r.t.Error("the default handler got no warning")
		}
	})
}

func TestALostOrRestoredStoreIsFoundOnEveryRoute(t *testing.T) {
	for _, http1 := range []bool{false, true} {
		for proxy, effects := range map[string][]kubetest.Effect{"direct": nil, "buffer": {kubetest.Buffer}, "held headers": {kubetest.HoldHeaders}} {
			for _, restored := range []bool{false, true} {
				t.Run(fmt.Sprintf("HTTP1=%t/%s/restored=%t", http1, proxy, restored), func(t *testing.T) {
					simulateWith(t, kubetest.Options{HTTP1: http1}, func(r *rig) {
						for _, effect := range effects {
							r.Inject(kubetest.Fault{Effect: effect})
						}
						backup := must.Get(r.Put(pod("a", "1")))
						i := r.runPods(r.Config())
						r.expect("list a=1")
						r.put(pod("b", "1"))
						r.expect("add b=1")
						if !i.Stats().Health.OK() {
							r.t.Fatalf("before the fault the health is %+v", i.Stats().Health)
						}
						if restored {
							r.check(r.RewindQuietly(backup))
						} else {
							r.Inject(kubetest.Fault{Effect: kubetest.LoseStore})
						}
						if time.Sleep(150 * time.Second); i.Stats().Health.OK() {
							r.t.Error("the informer is healthy after 150 s")
						}
					})
				})
			}
		}
	}
}

// The connection is the clientset's, and yet the informer must get away from it.
func TestAnInformerLeavesABadConnection(t *testing.T) {
	for name, effect := range map[string]kubetest.Effect{"the replica has lost etcd": kubetest.LoseStore, "a stall": kubetest.Stall} {
		for _, http1 := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/HTTP1=%t", name, http1), func(t *testing.T) {
				simulateWith(t, kubetest.Options{HTTP1: http1}, func(r *rig) {
					i := r.runPods(r.Config())
					r.expect("")
					defer r.Inject(kubetest.Fault{Effect: effect, Scope: kubetest.OpenConnections})()
					r.put(pod("new", "1"))
					time.Sleep(time.Minute)
					r.expect("add new=1")
					if !i.Stats().Health.OK() {
						r.t.Errorf("the health is %v", i.Stats().Health)
					}
				})
			})
		}
	}
}
