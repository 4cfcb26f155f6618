package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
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

	mu      sync.Mutex                           // the sources claim from their own goroutines
	saved   map[string]*savedOrigin[T]           // as loaded, until claimed
	claimed map[string]func() source.Description // by origin; asked at each save, since a CA may rotate
	refused bool                                 // a source did not fit, so the storage is left alone

	views   map[string]*view[T] // what the reader has finished with, by origin
	synced  bool                // the whole has synced, so no view is a restored one
	health  stream.Health       // as last delivered
	unsaved bool
}

type view[T any] struct {
	cursor  string
	objects map[stream.Key]savedObject[T]

	// A restored view is what the reader had before the restart. The pipeline will
	// announce everything afresh, and only the difference is news.
	restored *savedOrigin[T]
}

func (c *Checkpoint[T]) load(ctx context.Context, handle func(stream.Event[T]) error) (*run[T], error) {
	r := &run[T]{
		Checkpoint: c, handle: handle, same: equal.Or(c.opts.Equal),
		saved: map[string]*savedOrigin[T]{}, claimed: map[string]func() source.Description{}, views: map[string]*view[T]{},
	}
	if err := checkStorable[T](); err != nil {
		return nil, err
	}
	doc, err := loadDocument[T](ctx, c.storage, c.opts.Label)
	if doc == nil {
		return r, err
	}
	reshaped := doc.Shape != shapeOf[T]()
	for _, origin := range doc.Origins {
		if reshaped {
			origin.Cursor = ""
		}
		v := &view[T]{cursor: origin.Cursor, objects: map[stream.Key]savedObject[T]{}, restored: origin}
		for _, object := range origin.Objects {
			v.objects[stream.Key{Origin: origin.Origin, Namespace: object.Namespace, Name: object.Name}] = object
		}
		r.saved[origin.Origin], r.views[origin.Origin] = origin, v
	}
	return r, nil
}

// claim checks a source against what was saved, and returns what was saved for its origin, if anything.
func (r *run[T]) claim(origin string, describe func() source.Description) (*savedOrigin[T], error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if misfit := r.misfit(origin, describe()); misfit != "" {
		r.refused = true
		return nil, fmt.Errorf("load %s: %w: it is for %s", nameOf(r.storage), ErrMismatch, misfit)
	}
	saved := r.saved[origin]
	delete(r.saved, origin) // an input that leaves and returns starts afresh
	r.claimed[origin] = describe
	return saved, nil
}

// misfit says what the checkpoint is for, if it is not for this source. The inputs of a merge may come and go.
func (r *run[T]) misfit(origin string, now source.Description) string {
	saved, single := r.saved[origin], r.saved[""]
	switch {
	case saved == nil && origin == "" && len(r.saved) > 0:
		return fmt.Sprintf("a merge of %q, not for %q alone", slices.Sorted(maps.Keys(r.saved)), now.Query)
	case saved == nil && single != nil && len(r.saved) == 1 && len(r.claimed) == 0:
		return fmt.Sprintf("%q alone, not for a merge", single.Query)
	case saved == nil:
		return ""
	case saved.Server != now.Server:
		return fmt.Sprintf("the cluster at %q, not %q", saved.Server, now.Server)
	case disjoint(saved.Fingerprints, now.Fingerprints):
		return fmt.Sprintf("another cluster at %q, or for this one before its CA was replaced", saved.Server)
	case saved.Query != now.Query:
		return fmt.Sprintf("%q, not %q", saved.Query, now.Query)
	default:
		return ""
	}
}

// disjoint is false if either has nothing to compare.
func disjoint(a, b []string) bool {
	return len(a) > 0 && len(b) > 0 && !slices.ContainsFunc(a, func(item string) bool { return slices.Contains(b, item) })
}

func (r *run[T]) consume(ctx context.Context, batches <-chan []stream.Event[T]) error {
	timer := time.NewTimer(0)
	timer.Stop()
	defer timer.Stop()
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
				wait = min(wait, math.MaxInt64/idleFactor) * idleFactor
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
	if ev.Type.IsMarker() {
		r.health, r.synced = ev.Health, r.synced || ev.Health.Synced
	}
	if ev.Type == stream.Progress && ev.Cause == stream.Detached {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.saved, ev.Key.Origin)
		delete(r.views, ev.Key.Origin)
		r.unsaved = true
		return
	}
	v := r.views[ev.Key.Origin]
	if v == nil {
		v = &view[T]{objects: map[stream.Key]savedObject[T]{}}
		r.views[ev.Key.Origin] = v
	}
	r.unsaved = r.unsaved || ev.Type.IsChange() || ev.Type == stream.Synced || ev.Cursor != "" && ev.Cursor != v.cursor
	v.cursor = cmp.Or(ev.Cursor, v.cursor)
	switch ev.Type {
	case stream.Synced:
		v.restored = nil
	case stream.Added, stream.Modified:
		v.objects[ev.Key] = savedObject[T]{Namespace: ev.Key.Namespace, Name: ev.Key.Name, UID: ev.UID, State: ev.Object}
	case stream.Deleted:
		delete(v.objects, ev.Key)
	}
}

func (r *run[T]) save(ctx context.Context) error {
	r.mu.Lock()
	claimed, refused := maps.Clone(r.claimed), r.refused
	r.mu.Unlock()
	if refused || !r.unsaved {
		return nil
	}

	doc := &document[T]{Type: typeName[T](), Shape: shapeOf[T](), Label: r.opts.Label}
	for _, name := range slices.Sorted(maps.Keys(r.views)) {
		v := r.views[name]
		if v.restored != nil {
			// An input that is slow to sync must not keep the others from being saved.
			doc.Origins = append(doc.Origins, v.restored)
			continue
		}
		describe, resumable := claimed[name]
		if len(v.objects) == 0 && (!resumable || v.cursor == "") {
			continue // such as the roster of a merge
		}
		origin := &savedOrigin[T]{Origin: name, Cursor: v.cursor, Objects: make([]savedObject[T], 0, len(v.objects))}
		if resumable {
			now := describe()
			origin.Server, origin.Query, origin.Fingerprints = now.Server, now.Query, now.Fingerprints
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
