package ctrlcache_test

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubestream/kubestream/contrib/ctrlcache"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

var webKey = client.ObjectKey{Namespace: "a", Name: "web"}

// cacheOfPods has one pod in each of the namespaces a and b. It is for a bubble.
func cacheOfPods(t *testing.T, newCache cache.NewCacheFunc, adjust func(*cache.Options)) (*kubetest.Server, cache.Cache) {
	server := serve(t, kubetest.Options{InMemory: true})
	must.Get(server.Put(newPod("a", "web", "web")))
	must.Get(server.Put(newPod("b", "web", "web")))
	opts := likeAManager(server.Config())
	opts.DefaultWatchErrorHandler = func(context.Context, *toolscache.Reflector, error) {}
	adjust(&opts)
	return server, started(t, newCache, server.Config(), opts)
}

func TestReadsThatTakeNoCopyGetRealObjects(t *testing.T) {
	get := func(t *testing.T, c cache.Cache, opts ...client.GetOption) *corev1.Pod {
		pod := &corev1.Pod{}
		must.OK(t, c.Get(t.Context(), webKey, pod, opts...))
		return pod
	}
	plainGet := func(t *testing.T, c cache.Cache) *corev1.Pod { return get(t, c) }
	none := func(*cache.Options) {}
	uncopied := cache.Config{UnsafeDisableDeepCopy: new(true)}
	for name, c := range map[string]struct {
		adjust func(*cache.Options)
		read   func(*testing.T, cache.Cache) *corev1.Pod
	}{
		"by default":   {func(o *cache.Options) { o.DefaultUnsafeDisableDeepCopy = new(true) }, plainGet},
		"by namespace": {func(o *cache.Options) { o.DefaultNamespaces = map[string]cache.Config{"a": uncopied, "b": {}} }, plainGet},
		"by kind": {func(o *cache.Options) {
			o.ByObject = map[client.Object]cache.ByObject{&corev1.Pod{}: {UnsafeDisableDeepCopy: new(true)}}
		}, plainGet},
		"by kind and namespace": {func(o *cache.Options) {
			o.ByObject = map[client.Object]cache.ByObject{&corev1.Pod{}: {Namespaces: map[string]cache.Config{"a": uncopied}}}
		}, plainGet},
		"one Get": {none, func(t *testing.T, c cache.Cache) *corev1.Pod { return get(t, c, client.UnsafeDisableDeepCopy) }},
		"one List": {none, func(t *testing.T, c cache.Cache) *corev1.Pod {
			var pods corev1.PodList
			must.OK(t, c.List(t.Context(), &pods, client.UnsafeDisableDeepCopy, client.InNamespace("a")))
			return &pods.Items[0]
		}},
		"a lister": {none, func(t *testing.T, c cache.Cache) *corev1.Pod {
			indexer := must.Get(c.GetInformer(t.Context(), &corev1.Pod{})).(toolscache.SharedIndexInformer).GetIndexer()
			return must.Get(corelisters.NewPodLister(indexer).Pods("a").List(labels.Everything()))[0]
		}},
		"the store": {none, func(t *testing.T, c cache.Cache) *corev1.Pod {
			i := must.Get(c.GetInformerForKind(t.Context(), corev1.SchemeGroupVersion.WithKind("Pod")))
			stored, _, _ := i.(toolscache.SharedIndexInformer).GetStore().GetByKey("a/web")
			return stored.(*corev1.Pod)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, ours := cacheOfPods(t, ctrlcache.New, c.adjust)
				get(t, ours)
				for _, app := range []string{"web", "changed"} {
					must.Get(server.Put(newPod("a", "web", app)))
					time.Sleep(time.Second)
					first, second := c.read(t, ours), c.read(t, ours)
					if first.Labels["app"] != app || &first.Spec.Containers[0] != &second.Spec.Containers[0] {
						t.Errorf("two reads give %v, and share their containers: %t", first, &first.Spec.Containers[0] == &second.Spec.Containers[0])
					}
				}
			})
		})
	}
}

func TestNoEditReachesWhatTheCacheHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, c := cacheOfPods(t, ctrlcache.New, func(*cache.Options) {})
		var mu sync.Mutex // handlers and indexes share their objects, as in stock
		edit := func(object any) {
			mu.Lock()
			defer mu.Unlock()
			pod := object.(*corev1.Pod)
			pod.Labels["app"], pod.Spec.Containers[0].Args[0] = "edited", "edited"
		}
		must.OK(t, c.IndexField(t.Context(), &corev1.Pod{}, "image", func(pod client.Object) []string {
			edit(pod)
			return []string{pod.(*corev1.Pod).Spec.Containers[0].Image}
		}))
		must.Get(must.Get(c.GetInformer(t.Context(), &corev1.Pod{})).AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc: edit, DeleteFunc: edit, UpdateFunc: func(old, current any) { edit(old); edit(current) },
		}))
		must.Get(server.Put(newPod("b", "web", "web")))
		for range 2 {
			synctest.Wait()
			var pods corev1.PodList
			must.OK(t, c.List(t.Context(), &pods, client.MatchingFields{"image": "web:1"}, client.MatchingLabels{"app": "web"}))
			if len(pods.Items) != 2 {
				t.Fatalf("got %d pods", len(pods.Items))
			}
			for _, pod := range pods.Items {
				if want := newPod("", "", "web"); !reflect.DeepEqual(pod.Spec, want.Spec) || !reflect.DeepEqual(pod.Labels, want.Labels) {
					t.Errorf("the cache has %v", &pod)
				}
				edit(&pod)
			}
		}
	})
}

func TestAReaderGetsNothingThatATransformShares(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		common := map[string]string{"by": "the transform"}
		_, c := cacheOfPods(t, ctrlcache.New, func(o *cache.Options) {
			o.DefaultTransform = func(object any) (any, error) {
				object.(client.Object).SetAnnotations(common)
				return object, nil
			}
		})
		pod := &corev1.Pod{}
		must.OK(t, c.Get(t.Context(), webKey, pod))
		pod.Annotations["by"] = "the reader"
		if common["by"] != "the transform" {
			t.Error("an edit of a reader's copy has changed the transform's map")
		}
	})
}

// An operator takes NotFound for "deleted", and cleans up. Stock gives an error instead, since it never syncs.
func TestAnUndecodableObjectIsNotReportedAsAbsent(t *testing.T) {
	for name, adjust := range map[string]func(*cache.Options){
		"packed":     func(*cache.Options) {},
		"namespaces": func(o *cache.Options) { o.DefaultNamespaces = map[string]cache.Config{"a": {}, "b": {}} },
		"not packed": func(o *cache.Options) { o.NewInformer = toolscache.NewSharedIndexInformer },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, c := cacheOfPods(t, ctrlcache.New, adjust)
				expect := func(name, want string) {
					t.Helper()
					time.Sleep(time.Minute)
					describe := func(err error) string {
						switch {
						case err == nil:
							return "ok"
						case apierrors.IsNotFound(err):
							return "absent"
						case strings.Contains(err.Error(), fmt.Sprintf(`"a/%s" exists`, name)):
							return "unreadable"
						default:
							return err.Error()
						}
					}
					got := fmt.Sprint([]string{
						describe(c.List(t.Context(), &corev1.PodList{})),
						describe(c.List(t.Context(), &corev1.PodList{}, client.InNamespace("b"))),
						describe(c.Get(t.Context(), client.ObjectKey{Namespace: "a", Name: name}, &corev1.Pod{})),
						describe(c.Get(t.Context(), client.ObjectKey{Namespace: "b", Name: "other"}, &corev1.Pod{})),
					})
					if got != want {
						t.Errorf("a List, one of another namespace, a Get and one of an absent pod give %s, want %s", got, want)
					}
				}
				must.Get(server.PutCorrupt(newPod("a", "web", "web"), "status.phase"))
				expect("web", "[unreadable ok unreadable absent]")
				must.Get(server.Put(newPod("a", "web", "web")))
				expect("web", "[ok ok ok absent]")
				must.Get(server.PutCorrupt(newPod("a", "new", "web"), "status.phase"))
				expect("new", "[unreadable ok unreadable absent]")
				must.Get(server.Delete(newPod("a", "new", "web")))
				expect("new", "[ok ok absent absent]")
			})
		})
	}
}
