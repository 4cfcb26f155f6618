package informer_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/contrib/informer"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestARelistGivesPlainDeletesAndNoUpdateAcrossUIDs(t *testing.T) {
	eachWay(t, func(r *rig, i *informer.Informer) {
		r.put(pod("a", "1"), pod("b", "1"), pod("c", "1"), pod("d", "1"))
		r.run(i)
		r.expect("list a=1, list b=1, list c=1, list d=1")

		r.Down()
		r.expect("")
		_ = r.expectError("pods")
		if stats := i.Stats(); stats.Health.Err == nil || !i.HasSynced() {
			r.t.Errorf("during the outage the stats are %+v", stats)
		}
		r.remove("a")
		r.remove("b")
		r.put(pod("z", "1"), pod("c", "2"), pod("b", "1"), pod("gone", "1"))
		r.remove("gone")
		r.Expire()
		r.check(r.Up())
		r.expect("delete a=1, delete b=1, add b=1, update c=2, update d=1, add z=1")
		if stats := i.Stats(); !stats.Health.OK() || stats.Relists != 1 || i.LastSyncResourceVersion() != r.Version() {
			r.t.Errorf("the stats are %+v, at version %s of %s", stats, i.LastSyncResourceVersion(), r.Version())
		}
		r.remove("d")
		r.expect("delete d=1")
	})
}

func TestAFactorysListerResyncAndTransformWork(t *testing.T) {
	simulate(t, func(r *rig) {
		factory := informer.NewFactory(r.clientset(), 5*time.Minute, informers.WithTransform(func(object any) (any, error) {
			object.(*corev1.Pod).Labels["state"] += "!"
			return object, nil
		}))
		pods := factory.Core().V1().Pods()
		r.listen(pods.Informer())
		ours := factory.InformerFor(&corev1.Pod{}, nil).(*informer.Informer)
		r.check(pods.Informer().AddIndexers(cache.Indexers{"state": func(object any) ([]string, error) {
			return []string{object.(*corev1.Pod).Labels["state"]}, nil
		}}))
		r.put(pod("a", "1"))
		factory.Start(r.t.Context().Done())
		r.t.Cleanup(factory.Shutdown)
		r.expect("list a=1!")
		r.expect("")
		r.expect("update a=1!")

		listed, _ := pods.Lister().Pods("prod").List(labels.Everything())
		indexed, _ := pods.Informer().GetIndexer().ByIndex("state", "1!")
		if len(listed) != 1 || len(indexed) != 1 || ours.Stats().Added != 1 {
			r.t.Errorf("listed %v, indexed %v, stats %+v", listed, indexed, ours.Stats())
		}
	})
}

func TestATransformChangesOnlyItsOwnObject(t *testing.T) {
	eachWay(t, func(r *rig, i *informer.Informer) {
		r.check(i.SetTransform(func(object any) (any, error) {
			p := object.(*corev1.Pod)
			p.Spec.Containers[0].LivenessProbe.Exec.Command[0] += " " + p.Name
			return p, nil
		}))
		r.run(i)
		for n := range 40 {
			p := pod(fmt.Sprint("p", n%20), fmt.Sprint(n))
			p.Spec.Containers = []corev1.Container{{LivenessProbe: &corev1.Probe{
				ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"the same long command"}}},
			}}}
			r.put(p)
			time.Sleep(time.Second)
		}
		for _, object := range i.GetStore().List() {
			p := object.(*corev1.Pod)
			if got := p.Spec.Containers[0].LivenessProbe.Exec.Command[0]; got != "the same long command "+p.Name {
				r.t.Errorf("%s has the command %q", p.Name, got)
			}
		}
		if n := len(i.GetStore().List()); n != 20 {
			r.t.Errorf("the store has %d pods", n)
		}
	})
}

func TestATransformCannotLoseTheMarkOfAPartialObject(t *testing.T) {
	simulate(t, func(r *rig) {
		partial := r.source()
		partial.Query.Only = "metadata.labels"
		i := partial.New(resync, nil)
		r.check(i.SetTransform(func(object any) (any, error) { return pod(object.(*corev1.Pod).Name, "built anew"), nil }))
		r.put(pod("a", "1"))
		r.run(i)
		r.expect("list a=built anew")
		if stored := i.GetStore().List()[0].(*corev1.Pod); !kube.IsPartial(stored) {
			r.t.Errorf("the generateName is %q", stored.GenerateName)
		}
	})
}

func TestATransformMayReturnAnotherType(t *testing.T) {
	eachWay(t, func(r *rig, i *informer.Informer) {
		r.check(i.SetTransform(func(object any) (any, error) { return object.(*corev1.Pod).ObjectMeta.DeepCopy(), nil }))
		r.put(pod("a", "1"))
		r.run(i)
		r.expect("list a=1")
		r.put(pod("a", "2"))
		r.expect("update a=2")
		if _, ok := i.GetStore().List()[0].(*metav1.ObjectMeta); !ok {
			r.t.Errorf("the store has a %T", i.GetStore().List()[0])
		}
		r.remove("a")
		r.expect("delete a=2")
	})
}

func TestAnObjectThatCannotBeReadIsReportedAndKeepsItsState(t *testing.T) {
	simulate(t, func(r *rig) {
		lenient := r.source()
		lenient.SkipUnreadable = true
		i := lenient.New(resync, nil)
		r.check(i.SetTransform(func(object any) (any, error) {
			switch object.(*corev1.Pod).Labels["state"] {
			case "bad":
				return nil, errors.New("no good")
			case "nil":
				return (*corev1.Pod)(nil), nil
			}
			return object, nil
		}))
		r.put(pod("a", "1"), pod("b", "bad"))
		r.run(i)
		r.expect("list a=1")
		_ = r.expectError(`"prod/b": the transform failed: no good`)
		_, err := r.PutCorrupt(pod("a", "2"), "status.phase")
		r.check(err)
		r.expect("")
		_ = r.expectError(`skipped the object "prod/a"`)
		r.put(pod("a", "nil"))
		r.expect("")
		_ = r.expectError("has no metadata")
		if missing := i.Unreadable(); len(missing) != 1 || missing[stream.Key{Namespace: "prod", Name: "b"}] == nil {
			r.t.Errorf("the store is said to lack %v", missing)
		}
		r.relist()
		r.expect("update a=1")
		r.put(pod("b", "good"))
		r.expect("add b=good")
		r.remove("a")
		r.expect("delete a=1, update b=good")
		if missing := i.Unreadable(); len(missing) != 0 {
			r.t.Errorf("the store is said to lack %v", missing)
		}
	})
}

// A lister would say NotFound, on which programs clean up.
func TestAnInformerDoesNotSyncWithoutAnObjectThatExists(t *testing.T) {
	eachWay(t, func(r *rig, i *informer.Informer) {
		r.put(pod("a", "1"))
		must.Get(r.PutCorrupt(pod("b", "1"), "status.phase"))
		r.run(i)
		r.expect("")
		_ = r.expectError(`read the object "prod/b"`)
		if i.HasSynced() || i.Stats().Health.OK() {
			r.t.Errorf("synced is %t, with the health %v", i.HasSynced(), i.Stats().Health)
		}
		r.put(pod("b", "2"))
		r.expect("list a=1, list b=2")
	})
}

func TestATransformMayDropTheResourceVersion(t *testing.T) {
	eachWay(t, func(r *rig, i *informer.Informer) {
		r.check(i.SetTransform(func(object any) (any, error) { return pod(object.(*corev1.Pod).Name, "same"), nil }))
		r.put(pod("a", "1"))
		r.run(i)
		r.expect("list a=same")
		r.put(pod("a", "2"))
		time.Sleep(time.Second)
		if got := i.LastSyncResourceVersion(); got != r.Version() {
			r.t.Errorf("the informer is at %q of %s", got, r.Version())
		}
		r.expect("update a=same")
	})
}

func TestAnAuditRepairsTheStore(t *testing.T) {
	simulate(t, func(r *rig) {
		audited := r.source()
		audited.Options.AuditInterval = 20 * time.Second
		i := audited.New(resync, nil)
		r.put(pod("a", "1"))
		r.run(i)
		r.expect("list a=1")
		lift := r.Inject(kubetest.Fault{Effect: kubetest.Drop, Scope: kubetest.OpenRequests})
		r.put(pod("lost", "1"))
		lift()
		r.put(pod("z", "1")) // at the same instant, so that no audit comes between the two
		r.expect("add z=1, update a=1, add lost=1, update z=1")
		if stats := i.Stats(); !stats.Health.OK() || stats.Stale == 0 {
			r.t.Errorf("the stats are %+v", stats)
		}
	})
}

func TestMissingRightsAreReportedAndRetried(t *testing.T) {
	eachWay(t, func(r *rig, i *informer.Informer) {
		r.put(pod("a", "1"))
		allow := r.Inject(kubetest.Fault{Code: 403})
		r.run(i)
		r.expect("")
		if err := r.expectError("pods"); !apierrors.IsForbidden(err) || i.HasSynced() {
			r.t.Errorf("got %v, and synced is %t", err, i.HasSynced())
		}
		allow()
		r.expect("list a=1")
	})
}

func TestAFailedPipelineIsRunAgain(t *testing.T) {
	simulate(t, func(r *rig) {
		var broken atomic.Bool
		fragile := func(ctx context.Context, out chan<- stream.Event[*corev1.Pod]) error {
			return r.pipeline(kube.Query{}).Each(ctx, func(ev stream.Event[*corev1.Pod]) error {
				if broken.Load() {
					return errors.New("a stage broke")
				}
				return stream.Send(ctx, out, ev)
			})
		}
		r.put(pod("a", "1"))
		r.run(informer.New(fragile, resync, nil))
		r.expect("list a=1")
		broken.Store(true)
		r.remove("a")
		r.put(pod("a", "2"))
		r.expect("")
		_ = r.expectError("a stage broke")
		broken.Store(false)
		r.expect("delete a=1, add a=2")
	})
}

func TestAMergeSyncsOnceAllInputsHaveAndMayNotRepeatAName(t *testing.T) {
	simulate(t, func(r *rig) {
		merge := func(first, second kube.Query) *informer.Informer {
			return informer.New(stream.Merge(map[string]stream.Pipeline[*corev1.Pod]{"x": r.pipeline(first), "y": r.pipeline(second)}), resync, nil)
		}
		other := pod("b", "1")
		other.Namespace = "test"
		r.put(pod("a", "1"), other)
		mend := r.Inject(kubetest.Fault{Code: 503, Namespace: "test"})
		r.run(merge(kube.Query{Namespace: "prod"}, kube.Query{Namespace: "test"}))
		r.expect("")
		mend()
		r.expect("list a=1, list b=1")

		r.run(merge(kube.Query{Namespace: "prod"}, kube.Query{}))
		r.expect("")
		_ = r.expectError(`both have "prod/a"`)
	})
}

func TestTheViewOfAFinitePipelineStays(t *testing.T) {
	simulate(t, func(r *rig) {
		i := informer.New(func(_ context.Context, out chan<- stream.Event[*corev1.Pod]) error {
			out <- stream.Event[*corev1.Pod]{Type: stream.Added, Object: pod("a", "1"), Continues: true}
			out <- stream.Event[*corev1.Pod]{Type: stream.Synced, Health: stream.Health{Synced: true}}
			return nil
		}, resync, nil)
		r.run(i)
		r.expect("list a=1")
		if !i.Stats().Ended || len(i.GetStore().List()) != 1 {
			r.t.Errorf("the stats are %+v", i.Stats())
		}
	})
}

func TestACustomInformersSelectorAndTransformApply(t *testing.T) {
	simulate(t, func(r *rig) {
		source := r.source()
		source.NewInformer = func(lw cache.ListerWatcher, example runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
			inner := cache.ToListerWatcherWithContext(lw)
			return cache.NewSharedIndexInformer(&cache.ListWatch{
				ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
					opts.LabelSelector = "state!=hidden"
					return inner.ListWithContext(ctx, opts)
				},
				WatchFuncWithContext: inner.WatchWithContext,
			}, example, resync, indexers)
		}
		i := source.New(resync, nil)
		r.check(i.SetTransform(func(object any) (any, error) {
			object.(*corev1.Pod).Labels["state"] += "!"
			return object, nil
		}))
		r.put(pod("a", "1"), pod("b", "hidden"))
		r.run(i)
		r.expect("list a=1!")
		r.put(pod("a", "2"))
		r.expect("update a=2!")
	})
}

func TestMistakesReachTheErrorHandler(t *testing.T) {
	simulate(t, func(r *rig) {
		misspelled := r.source()
		misspelled.Query.Only = "spec.nodeNam"
		for want, i := range map[string]*informer.Informer{
			"the pipeline is nil": informer.New[*corev1.Pod](nil, resync, nil),
			"needs a Type":        informer.Source{}.New(resync, nil),
			"nodeNam":             misspelled.New(resync, nil),
		} {
			r.run(i)
			r.expect("")
			_ = r.expectError(want)
		}
	})
}
