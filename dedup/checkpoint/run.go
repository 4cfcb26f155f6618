package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kubestream/kubestream/internal/equal"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// idleFactor stretches the interval for a save that would only move the cursor.
const idleFactor = 30

// A run is one call of Checkpoint.Run.
type run[T any] struct {
	*Checkpoint[T]
	handle func(stream.Event[T]) error
	same   func(old, current T) bool

	saved    map[string]*savedOrigin[T] // as loaded
	reshaped bool                       // T has gained or lost fields since

	mu      sync.Mutex
	claimed map[string]source.Description // by the sources, from their goroutines

	views   map[string]*view[T] // what the reader has finished with, by origin
	synced  bool                // every source has been checked, so saving is safe
	unsaved bool
}

type view[T any] struct {
	cursor  string
	objects map[stream.Key]savedObject[T]

	// A restored view is what the reader had before the restart. The pipeline will
	// announce everything afresh, and only the difference is news.
	restored bool
	untold   bool // the reader has asked for it as Added, and not had it yet
}

func (c *Checkpoint[T]) load(ctx context.Context, handle func(stream.Event[T]) error) (*run[T], error) {
	r := &run[T]{
		Checkpoint: c, handle: handle, same: equal.Or(c.opts.Equal),
		saved: map[string]*savedOrigin[T]{}, claimed: map[string]source.Description{}, views: map[string]*view[T]{},
	}
	doc, err := loadDocument[T](ctx, c.storage, c.opts.Label)
	if doc == nil {
		return r, err
	}
	r.reshaped = doc.Shape != shapeOf[T]()
	for _, origin := range doc.Origins {
		v := &view[T]{cursor: origin.Cursor, objects: map[stream.Key]savedObject[T]{}, restored: true, untold: !c.opts.ChangesOnly}
		for _, object := range origin.Objects {
			v.objects[stream.Key{Origin: origin.Origin, Namespace: object.Namespace, Name: object.Name}] = object
		}
		r.saved[origin.Origin], r.views[origin.Origin] = origin, v
	}
	return r, nil
}

// claim checks a source against what was saved for its origin, and returns that if it can be resumed from.
func (r *run[T]) claim(origin string, now source.Description) (*savedOrigin[T], error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	saved := r.saved[origin]
	switch {
	case saved == nil:
	case saved.Server != now.Server:
		return nil, fmt.Errorf("%w: it is for the cluster at %s, not %s", ErrMismatch, saved.Server, now.Server)
	case saved.Query != now.Query:
		return nil, fmt.Errorf("%w: it is for %q, not %q", ErrMismatch, saved.Query, now.Query)
	case saved.Fingerprint != now.Fingerprint || saved.Cursor == "" || r.reshaped:
		saved = nil
	}
	delete(r.saved, origin) // an input that leaves and returns starts afresh
	r.claimed[origin] = now
	return saved, nil
}

func (r *run[T]) consume(ctx context.Context, batches <-chan []stream.Event[T]) error {
	timer := time.NewTimer(0)
	timer.Stop()
	var due time.Time // zero while no save is planned
	for {
		select {
		case <-timer.C:
			due = time.Time{}
			if err := r.save(ctx); err != nil {
				return err
			}
		case batch, open := <-batches:
			if !open || ctx.Err() != nil {
				return nil
			}
			batch = r.reconcile(batch)
			if err := r.deliver(ctx, batch); err != nil {
				return err
			}
			wait := r.opts.Interval
			if len(batch) == 1 && batch[0].Type == stream.Progress {
				wait *= idleFactor
			}
			if at := time.Now().Add(wait); due.IsZero() || at.Before(due) {
				due = at
				timer.Reset(wait)
			}
		}
	}
}

// deliver records events only once the reader has finished with all of them.
func (r *run[T]) deliver(ctx context.Context, events []stream.Event[T]) error {
	for _, ev := range events {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := r.handle(ev); err != nil {
			return err
		}
	}
	for i := range events {
		r.record(&events[i])
	}
	return nil
}

func (r *run[T]) record(ev *stream.Event[T]) {
	r.unsaved = true
	r.synced = r.synced || ev.Health.Synced
	if ev.Type == stream.Progress && ev.Cause == stream.Detached {
		delete(r.views, ev.Key.Origin)
		return
	}
	v := r.views[ev.Key.Origin]
	if v == nil {
		v = &view[T]{objects: map[stream.Key]savedObject[T]{}}
		r.views[ev.Key.Origin] = v
	}
	v.cursor = cmp.Or(ev.Cursor, v.cursor)
	switch ev.Type {
	case stream.Added, stream.Modified:
		v.objects[ev.Key] = savedObject[T]{Namespace: ev.Key.Namespace, Name: ev.Key.Name, UID: ev.UID, State: ev.Object}
	case stream.Deleted:
		delete(v.objects, ev.Key)
	}
}

func (r *run[T]) save(ctx context.Context) error {
	if !r.synced || !r.unsaved {
		return nil
	}
	r.mu.Lock()
	claimed := maps.Clone(r.claimed)
	r.mu.Unlock()

	doc := &document[T]{Type: typeName[T](), Shape: shapeOf[T](), Label: r.opts.Label}
	for _, name := range slices.Sorted(maps.Keys(r.views)) {
		v := r.views[name]
		description, resumable := claimed[name]
		if !resumable && len(v.objects) == 0 {
			continue // such as the roster of a merge
		}
		origin := &savedOrigin[T]{
			Origin: name, Cursor: v.cursor,
			Server: description.Server, Query: description.Query, Fingerprint: description.Fingerprint,
		}
		for _, key := range slices.SortedFunc(maps.Keys(v.objects), stream.Key.Compare) {
			origin.Objects = append(origin.Objects, v.objects[key])
		}
		doc.Origins = append(doc.Origins, origin)
	}
	data, err := doc.encode()
	if err == nil {
		err = r.storage.Save(ctx, data)
	}
	if err != nil {
		return fmt.Errorf("save %s: %w", nameOf(r.storage), err)
	}
	r.unsaved = false
	return nil
}
