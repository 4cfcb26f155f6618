package informer

import (
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
)

// A Source describes an informer of one resource. Its transform runs as soon as an object
// is decoded, so only the result is kept. If the transform fails, the watch error handler
// is told, and the object keeps its last good state.
type Source struct {
	Config *rest.Config

	// HTTPClient, if set, carries the requests. Its credentials and TLS settings replace those of Config.
	HTTPClient *http.Client

	// Resource must have a Type, which is the Go type of the informer's objects. It may
	// also be unstructured, or metav1.PartialObjectMetadata. See [kube.ResourceOf].
	Resource kube.Resource

	// Query selects the objects, and the fields to keep. With Only, the objects
	// carry a mark that makes the server refuse them in an Update: see [kube.IsPartial].
	Query kube.Query

	// Options adjust the stream.
	Options kubestream.Options[runtime.Object]

	// NewInformer, if set, is called in place of cache.NewSharedIndexInformer. Its informer
	// gets a deep copy of each object, which costs CPU and memory.
	NewInformer func(cache.ListerWatcher, runtime.Object, time.Duration, cache.Indexers) cache.SharedIndexInformer

	tweak func(*metav1.ListOptions) // of the factory that holds the informer
}

// New returns the informer. The arguments are those of cache.NewSharedIndexInformer. A
// mistake in s is reported to the watch error handler, and the informer never syncs.
func (s Source) New(resync time.Duration, indexers cache.Indexers) *Informer {
	return s.newInformer(cache.SharedIndexInformerOptions{ResyncPeriod: resync, Indexers: indexers})
}

// Func is [Source.New] for the InformerFor method of a factory from [NewFactory], to give one
// kind a Query or Options of its own. Call InformerFor before any other code asks the factory
// for that type. The factory's options still apply, but a namespace in the Query replaces its own.
//
// A stock factory does not reveal its namespace and list options, so there only the Query
// selects the objects. The result of InformerFor is an [*Informer].
func (s Source) Func() func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
	return func(_ kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
		return s.New(resync, byNamespace())
	}
}

func (s Source) newInformer(options cache.SharedIndexInformerOptions) *Informer {
	s.Resource.Type = emptyLike(s.Resource.Type)
	i := &Informer{source: &s}
	i.driver.open = func(opts metav1.ListOptions, report func(error)) (runner, error) {
		custom := s.NewInformer != nil
		transform := i.currentTransform()
		if custom {
			transform = nil // that informer applies it, to its copies
		}
		backend, err := s.backend(opts, transform, report)
		if err != nil {
			return nil, err
		}
		return runnerOf(kubestream.Pipeline(backend, s.Options), custom), nil
	}
	switch {
	case s.NewInformer != nil:
		i.driver.bookmark = s.Resource.Type
		i.SharedIndexInformer = s.NewInformer(i.driver.listerWatcher(), s.Resource.Type, options.ResyncPeriod, options.Indexers)
	case !s.Query.Unshared:
		i.copies = &copies{}
	}
	options.ObjectDescription = s.Resource.String()
	i.build(options)
	return i
}

// emptyLike keeps only the type and the kind of an example, whose owner may go on to change it.
func emptyLike(example runtime.Object) runtime.Object {
	v := reflect.ValueOf(example)
	if v.Kind() != reflect.Pointer || v.IsNil() {
		return nil
	}
	empty, _ := reflect.TypeAssert[runtime.Object](reflect.New(v.Type().Elem()))
	empty.GetObjectKind().SetGroupVersionKind(example.GetObjectKind().GroupVersionKind())
	return empty
}

// backend returns the backend for one run, whose objects are ready to be stored. The options
// are those of the reflector's list, to which a custom informer may have added selectors.
func (s Source) backend(opts metav1.ListOptions, transform cache.TransformFunc, report func(error)) (source.Backend[runtime.Object], error) {
	if s.Resource.Type == nil {
		return nil, fmt.Errorf("informer: the Resource %q needs a Type, such as &corev1.Pod{}", s.Resource.String())
	}
	if s.tweak != nil {
		s.tweak(&opts)
	}
	cfg, err := s.config(opts)
	if err != nil {
		return nil, err
	}
	q := s.Query
	q.Labels = strings.Trim(q.Labels+","+opts.LabelSelector, ",")
	q.Fields = strings.Trim(q.Fields+","+opts.FieldSelector, ",")
	if onlyStrips(transform) {
		q.OmitManagedFields, transform = true, nil
	}
	q.Unshared = q.Unshared || transform != nil

	var sharer kube.Sharer
	backend := &polling{Backend: kube.HTTP[runtime.Object](cfg, s.Resource, q), report: report}
	return editing{backend, func(object runtime.Object) (_ runtime.Object, err error) {
		s.setKind(object)
		if transform == nil {
			return object, nil
		}
		if object, err = applyTransform(transform, object); err != nil {
			return nil, err
		}
		if named, ok := object.(metav1.Object); ok && !s.Query.Unshared && !isBoxed(object) {
			sharer.Share(named)
		}
		return object, nil
	}}, nil
}

// setKind gives an object the TypeMeta that it has in a stock informer.
func (s Source) setKind(object runtime.Object) {
	switch object := object.(type) {
	case *unstructured.Unstructured:
	case *metav1.PartialObjectMetadata:
		if kind := s.Resource.Type.GetObjectKind().GroupVersionKind(); !kind.Empty() {
			object.SetGroupVersionKind(kind)
		}
	default:
		object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	}
}
