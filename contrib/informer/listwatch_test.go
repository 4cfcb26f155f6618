package informer_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/contrib/informer"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func (r *rig) listWatch() *informer.ListWatch {
	return informer.NewListWatch(r.clientset().CoreV1().Pods("prod"), nil)
}

// drain returns the events that come before two minutes of silence.
func drain(w watch.Interface) string {
	var events []string
	for {
		select {
		case ev, open := <-w.ResultChan():
			object, named := ev.Object.(metav1.Object)
			switch {
			case !open:
				return strings.Join(append(events, "closed"), ", ")
			case named:
				events = append(events, strings.TrimSpace(fmt.Sprint(ev.Type, " ", object.GetName())))
			default:
				events = append(events, fmt.Sprint(ev.Type, " ", ev.Object.(*metav1.Status).Code))
			}
		case <-time.After(2 * time.Minute):
			return strings.Join(events, ", ")
		}
	}
}

func (r *rig) expectEvents(w watch.Interface, want string) {
	r.t.Helper()
	if got := drain(w); got != want {
		r.t.Fatalf("the watch has %q, want %q", got, want)
	}
}

func (r *rig) watch(lw *informer.ListWatch, opts metav1.ListOptions) watch.Interface {
	r.t.Helper()
	w, err := lw.Watch(opts)
	r.check(err)
	r.t.Cleanup(w.Stop)
	return w
}

func TestAWatchWithoutAVersionOutlastsEveryOutage(t *testing.T) {
	simulate(t, func(r *rig) {
		r.put(pod("a", "1"), pod("b", "1"))
		lw := r.listWatch()
		w := r.watch(lw, metav1.ListOptions{})
		r.expectEvents(w, "ADDED a, ADDED b")
		r.Down()
		r.remove("a")
		r.put(pod("b", "2"), pod("c", "1"))
		r.Expire()
		r.expectEvents(w, "")
		if lw.Stats().Health.OK() {
			r.t.Error("healthy during the outage")
		}
		r.check(r.Up())
		r.expectEvents(w, "DELETED a, MODIFIED b, ADDED c")
		if stats := lw.Stats(); !stats.Health.OK() || stats.Added != 3 || stats.Reconnects == 0 {
			r.t.Errorf("the stats are %+v", stats)
		}
		w.Stop()
		time.Sleep(151 * time.Second)
		if lw.Stats().Health.OK() {
			r.t.Error("healthy long after the watch was stopped")
		}
	})
}

func TestAWatchFromAVersionEndsAsTheServersDoes(t *testing.T) {
	simulate(t, func(r *rig) {
		r.put(pod("a", "1"))
		lw := r.listWatch()
		from := metav1.ListOptions{ResourceVersion: must.Get(lw.List(metav1.ListOptions{})).(*corev1.PodList).ResourceVersion}
		r.put(pod("a", "2"), pod("b", "1"))
		r.remove("a")
		const changes = "MODIFIED a, ADDED b, DELETED a"

		timed := from
		timed.TimeoutSeconds = new(int64(30))
		r.expectEvents(r.watch(lw, timed), changes+", closed")

		w := r.watch(lw, from)
		r.expectEvents(w, changes)
		r.Disconnect()
		r.put(pod("c", "1"))
		r.expectEvents(w, "ADDED c")
		r.Down()
		r.expectEvents(w, "closed")
		if _, err := lw.Watch(from); err == nil || lw.Stats().Health.OK() {
			r.t.Errorf("with the server down, Watch gives %v and the health is %v", err, lw.Stats().Health)
		}
		r.Expire()
		r.check(r.Up())
		r.expectEvents(r.watch(lw, from), "ERROR 410, closed")
	})
}

// A reflector transforms each object as it comes, so the list must not be gathered first.
func TestInitialEventsComeBeforeTheListHasEnded(t *testing.T) {
	simulate(t, func(r *rig) {
		for n := range 300 {
			r.put(pod(fmt.Sprint("p", n), "1"))
		}
		initial := metav1.ListOptions{SendInitialEvents: new(true), AllowWatchBookmarks: true, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan}
		lift := r.Inject(kubetest.Fault{Effect: kubetest.Stall, After: 290})
		got := drain(r.watch(r.listWatch(), initial))
		if !strings.HasPrefix(got, "ADDED p0, ") || strings.Contains(got, "BOOKMARK") || !strings.Contains(got, "ERROR") {
			r.t.Errorf("a list that breaks off gives %s", got)
		}
		lift()

		w := r.watch(r.listWatch(), initial)
		for range 300 {
			<-w.ResultChan()
		}
		if end := (<-w.ResultChan()).Object.(*corev1.Pod); end.ResourceVersion != r.Version() || end.Annotations[metav1.InitialEventsAnnotationKey] != "true" {
			r.t.Errorf("the list ends with %v", end)
		}
	})
}

// counting is a wrapper like that of kube-state-metrics, whose alerts fire on the errors of List and Watch.
type counting struct {
	inner                   cache.ListerWatcherWithContext
	listErrors, watchErrors atomic.Int32
}

func (c *counting) List(opts metav1.ListOptions) (runtime.Object, error) {
	list, err := c.inner.ListWithContext(context.Background(), opts)
	if err != nil {
		c.listErrors.Add(1)
	}
	return list, err
}

func (c *counting) Watch(opts metav1.ListOptions) (watch.Interface, error) {
	w, err := c.inner.WatchWithContext(context.Background(), opts)
	if err != nil {
		c.watchErrors.Add(1)
	}
	return w, err
}

func TestAWrapperKeepsSeeingErrorsAsWithStock(t *testing.T) {
	for name, fault := range map[string]kubetest.Fault{
		"no rights": {Code: http.StatusForbidden}, "no right to watch": {Code: http.StatusForbidden, Verb: kubetest.Watch},
		"failing": {Code: http.StatusInternalServerError},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				stock := &counting{inner: cache.NewListWatchFromClient(r.clientset().CoreV1().RESTClient(), "pods", "prod", fields.Everything())}
				ours, store := &counting{inner: r.listWatch()}, cache.NewStore(cache.MetaNamespaceKeyFunc)
				r.runReflector(cache.NewReflector(stock, &corev1.Pod{}, cache.NewStore(cache.MetaNamespaceKeyFunc), resync))
				r.runReflector(cache.NewReflector(ours, &corev1.Pod{}, store, resync))
				time.Sleep(time.Minute)
				lift := r.Inject(fault)
				r.Disconnect()
				time.Sleep(15 * time.Minute)
				if (ours.listErrors.Load() > 5) != (stock.listErrors.Load() > 5) || ours.watchErrors.Load() <= 5 && stock.watchErrors.Load() > 5 {
					r.t.Errorf("lists and watches fail %d and %d times, and with stock %d and %d times",
						ours.listErrors.Load(), ours.watchErrors.Load(), stock.listErrors.Load(), stock.watchErrors.Load())
				}
				lift()
				r.put(pod("a", "1"))
				time.Sleep(2 * time.Minute)
				if got := store.ListKeys(); !slices.Equal(got, []string{"prod/a"}) {
					r.t.Errorf("afterwards the store has %v", got)
				}
			})
		})
	}
}

// oldPods has the form that client-gen gave its clients before v0.31.
type oldPods struct {
	client rest.Interface
	ns     string
}

func (c *oldPods) List(ctx context.Context, opts metav1.ListOptions) (*corev1.PodList, error) {
	list := &corev1.PodList{}
	return list, c.client.Get().Namespace(c.ns).Resource("pods").VersionedParams(&opts, scheme.ParameterCodec).Do(ctx).Into(list)
}

func (c *oldPods) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	opts.Watch = true
	return c.client.Get().Namespace(c.ns).Resource("pods").VersionedParams(&opts, scheme.ParameterCodec).Watch(ctx)
}

func TestEverySortOfClientIsFollowedAndNoneIsBypassed(t *testing.T) {
	simulate(t, func(r *rig) {
		other := pod("other", "1")
		other.Namespace = "dev"
		r.put(pod("a", "1"), pod("b", "hidden"), other)
		tweak := func(opts *metav1.ListOptions) { opts.LabelSelector = "state=1" }
		build := func(client kubernetes.Interface) cache.ListerWatcher {
			return &cache.ListWatch{WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
				tweak(&opts)
				return client.CoreV1().Pods("prod").Watch(ctx, opts)
			}}
		}
		for name, c := range map[string]struct {
			lw   *informer.ListWatch
			ours bool
		}{
			"generated":           {informer.NewListWatch(r.clientset().CoreV1().Pods("prod"), tweak), true},
			"generated long ago":  {informer.NewListWatch(&oldPods{r.clientset().CoreV1().RESTClient(), "prod"}, tweak), true},
			"dynamic":             {informer.NewListWatch(dynamic.NewForConfigOrDie(r.Config()).Resource(podResource).Namespace("prod"), tweak), true},
			"metadata":            {informer.NewListWatch(metadata.NewForConfigOrDie(r.Config()).Resource(podResource).Namespace("prod"), tweak), true},
			"wrapped":             {informer.NewListWatch(oneNamespace{r.clientset()}.CoreV1().Pods(""), tweak), false},
			"adapted":             {informer.AdaptListWatch(r.clientset(), build), true},
			"adapted and wrapped": {informer.AdaptListWatch(oneNamespace{r.clientset()}, build), false},
			"adapted and filtered": {informer.AdaptListWatch(r.clientset(), func(client kubernetes.Interface) cache.ListerWatcher {
				return &cache.ListWatch{WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
					w, err := client.CoreV1().Pods("").Watch(ctx, opts)
					return watch.Filter(w, func(ev watch.Event) (watch.Event, bool) {
						p, isPod := ev.Object.(*corev1.Pod)
						return ev, isPod && p.Name == "a"
					}), err
				}}
			}), false},
		} {
			if got := drain(r.watch(c.lw, metav1.ListOptions{})); got != "ADDED a" || (c.lw.Stats().Added == 1) != c.ours || !c.lw.Stats().Health.OK() {
				r.t.Errorf("%s: the watch has %q, and the stats are %+v", name, got, c.lw.Stats())
			}
		}

		store := cache.NewStore(cache.MetaNamespaceKeyFunc)
		r.runReflector(cache.NewReflector(informer.NewListWatch(fake.NewClientset(pod("fake", "1")).CoreV1().Pods("prod"), nil), &corev1.Pod{}, store, resync))
		time.Sleep(time.Second)
		if got := store.ListKeys(); !slices.Equal(got, []string{"prod/fake"}) {
			r.t.Errorf("with a fake client the store has %v", got)
		}
	})
}

func TestARefusedWatchReturnsTheServersError(t *testing.T) {
	simulate(t, func(r *rig) {
		r.Inject(kubetest.Fault{Code: http.StatusForbidden})
		for _, opts := range []metav1.ListOptions{{}, {ResourceVersion: "1"}, {SendInitialEvents: new(true)}} {
			if _, err := r.listWatch().Watch(opts); !apierrors.IsForbidden(err) {
				r.t.Errorf("%v: got %v", opts, err)
			}
		}
	})
}

func TestAListWatchNoticesALostStore(t *testing.T) {
	simulate(t, func(r *rig) {
		lw := r.listWatch()
		r.runReflector(cache.NewReflector(lw, &corev1.Pod{}, cache.NewStore(cache.MetaNamespaceKeyFunc), resync))
		time.Sleep(time.Hour)
		if stats := lw.Stats(); !stats.Health.OK() || stats.Stale != 0 {
			r.t.Fatalf("on a well server the stats are %+v", stats)
		}
		r.Inject(kubetest.Fault{Effect: kubetest.LoseStore})
		time.Sleep(150 * time.Second)
		for range 180 {
			if lw.Stats().Health.OK() {
				r.t.Fatal("healthy although the server has lost its store")
			}
			time.Sleep(10 * time.Second)
		}
	})
}
