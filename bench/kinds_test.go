//go:build unix

package bench_test

import (
	"context"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/bench/internal/workload"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/store"
)

// BenchmarkKinds keeps whole objects of each kind in a store, and reads every change.
func BenchmarkKinds(b *testing.B) {
	serve := servers(b)
	for _, kind := range workload.Kinds {
		b.Run("kind="+kind.Name, func(b *testing.B) {
			server, s := serve(b, kind.Spec(*podCount)), scenario{measure: (*trial).syncThenChurn}
			compare(b, storeContestants(kind), func(tb testing.TB, c contestant) figures { return s.run(tb, server, c) })
		})
	}
}

// syncThenChurn gives the CPU of the first sync and of an update apart. Its heap is
// that after the updates, so that sharing which wears off does not count.
func (t *trial) syncThenChurn() figures {
	f := t.churn()
	f[syncUnit], f[retainedUnit] = t.sync[cpuUnit], t.retained()
	return f
}

func storeContestants(kind workload.Kind) []contestant {
	ours := []contestant{kindStore("kubestream", kind, kube.Query{}), kindStore("kubestream-unshared", kind, kube.Query{Unshared: true})}
	if kind.IsCustom() { // the floor reads only protobuf
		return append([]contestant{kindInformer(kind)}, ours...)
	}
	return append([]contestant{kindInformer(kind), tunedFloor}, ours...)
}

func resourceOf(kind workload.Kind) kube.Resource {
	return kube.Resource{Group: kind.GVK.Group, Version: kind.GVK.Version, Name: kind.Resource().Resource, Type: kind.Object(0, 1)}
}

func kindStore(name string, kind workload.Kind, q kube.Query) contestant {
	res := resourceOf(kind)
	return contestant{name, func(ctx context.Context, cfg *rest.Config, views []*view) error {
		var objects store.Store[kube.Object]
		s := objects.Track(kubestream.Pipeline(kube.HTTP[kube.Object](cfg, res, q))).Start(ctx)
		defer s.Close()
		for ev := range s.Events() {
			switch ev.Type {
			case stream.Added:
				views[0].add(workload.Version(ev.Object))
			case stream.Modified:
				views[0].add(workload.Version(ev.Object) - workload.Version(ev.Old))
			default:
			}
		}
		return s.Err()
	}}
}

func kindInformer(kind workload.Kind) contestant {
	return contestant{"informer", func(ctx context.Context, cfg *rest.Config, views []*view) error {
		objects, err := stockInformer(cfg, kind)
		if err != nil {
			return err
		}
		return sumVersions(ctx, objects, views[0])
	}}
}

var kindScheme = func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientscheme.AddToScheme(scheme))
	utilruntime.Must(workload.AddToScheme(scheme))
	return scheme
}()

// stockInformer is set up as a generated clientset and its informer would be.
func stockInformer(cfg *rest.Config, kind workload.Kind) (cache.SharedIndexInformer, error) {
	cfg.GroupVersion, cfg.APIPath = new(kind.GVK.GroupVersion()), "/apis"
	cfg.NegotiatedSerializer = serializer.NewCodecFactory(kindScheme).WithoutConversion()
	if !kind.IsCustom() {
		cfg.ContentType = runtime.ContentTypeProtobuf
	}
	client, err := rest.RESTClientFor(cfg)
	if err != nil {
		return nil, err
	}
	objects := cache.NewListWatchFromClient(client, kind.Resource().Resource, metav1.NamespaceAll, fields.Everything())
	return cache.NewSharedIndexInformer(objects, kind.Object(0, 1), 0, cache.Indexers{}), nil
}

// sumVersions runs an informer with a plain handler.
func sumVersions(ctx context.Context, objects cache.SharedIndexInformer, v *view) error {
	version := func(object any) uint64 { return workload.Version(object.(metav1.Object)) }
	_, err := objects.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { v.add(version(object)) },
		UpdateFunc: func(old, object any) { v.add(version(object) - version(old)) },
	})
	if err != nil {
		return err
	}
	objects.RunWithContext(ctx)
	return context.Cause(ctx)
}

func TestEveryKindEndsInTheSameView(t *testing.T) {
	serve, s := servers(t), scenario{measure: (*trial).syncThenChurn}
	for _, kind := range workload.Kinds {
		for _, c := range storeContestants(kind) {
			if got := s.run(t, serve(t, kind.Spec(20)), c); got[allocsUnit] == 0 {
				t.Errorf("%s/%s: nothing was measured: %v", kind.Name, c.name, got)
			}
		}
	}
}
