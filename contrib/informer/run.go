package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubestream/kubestream/stream"
)

// eventBuffer lets the reflector take a burst of events without waking up for each one.
const eventBuffer = 128

type event = stream.Event[runtime.Object]

// A runner runs a pipeline of any object type. In the events that it gives to visit,
// Object is what the informer should be told. Old and Final are not set.
type runner func(ctx context.Context, monitor *stream.Monitor, visit func(event) error) error

// runnerOf must be told to copy if the objects may be edited later, since p shares them.
func runnerOf[T runtime.Object](p stream.Pipeline[T], copies bool) runner {
	return func(ctx context.Context, monitor *stream.Monitor, visit func(event) error) error {
		return stream.Observe(p, monitor).Each(ctx, func(ev stream.Event[T]) error {
			out := event{Type: ev.Type, Continues: ev.Continues, Key: ev.Key, Cursor: ev.Cursor, Err: ev.Err, Health: ev.Health}
			if ev.Type.IsChange() {
				if out.Object = ev.Object; ev.Cause == stream.Removed {
					out.Object = ev.Final
				}
				if copies {
					out.Object = out.Object.DeepCopyObject()
				}
			}
			return visit(out)
		})
	}
}

// A run is one run of the pipeline. It is also the reflector's watch.
type run struct {
	ctx         context.Context
	cancel      context.CancelFunc
	report      func(error)
	isRecreated func(runtime.Object) bool
	bookmark    runtime.Object

	listed  chan *internalversion.List
	events  chan watch.Event
	ended   chan struct{}
	err     error // set before ended is closed
	watched bool  // guarded by the driver's mutex

	view    map[stream.Key]runtime.Object // until the first sync; then nil
	batch   []watch.Event
	origins map[stream.Key]string // of a merge: which input has each namespace and name
}

func (r *run) ResultChan() <-chan watch.Event { return r.events }

// Stop waits until the pipeline has stopped. It does nothing if r is nil.
func (r *run) Stop() {
	if r != nil {
		r.cancel()
		<-r.ended
	}
}

func (r *run) follow(each runner, monitor *stream.Monitor) {
	defer close(r.ended)
	defer close(r.events)
	r.view, r.origins = map[stream.Key]runtime.Object{}, map[stream.Key]string{}
	r.err = each(r.ctx, monitor, r.apply)
	switch {
	case r.view != nil: // the list fails, and the reflector reports that
		r.err = cmp.Or(r.err, errors.New("informer: the pipeline ended before it had synced"))
	case r.err == nil: // a finite pipeline, such as a recording: its last view stays
		<-r.ctx.Done()
	case r.ctx.Err() == nil:
		if !errors.Is(r.err, errListAgain) {
			r.report(r.err)
		}
		_ = r.send(watch.Event{Type: watch.Error, Object: errListAgain.ErrStatus.DeepCopy()})
	}
}

func (r *run) apply(ev event) error {
	switch {
	case ev.Type == stream.Stale:
		r.report(ev.Err)
	case ev.Type == stream.Skipped:
		r.report(fmt.Errorf("skipped the object %q: %w", ev.Key.String(), ev.Err))
	case ev.Type.IsChange():
		if err := r.checkOrigin(ev); err != nil {
			return err
		}
		r.record(ev)
	}
	switch {
	case ev.Continues:
		return nil
	case r.view == nil:
		return r.flush(ev)
	case ev.Type.IsMarker() && ev.Health.Synced:
		return r.deliverList(ev)
	default:
		return nil
	}
}

// checkOrigin catches two inputs of a merge that would overwrite each other in the informer's store.
func (r *run) checkOrigin(ev event) error {
	if ev.Key.Origin == "" {
		return nil
	}
	name := stream.Key{Namespace: ev.Key.Namespace, Name: ev.Key.Name}
	if other, taken := r.origins[name]; taken && other != ev.Key.Origin {
		return fmt.Errorf("informer: the inputs %q and %q both have %q, but an informer holds only one object for each name", other, ev.Key.Origin, name.String())
	}
	if r.origins[name] = ev.Key.Origin; ev.Type == stream.Deleted {
		delete(r.origins, name)
	}
	return nil
}

var watchTypes = [...]watch.EventType{stream.Added: watch.Added, stream.Modified: watch.Modified, stream.Deleted: watch.Deleted}

func (r *run) record(ev event) {
	switch {
	case r.view == nil:
		r.batch = append(r.batch, watch.Event{Type: watchTypes[ev.Type], Object: ev.Object})
	case ev.Type == stream.Deleted:
		delete(r.view, ev.Key)
	default:
		r.view[ev.Key] = ev.Object
	}
}

func (r *run) deliverList(marker event) error {
	list := &internalversion.List{}
	list.ResourceVersion = marker.Cursor
	for _, key := range slices.SortedFunc(maps.Keys(r.view), stream.Key.Compare) {
		if object := r.view[key]; r.isRecreated(object) {
			// In the list it would be an update. Left out, it is a delete, and the add follows.
			r.batch = append(r.batch, watch.Event{Type: watch.Added, Object: object})
		} else {
			list.Items = append(list.Items, object)
		}
	}
	select {
	case r.listed <- list:
		r.view = nil
		return r.flush(marker)
	case <-r.ctx.Done():
		return context.Cause(r.ctx)
	}
}

// flush sends the changes that last has completed.
func (r *run) flush(last event) error {
	slices.SortStableFunc(r.batch, deletesThenByVersion)
	for _, change := range r.batch {
		if err := r.send(change); err != nil {
			return err
		}
	}
	clear(r.batch)
	if r.batch = r.batch[:0]; cap(r.batch) > eventBuffer {
		r.batch = nil
	}
	if !last.Type.IsMarker() || last.Cursor == "" {
		return nil
	}
	// This moves the informer's LastSyncResourceVersion.
	bookmark := r.bookmark.DeepCopyObject()
	if err := meta.NewAccessor().SetResourceVersion(bookmark, last.Cursor); err != nil {
		return err
	}
	return r.send(watch.Event{Type: watch.Bookmark, Object: bookmark})
}

// deletesThenByVersion orders a batch as a watch would. Code that waits for its own write,
// as controller-runtime's client can, takes a version as proof that all earlier ones have arrived.
func deletesThenByVersion(a, b watch.Event) int {
	version := func(ev watch.Event) string {
		if object, err := meta.Accessor(ev.Object); err == nil && ev.Type != watch.Deleted {
			return "v" + object.GetResourceVersion()
		}
		return ""
	}
	first, second := version(a), version(b)
	return cmp.Or(cmp.Compare(len(first), len(second)), cmp.Compare(first, second))
}

func (r *run) send(ev watch.Event) error {
	select {
	case r.events <- ev:
		return nil
	case <-r.ctx.Done():
		return context.Cause(r.ctx)
	}
}
