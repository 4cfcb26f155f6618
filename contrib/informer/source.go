package informer

import (
	"fmt"
	"reflect"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
)

// A Source describes an informer of one resource. Its transform runs as soon as an object
// is decoded, so only the result is kept. If the transform fails, the watch error handler
// is told, and the object keeps its last good state.
type Source struct {
	Config *rest.Config

	// Resource must have a Type, which is the Go type of the informer's objects. It may
	// also be unstructured, or metav1.PartialObjectMetadata. See [kube.ResourceOf].
	Resource kube.Resource

	// Query selects the objects, and the fields to keep.
	Query kube.Query

	// Options adjust the stream.
	Options kubestream.Options[runtime.Object]

	// NewInformer, if set, is called in place of cache.NewSharedIndexInformer. Its informer
	// gets a deep copy of each object, which costs CPU and memory.
	NewInformer func(cache.ListerWatcher, runtime.Object, time.Duration, cache.Indexers) cache.SharedIndexInformer
}

// New returns the informer. The arguments are those of cache.NewSharedIndexInformer. A
// mistake in s is reported to the watch error handler, and the informer never syncs.
func (s Source) New(resync time.Duration, indexers cache.Indexers) *Informer {
	s.Resource.Type = emptyLike(s.Resource.Type)
	i := &Informer{open: s.open, transformsAtSource: s.NewInformer == nil}
	if s.NewInformer != nil {
		i.bookmark = s.Resource.Type
		i.SharedIndexInformer = s.NewInformer(i.listerWatcher(), s.Resource.Type, resync, indexers)
	}
	i.build(s.Resource.String(), resync, indexers)
	return i
}

// Func is [Source.New] for the InformerFor method of a client-go factory. Call InformerFor
// before any other code asks the factory for that type. The factory's resync period and
// transform apply. Its namespace and list options do not: repeat them in the Query.
//
// The result of InformerFor is an [*Informer].
func (s Source) Func() func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
	return func(_ kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
		return s.New(resync, byNamespace())
	}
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

func (s Source) open(opts metav1.ListOptions, transform cache.TransformFunc) (runner, error) {
	if s.Resource.Type == nil {
		return nil, fmt.Errorf("informer: the Resource %q needs a Type, such as &corev1.Pod{}", s.Resource.String())
	}
	custom := s.NewInformer != nil
	if custom {
		transform = nil // that informer applies it
	}
	// A custom informer may add selectors of its own.
	q := s.Query
	q.Labels = strings.Trim(q.Labels+","+opts.LabelSelector, ",")
	q.Fields = strings.Trim(q.Fields+","+opts.FieldSelector, ",")
	q.Unshared = transform != nil

	backend := edit(kube.HTTP[runtime.Object](s.Config, s.Resource, q), func(object runtime.Object) (runtime.Object, error) {
		s.setKind(object)
		if transform == nil {
			return object, nil
		}
		result, err := transform(object)
		if err != nil {
			return nil, fmt.Errorf("the transform failed: %w", err)
		}
		return box(result)
	})
	return runnerOf(kubestream.Pipeline(backend, s.Options), custom), nil
}

// setKind gives an object the TypeMeta that it has in a stock informer.
func (s Source) setKind(object runtime.Object) {
	switch object := object.(type) {
	case *unstructured.Unstructured:
	case *metav1.PartialObjectMetadata:
		object.SetGroupVersionKind(s.Resource.Type.GetObjectKind().GroupVersionKind())
	default:
		object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	}
}

// A boxed value is the result of a transform that has metadata but is no runtime.Object.
// An informer can store such a value, but a watch cannot carry it.
type boxed struct {
	metav1.Object
	Value any
}

func (*boxed) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (b *boxed) DeepCopyObject() runtime.Object { return b }

func box(value any) (runtime.Object, error) {
	metadata, err := meta.Accessor(value)
	if v := reflect.ValueOf(value); err != nil || (v.Kind() == reflect.Pointer && v.IsNil()) {
		return nil, fmt.Errorf("the transform returned a %T that has no metadata", value)
	}
	if object, ok := value.(runtime.Object); ok {
		return object, nil
	}
	return &boxed{metadata, value}, nil
}

func unbox(value any) (any, error) {
	if b, ok := value.(*boxed); ok {
		return b.Value, nil
	}
	return value, nil
}
