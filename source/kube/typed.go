package kube

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubestream/kubestream/source"
)

// An Object is a pointer to an API object, such as *corev1.Pod or *unstructured.Unstructured.
type Object interface {
	runtime.Object
	metav1.Object
}

// A Client lists and watches one resource, whose list type is L. The clients of a real or
// fake clientset, those generated for a CRD, and those of the dynamic client all implement it.
type Client[L runtime.Object] interface {
	List(ctx context.Context, opts metav1.ListOptions) (L, error)
	Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error)
}

// Typed returns a backend over a client whose objects are of type T:
//
//	kube.Typed[*corev1.Pod](clientset.CoreV1().Pods("prod"), kube.Query{Labels: "app=web"})
//
// The client does the decoding, and uses its own connections and timeouts. If it cannot
// decode one object, its whole request fails. Prefer [HTTP] where you have a rest.Config.
//
// Fake clients ignore most selectors, so the backend checks the namespace, the name and
// the labels itself. Only the client checks field selectors.
func Typed[T Object, L runtime.Object](client Client[L], q Query) source.Backend[T] {
	b := &typedBackend[T, L]{client: client, query: q}
	var err error
	b.selection, err = q.parse()
	if client == nil {
		err = errors.New("the client is nil")
	}
	if err == nil && q.Only != "" {
		b.trim, err = newTrimmer(objectType[T, L](), q.Only)
	}
	if err != nil {
		return misconfigured[T]{source.Invalid[T](err), b.Describe()}
	}
	return b
}

type typedBackend[T Object, L runtime.Object] struct {
	client    Client[L]
	query     Query
	selection *selection
	trim      func(Object) // nil unless the query has paths
	runs      runs[*typedRun[T]]
}

// objectType returns T or, if that is an interface, the type of the items of L.
func objectType[T Object, L runtime.Object]() reflect.Type {
	t, list := reflect.TypeFor[T](), reflect.TypeFor[L]()
	if t.Kind() == reflect.Interface && list.Kind() == reflect.Pointer && list.Elem().Kind() == reflect.Struct {
		if items, ok := list.Elem().FieldByName("Items"); ok && items.Type.Kind() == reflect.Slice {
			return items.Type.Elem()
		}
	}
	return t
}

// Describe gives no Server, since the client does not tell it. A checkpoint therefore lists at each start.
func (b *typedBackend[T, L]) Describe() source.Description { return b.query.describe(b.resource(), "") }

// resource guesses the name of the resource from that of T.
func (b *typedBackend[T, L]) resource() string {
	t := reflect.TypeFor[T]()
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	resource, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: t.Name()})
	return strings.Replace(resource.Resource, "unstructureds", "objects", 1)
}

// A typedRun is what the backend remembers for one run of a pipeline.
type typedRun[T Object] struct {
	lister  lister[T]
	checker *checker
	route   route
	fake    atomic.Bool // the client is a fake, which has no server whose health could be checked
}

func (b *typedBackend[T, L]) start(run *source.Run) *typedRun[T] {
	reads := new(sharedReads) // nothing shows which streams share the client's connections
	checker := &checker{
		selection: b.selection,
		resource:  b.resource(),
		readPage:  func(ctx context.Context, req pageRequest) (metav1.ListMeta, error) { return b.readPage(ctx, req, nil) },
		mayWatch:  b.watchNothing,
		shared:    func() *sharedReads { return reads },
		placeOf:   func(net.Conn) place { return besideProbes },
	}
	return &typedRun[T]{
		lister:  lister[T]{selection: b.selection, run: run, checker: checker, readPage: b.readPage},
		checker: checker,
		route:   route{run: run},
	}
}

func (*typedRun[T]) close() {}

func (b *typedBackend[T, L]) runOf(run *source.Run) *typedRun[T] {
	r, _ := b.runs.of(run, b.start)
	run.Use(source.Abilities{
		Name: b.Describe().Name, Compare: CompareCursors, Buffered: r.route.buffers,
		Head: r.checker.head, Lags: r.checker.lags, Prove: r.prove,
	})
	return r
}

func (r *typedRun[T]) prove(ctx context.Context, cursor string, since time.Time) (time.Time, error) {
	if r.fake.Load() {
		return time.Now(), nil
	}
	return r.checker.prove(ctx, cursor, since)
}

func (b *typedBackend[T, L]) List(ctx context.Context, req source.ListRequest, visit func(source.Item[T]) error) (source.Page, error) {
	l := &b.runOf(req.Run).lister
	return l.list(ctx, req, visit, func() (string, error) { return l.listPlainly(ctx, req, visit) })
}

func (b *typedBackend[T, L]) readPage(ctx context.Context, req pageRequest, visit func(source.Item[T]) error) (metav1.ListMeta, error) {
	if req.namespace != "" && b.query.Namespace == "" {
		// The client's path cannot be changed, but recent servers take the namespace from the selector.
		req.FieldSelector += ",metadata.namespace=" + fields.EscapeValue(req.namespace)
	}
	list, err := b.client.List(ctx, req.ListOptions)
	if err != nil {
		return metav1.ListMeta{}, classify(err)
	}
	listMeta, err := meta.ListAccessor(list)
	if err != nil {
		return metav1.ListMeta{}, fatal(fmt.Errorf("the client returned a %T, which is not a list: %w", list, err))
	}
	page := metav1.ListMeta{ResourceVersion: listMeta.GetResourceVersion(), Continue: listMeta.GetContinue()}
	if visit == nil {
		return page, nil
	}
	// Each item is copied, since keeping one would otherwise keep its whole page in memory.
	return page, meta.EachListItemWithAlloc(list, func(object runtime.Object) error {
		item, err := b.item(source.Put, object, req.unshared)
		if err != nil || item.Op != source.Put {
			return err
		}
		return visit(item)
	})
}

func (b *typedBackend[T, L]) item(op source.Op, from runtime.Object, unshared bool) (source.Item[T], error) {
	object, ok := from.(T)
	if !ok {
		return source.Item[T]{}, fatal(fmt.Errorf("the client returns objects of type %T, but the backend was made for %s", from, reflect.TypeFor[T]()))
	}
	if !b.selection.shard.holds(string(object.GetUID())) {
		return source.Item[T]{Op: source.Progress, Cursor: object.GetResourceVersion()}, nil
	}
	if !b.selects(object) {
		op = source.Delete
	}
	return source.Item[T]{
		Op: op, Namespace: object.GetNamespace(), Name: object.GetName(), UID: string(object.GetUID()),
		Cursor: object.GetResourceVersion(), Object: b.tidy(object, unshared),
	}, nil
}

func (b *typedBackend[T, L]) selects(object T) bool {
	q := b.query
	return (q.Namespace == "" || q.Namespace == object.GetNamespace()) &&
		(q.Name == "" || q.Name == object.GetName()) &&
		(q.Labels == "" || b.selection.labels.Matches(labels.Set(object.GetLabels())))
}

// tidy leaves out the fields that the query does not want. It also drops the kind, which a
// generated client keeps in lists and clears in watches. That difference would look like a change.
func (b *typedBackend[T, L]) tidy(object T, unshared bool) T {
	_, untyped := any(object).(runtime.Unstructured)
	dropKind := !untyped && !object.GetObjectKind().GroupVersionKind().Empty()
	dropManaged := b.query.OmitManagedFields && len(object.GetManagedFields()) > 0
	if dropKind || dropManaged || b.trim != nil || b.query.Unshared || unshared {
		object = object.DeepCopyObject().(T) // a fake client may hand out what it stores
	}
	if dropKind {
		object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	}
	if dropManaged {
		object.SetManagedFields(nil)
	}
	if b.trim != nil {
		b.trim(object)
	}
	return object
}
