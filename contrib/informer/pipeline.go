package informer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// New returns an informer of the objects of p. The arguments resync and indexers are those
// of cache.NewSharedIndexInformer. If p is a merge, no two of its inputs may have an object
// with the same namespace and name.
//
// The informer gets a deep copy of each object, and p keeps the original. A [Source] needs less memory.
//
// If p fails, the watch error handler gets the error, and the informer runs p again after its usual backoff.
func New[T runtime.Object](p stream.Pipeline[T], resync time.Duration, indexers cache.Indexers) *Informer {
	description := reflect.TypeFor[T]().String()
	monitor := &stream.Monitor{}
	i := newInformer(description)
	i.stats = monitor.Stats
	i.driver.open = func(metav1.ListOptions) producer {
		return func(ctx context.Context, to receiver) error {
			if p == nil {
				return errors.New("informer: the pipeline is nil")
			}
			m := &mirror[T]{to: to, transform: i.currentTransform(), view: map[stream.Key]entry[T]{}}
			return stream.Observe(p, monitor).Each(ctx, m.apply)
		}
	}
	i.build(cache.SharedIndexInformerOptions{ResyncPeriod: resync, Indexers: indexers, ObjectDescription: description})
	return i
}

// A mirror passes the events of a pipeline to a receiver. It keeps the view, in order to pass it whole after each list.
type mirror[T runtime.Object] struct {
	to        receiver
	transform cache.TransformFunc

	view   map[stream.Key]entry[T] // the keys have no origin
	batch  []stream.Event[T]       // the changes that the receiver has not had yet
	synced bool
}

type entry[T any] struct {
	origin string
	object T
	err    error // set if the object has never been readable
}

func (m *mirror[T]) apply(ev stream.Event[T]) error {
	if ev.Type == stream.Stale {
		m.to.stale(ev.Err)
	}
	if !ev.Type.IsMarker() {
		if err := m.fold(ev); err != nil {
			return err
		}
		if m.synced {
			m.batch = append(m.batch, ev)
		}
	}
	// The list of one input of a merge is passed as changes, or each would replace the objects of all.
	relisted := ev.Type == stream.Synced && ev.Cause != stream.Resumed && ev.Key.Origin == ""
	switch {
	case ev.Continues:
		return nil
	case !m.synced && ev.Type.IsMarker() && ev.Health.Synced, m.synced && relisted && len(m.batch) > 0:
		return m.passView(ev.Cursor)
	case m.synced:
		return m.passBatch(ev)
	default:
		return nil
	}
}

func (m *mirror[T]) fold(ev stream.Event[T]) error {
	name := stream.Key{Namespace: ev.Key.Namespace, Name: ev.Key.Name}
	known, exists := m.view[name]
	if exists && known.origin != ev.Key.Origin {
		return fmt.Errorf("informer: the inputs %q and %q both have %q, but an informer holds only one object for each name", known.origin, ev.Key.Origin, name.String())
	}
	switch {
	case ev.Type == stream.Added, ev.Type == stream.Modified:
		m.view[name] = entry[T]{origin: ev.Key.Origin, object: ev.Object}
	case ev.Type == stream.Skipped && !exists:
		m.view[name] = entry[T]{origin: ev.Key.Origin, err: ev.Err}
	case ev.Type == stream.Deleted, ev.Type == stream.Unskipped && known.err != nil:
		delete(m.view, name)
	}
	return nil
}

func (m *mirror[T]) passView(version string) error {
	m.synced, m.batch = true, nil
	if err := m.to.beginList(); err != nil {
		return err
	}
	for _, name := range slices.SortedFunc(maps.Keys(m.view), stream.Key.Compare) {
		known := m.view[name]
		if err := m.to.listed(m.prepared(itemOf(stream.Event[T]{Key: name, Object: known.object, Err: known.err}))); err != nil {
			return err
		}
	}
	return m.to.endList(version)
}

// passBatch passes the changes that last has completed.
func (m *mirror[T]) passBatch(last stream.Event[T]) error {
	batch := m.batch
	m.batch = nil
	for _, ev := range batch {
		if ev.Type == stream.Unskipped {
			continue
		}
		if err := m.to.changed(m.prepared(itemOf(ev))); err != nil {
			return err
		}
	}
	if !last.Type.IsMarker() || last.Cursor == "" {
		return nil
	}
	return m.to.changed(&item{Op: source.Progress, Cursor: last.Cursor})
}

func (m *mirror[T]) prepared(it *item) *item {
	if it.Err == nil && m.transform != nil {
		it.Object, it.Err = applyTransform(m.transform, nil, it.Object)
	}
	return it
}

// itemOf takes a change or Skipped. The item has a copy of the object, because a pipeline shares its own and reads them again.
func itemOf[T runtime.Object](ev stream.Event[T]) *item {
	it := &item{Op: source.Put, Created: ev.Type == stream.Added, Namespace: ev.Key.Namespace, Name: ev.Key.Name, Err: ev.Err}
	if ev.Type == stream.Deleted {
		it.Op = source.Delete
	}
	switch {
	case ev.Err != nil:
	case ev.Cause == stream.Removed:
		it.Object = ev.Final.DeepCopyObject()
	default:
		it.Object = ev.Object.DeepCopyObject()
	}
	return it
}
