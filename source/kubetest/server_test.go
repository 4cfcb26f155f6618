package kubetest_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/features"
	featurestesting "k8s.io/client-go/features/testing"
	appsv1client "k8s.io/client-go/kubernetes/typed/apps/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestAnOrdinaryInformerFollowsTheServer(t *testing.T) {
	for _, format := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		for streaming, wantVerbs := range map[kubetest.StreamingLists]string{
			kubetest.StreamingListsOn:   "watch",
			kubetest.StreamingListsOff:  "watch list watch",
			kubetest.StreamingListsFail: "watch list watch",
		} {
			t.Run(fmt.Sprint(format, streaming), func(t *testing.T) {
				featurestesting.SetFeatureDuringTest(t, features.WatchListClient, true)
				s := start(t, kubetest.Options{StreamingLists: streaming})
				must.Get(s.Put(pod("a")))
				cfg := s.Config()
				cfg.ContentType = format
				seen := make(chan string, 3)
				_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
					ListerWatcher: cache.NewListWatchFromClient(corev1client.NewForConfigOrDie(cfg).RESTClient(), "pods", "", fields.Everything()),
					ObjectType:    &corev1.Pod{},
					Handler: cache.ResourceEventHandlerFuncs{
						AddFunc:    func(o any) { seen <- "+" + o.(*corev1.Pod).Name },
						UpdateFunc: func(_, o any) { seen <- "~" + o.(*corev1.Pod).Labels["x"] },
						DeleteFunc: func(o any) { seen <- "-" + o.(*corev1.Pod).Name },
					},
				})
				go informer.RunWithContext(t.Context())
				equal(t, <-seen, "+a")
				must.Get(s.Put(pod("a", "x")))
				equal(t, <-seen, "~yes")
				must.Get(s.Delete(pod("a")))
				equal(t, <-seen, "-a")
				var verbs []string
				for _, r := range s.Requests() {
					verbs = append(verbs, string(r.Verb))
				}
				equal(t, strings.Join(verbs, " "), wantVerbs)
			})
		}
	}
}

func TestPagesShowOneVersionUntilItIsCompacted(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		version := r.put("c", "a", "b")
		first := must.Get(r.page(t.Context(), "default", metav1.ListOptions{Limit: 2}))
		equal(t, *first.RemainingItemCount, 1)
		must.Get(r.Delete(pod("c")))
		r.put("d")
		r.Expire()
		equal(t, r.list(metav1.ListOptions{Continue: first.Continue}), "c")
		equal(t, r.list(exactly(version)), "a b c")
		equal(t, drain(r.watch(from(version))), "!410 EOF")

		r.Compact()
		equal(t, r.list(exactly(version)), "410")
		_, err := r.page(t.Context(), "default", metav1.ListOptions{Continue: first.Continue})
		equal(t, apierrors.IsResourceExpired(err), true)
		equal(t, r.list(metav1.ListOptions{Continue: err.(apierrors.APIStatus).Status().Continue}), "d")
	})
}

func TestLimitCanBeIgnored(t *testing.T) {
	simulate(t, kubetest.Options{IgnoreLimit: true}, func(t *testing.T, r *rig) {
		r.put("a", "b")
		equal(t, r.list(metav1.ListOptions{Limit: 1}), "a b")
	})
}

func TestLeavingASelectorLooksLikeADeletion(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		w := r.watch(metav1.ListOptions{LabelSelector: "x", FieldSelector: "status.phase!=Failed"})
		failed, elsewhere := pod("a", "x"), pod("a", "x")
		failed.Status.Phase, elsewhere.Namespace = corev1.PodFailed, "other"
		for _, p := range []*corev1.Pod{pod("a", "x"), pod("a", "x", "y"), pod("a"), pod("a", "y"), pod("a", "x"), failed, elsewhere} {
			must.Get(r.Put(p))
		}
		equal(t, drain(w), "+a@2 ~a@3 -a@4 +a@6 -a@7")
	})
}

func TestBookmarksComeEveryMinuteAndBeforeTheTimeout(t *testing.T) {
	for interval, want := range map[time.Duration][]string{0: {"", "mark@2", "mark@2", "EOF"}, -1: {"", "", "", "EOF"}} {
		simulate(t, kubetest.Options{BookmarkInterval: interval}, func(t *testing.T, r *rig) {
			r.put("a")
			opts := streamingList()
			opts.TimeoutSeconds = new(int64(90))
			w := r.watch(opts)
			equal(t, drain(w), "+a@2 listed@2")
			for i, seconds := range []int{59, 1, 28, 2} {
				time.Sleep(time.Duration(seconds) * time.Second)
				equal(t, drain(w), want[i])
			}
		})
	}
}

func TestAStreamingListCanLackItsClosingBookmark(t *testing.T) {
	simulate(t, kubetest.Options{StreamingLists: kubetest.StreamingListsUnfinished}, func(t *testing.T, r *rig) {
		r.put("a")
		equal(t, drain(r.watch(streamingList())), "+a@2")
	})
}

func TestASlowReaderIsCutOffAndCanResume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, kubetest.Options{})
		w := r.watch(from(r.Version()))
		big := pod("a")
		big.Annotations = map[string]string{"padding": strings.Repeat("x", 1<<20)}
		for range 14 {
			must.Get(r.Put(big))
			synctest.Wait()
		}
		seen := strings.Fields(drain(w))
		equal(t, seen[len(seen)-1], "EOF")
		_, cursor, _ := strings.Cut(seen[len(seen)-2], "@")
		rest := strings.Fields(drain(r.watch(from(cursor))))
		equal(t, len(seen)-1+len(rest), 14)
		equal(t, rest[len(rest)-1], "~a@15")
	})
}

func TestPutKeepsTheUIDOfALiveObjectOnly(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		p := pod("a")
		uid := func() string {
			must.Get(r.Put(p))
			return string(must.Get(r.client.Pods("default").Get(t.Context(), "a", metav1.GetOptions{})).UID)
		}
		first := uid()
		equal(t, uid(), first)
		must.Get(r.Delete(p))
		equal(t, slices.Contains([]string{first, ""}, uid()), false)
		equal(t, p.ResourceVersion+string(p.UID), "")

		w := r.watch(from(r.Version()))
		p.UID = "mine"
		equal(t, uid(), "mine")
		equal(t, drain(w), "-a@6 +a@7")
	})
}

func TestBadInputGetsAClearError(t *testing.T) {
	s := start(t, kubetest.Options{Resources: []kubetest.Resource{widgets}})
	errOf := func(_ string, err error) error { return err }
	for want, err := range map[string]error{
		"is nil":            errOf(s.Put((*corev1.Pod)(nil))),
		"not a pointer":     errOf(s.Delete(nil)),
		"has no name":       errOf(s.Put(pod(""))),
		"contains a slash":  errOf(s.Put(pod("a/b"))),
		"no resource is":    errOf(s.Put(&appsv1.ControllerRevision{})),
		`"a" not found`:     errOf(s.Delete(pod("a"))),
		"has no field":      errOf(s.PutCorrupt(pod("a"), "status.nope")),
		"outside metadata":  errOf(s.PutCorrupt(pod("a"), "metadata.name")),
		"is not a map":      errOf(s.PutCorrupt(widget(""), "spec.size.deeper")),
		"already installed": s.Install(kubetest.Resource{Type: &corev1.Pod{}}),
		"needs a Kind":      s.Install(kubetest.Resource{}),
		"not installed":     s.Uninstall(kubetest.Resource{Kind: "Gadget"}),
		"only versions":     s.Rewind("99"),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	equal(t, s.Version(), "1")
}

func TestACustomResourceComesAndGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, kubetest.Options{})
		gvr := schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}
		client := dynamic.NewForConfigOrDie(r.Config()).Resource(gvr)
		for _, want := range []string{"+a@2 listed@2 -a@3 EOF", "+a@4 listed@4 -a@5 EOF"} {
			_, err := client.List(t.Context(), metav1.ListOptions{})
			equal(t, apierrors.IsNotFound(err), true)
			must.OK(t, r.Install(widgets))
			must.Get(r.Put(widget("")))
			size, _, _ := unstructured.NestedInt64(must.Get(client.List(t.Context(), metav1.ListOptions{})).Items[0].Object, "spec", "size")
			equal(t, size, 1)
			whole := must.Get(client.Watch(t.Context(), streamingList()))
			partial := must.Get(metadata.NewForConfigOrDie(r.Config()).Resource(gvr).Watch(t.Context(), streamingList()))
			must.OK(t, r.Uninstall(widgets))
			equal(t, drain(whole), want)
			equal(t, drain(partial), want)
		}
	})
}

func TestDiscoveryResolvesShortNamesOfAnyResource(t *testing.T) {
	deployments := kubetest.Resource{Group: "apps", Type: &appsv1.Deployment{}, ShortNames: []string{"deploy"}}
	s := start(t, kubetest.Options{Resources: []kubetest.Resource{widgets, deployments}})
	client := discovery.NewDiscoveryClientForConfigOrDie(s.Config())
	equal(t, must.Get(client.ServerVersion()).Major, "1")
	mapper := restmapper.NewShortcutExpander(restmapper.NewDiscoveryRESTMapper(must.Get(restmapper.GetAPIGroupResources(client))), client, nil)
	for name, want := range map[string]string{"po": "Pod", "wg": "Widget", "deploy": "Deployment", "endpointslice": "EndpointSlice"} {
		equal(t, must.Get(mapper.KindFor(schema.GroupVersionResource{Resource: name})).Kind, want)
	}

	d := widget("")
	d.SetGroupVersionKind(appsv1.SchemeGroupVersion.WithKind("Deployment"))
	d.Object["spec"] = map[string]any{"replicas": int64(3)}
	must.Get(s.Put(d))
	list := must.Get(appsv1client.NewForConfigOrDie(s.Config()).Deployments("").List(t.Context(), metav1.ListOptions{}))
	equal(t, *list.Items[0].Spec.Replicas, 3)
}

func TestManyConcurrentWritesArePagedBack(t *testing.T) {
	const writers, each = 5, 10_000
	s := start(t, kubetest.Options{})
	var wg sync.WaitGroup
	for w := range writers {
		wg.Go(func() {
			for i := range each {
				must.Get(s.Put(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(w, "-", i)}}))
			}
		})
	}
	wg.Wait()
	client := corev1client.NewForConfigOrDie(s.Config()).ConfigMaps("")
	versions := map[string]bool{}
	for opts := (metav1.ListOptions{Limit: 2000}); ; {
		page := must.Get(client.List(t.Context(), opts))
		for _, cm := range page.Items {
			versions[cm.ResourceVersion] = true
		}
		if opts.Continue = page.Continue; opts.Continue == "" {
			break
		}
	}
	equal(t, len(versions), writers*each)
}

func TestAThousandClientsWatchInSimulatedTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, kubetest.Options{InMemory: true})
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		var wg sync.WaitGroup
		for range 1000 {
			w := must.Get(corev1client.NewForConfigOrDie(s.Config()).Pods("").Watch(ctx, from("1")))
			wg.Go(func() {
				defer w.Stop()
				equal(t, describe(<-w.ResultChan()), "+a@2")
				equal(t, describe(<-w.ResultChan()), "mark@2")
			})
		}
		must.Get(s.Put(pod("a")))
		wg.Wait()
	})
}
