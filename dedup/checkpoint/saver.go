package checkpoint

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/kubestream/kubestream/stream"
)

const (
	// mostChanged is the number of changed objects above which a save writes the whole view.
	mostChanged = 10_000

	// mostWaiting is the number of events after which the reader waits for a slow save.
	mostWaiting = 100_000
)

// A saver keeps the view that the reader has finished with, and saves it.
//
// It saves a File in the background. A save of the whole view reads the views
// without a lock, so the events that arrive meanwhile wait in a queue.
type saver[T any] struct {
	storage Storage
	about   about
	claims  *claims[T]

	loaded  map[string]*loadedOrigin[T] // the origins of which the reader still has the loaded view; these never change
	views   map[string]*stream.View[T]  // the other origins
	unsaved bool

	waiting  []func() // updates of the views that are not applied yet
	finished int      // how many of those are of finished batches
	inBatch  bool
	direct   bool // the open batch goes straight into the views, which therefore cannot be saved

	changed    map[string]map[stream.Key]struct{} // since the last save, by origin; nil if the next save must be whole
	left       []string                           // the origins that have left since then
	changes    int
	room       int64             // how many more bytes may be appended to the file
	underWay   <-chan saveResult // nil if no save is
	frozen     bool              // that save is reading the views
	background sync.WaitGroup
	failure    error
}

type saveResult struct {
	room int64
	err  error
}

// record takes an event that the reader has handled.
func (s *saver[T]) record(ev *stream.Event[T]) error {
	if !s.inBatch {
		// If the reader never finishes this batch, the views as they were before it may still have to be saved.
		s.direct = !s.frozen && (!s.unsaved || !ev.Continues)
	}
	if s.direct {
		s.apply(ev)
	} else {
		ev := *ev
		s.waiting = append(s.waiting, func() { s.apply(&ev) })
	}
	if s.inBatch = ev.Continues; s.inBatch {
		return nil
	}
	s.finished = len(s.waiting)
	if s.frozen && s.finished > mostWaiting {
		return s.finish(<-s.underWay)
	}
	s.catchUp()
	return nil
}

// resolve replaces the loaded view of an origin, between two batches. With a nil view, it removes the origin.
func (s *saver[T]) resolve(origin string, view *stream.View[T]) {
	delete(s.loaded, origin)
	s.claims.forget(origin)
	s.waiting = append(s.waiting, func() {
		if s.unsaved, s.changed = true, nil; view != nil {
			s.views[origin] = view
		}
	})
	s.finished = len(s.waiting)
	s.catchUp()
}

func (s *saver[T]) catchUp() {
	if s.frozen {
		return
	}
	for _, update := range s.waiting[:s.finished] {
		update()
	}
	s.waiting, s.finished = nil, 0
}

func (s *saver[T]) apply(ev *stream.Event[T]) {
	origin := ev.Key.Origin
	if s.loaded[origin] != nil {
		return
	}
	if ev.Type == stream.Progress && ev.Cause == stream.Detached {
		delete(s.views, origin)
		delete(s.changed, origin)
		s.unsaved, s.left = true, append(s.left, origin)
		return
	}
	view := s.views[origin]
	if view == nil {
		view = new(stream.View[T])
		s.views[origin] = view
	}
	news := ev.Type.IsChange() || ev.Type == stream.Synced || ev.Cursor != "" && ev.Cursor != view.Cursor(origin)
	view.Apply(*ev)
	if s.unsaved = s.unsaved || news; !news || s.changed == nil {
		return
	}
	if s.changed[origin] == nil {
		s.changed[origin] = map[stream.Key]struct{}{}
	}
	if _, again := s.changed[origin][ev.Key]; ev.Type.IsChange() && !again {
		s.changed[origin][ev.Key] = struct{}{}
		if s.changes++; s.changes > mostChanged {
			s.changed = nil
		}
	}
}

// save saves whatever is new. For a File it only begins to, and the result comes on underWay.
func (s *saver[T]) save(ctx context.Context) error {
	if !s.unsaved || s.claims.anyRefused() {
		return nil
	}
	file, isFile := s.storage.(File)
	if !isFile {
		data, err := encode(s.whole())
		if err == nil {
			err = s.storage.Save(ctx, data)
		}
		if err != nil {
			return fmt.Errorf("save %s: %w", nameOf(s.storage), err)
		}
		s.unsaved, s.left = false, nil
		return nil
	}

	results := make(chan saveResult, 1)
	s.underWay, s.frozen = results, s.changed == nil || s.room <= 0
	if s.frozen {
		next := s.whole()
		s.background.Go(func() {
			room, err := saveWhole(file, next)
			results <- saveResult{room, err}
		})
	} else {
		next, room := s.update(), s.room
		s.background.Go(func() {
			size, err := saveUpdate(file, next)
			results <- saveResult{room - size, err}
		})
	}
	s.unsaved, s.changed, s.left, s.changes = false, map[string]map[stream.Key]struct{}{}, nil, 0
	return nil
}

func (s *saver[T]) finish(result saveResult) error {
	s.underWay, s.frozen, s.room = nil, false, result.room
	s.catchUp()
	if result.err != nil {
		s.failure = fmt.Errorf("save %s: %w", nameOf(s.storage), result.err)
	}
	return s.failure
}

// saveLast saves the batches that the reader has finished, and waits until that is done.
func (s *saver[T]) saveLast(ctx context.Context) error {
	if s.underWay != nil {
		_ = s.finish(<-s.underWay) // the error is kept in failure
	}
	if s.failure != nil || s.inBatch && s.direct {
		return s.failure
	}
	if err := s.save(ctx); err != nil || s.underWay == nil {
		return err
	}
	return s.finish(<-s.underWay)
}

func (s *saver[T]) whole() *draft[T] {
	next := &draft[T]{about: s.about}
	// An input that is slow to sync keeps its loaded view, and does not keep the others from being saved.
	for _, saved := range s.loaded {
		next.origins = append(next.origins, originDraft[T]{originHeader: saved.originHeader, objects: objectsOf(saved.view)})
	}
	for origin, view := range s.views {
		if header, needed := s.header(origin); needed {
			next.origins = append(next.origins, originDraft[T]{originHeader: header, objects: objectsOf(view)})
		}
	}
	return next
}

// update copies what has changed, so that the views stay free while it is saved.
func (s *saver[T]) update() *draft[T] {
	next := &draft[T]{about: about{Left: s.left}}
	for origin, keys := range s.changed {
		header, needed := s.header(origin)
		if !needed {
			next.Left = append(next.Left, origin)
			continue
		}
		var objects []savedObject[T]
		for key := range keys {
			if state, ok := s.views[origin].Get(key); ok {
				objects = append(objects, savedObject[T]{objectName{key.Namespace, key.Name}, s.views[origin].UID(key), state})
			} else {
				header.Deleted = append(header.Deleted, objectName{key.Namespace, key.Name})
			}
		}
		next.origins = append(next.origins, originDraft[T]{originHeader: header, objects: slices.Values(objects)})
	}
	return next
}

// header describes an origin. An origin is not needed if it has no objects and cannot resume, like the roster of a merge.
func (s *saver[T]) header(origin string) (header originHeader, needed bool) {
	view := s.views[origin]
	who, claimed := s.claims.source(origin)
	now := who.describe()
	header = originHeader{
		Origin: origin, Server: now.Server, Query: now.Query, Fingerprints: now.Fingerprints,
		Cursor: view.Cursor(origin), Derived: !claimed,
	}
	return header, view.Len() > 0 || claimed && header.Cursor != ""
}
