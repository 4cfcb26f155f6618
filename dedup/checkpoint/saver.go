package checkpoint

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/kubestream/kubestream/stream"
)

// settled is the view that the reader has finished with.
type settled[T any] struct {
	view    stream.View[T]
	origins map[string]struct{} // those that have an object or a cursor
}

func (s *settled[T]) finish(ev *stream.Event[T]) {
	s.view.Apply(*ev)
	switch {
	case endsOrigin(ev):
		delete(s.origins, ev.Key.Origin)
	case s.origins == nil && isNews(ev):
		s.origins = map[string]struct{}{ev.Key.Origin: {}}
	case isNews(ev):
		s.origins[ev.Key.Origin] = struct{}{}
	}
}

func endsOrigin[T any](ev *stream.Event[T]) bool {
	return ev.Type == stream.Progress && ev.Cause == stream.Detached
}

// isNews reports whether an event changes what there is to save.
func isNews[T any](ev *stream.Event[T]) bool {
	return ev.Type.IsChange() || ev.Cursor != "" || endsOrigin(ev)
}

func lastOf[T any](batch []stream.Event[T]) *stream.Event[T] { return &batch[len(batch)-1] }

// A saver keeps the reader's view and the batches on their way to the reader, and saves them with the tables.
type saver[T any] struct {
	settled[T]
	about   about
	storage Storage
	medium  medium
	tables  *tables

	finished   [][]stream.Event[T] // these are in the view, but not yet in the file
	backlog    int                 // the number of their events
	unfinished [][]stream.Event[T]
	written    int // how many of the unfinished batches are in the file
	unsaved    bool

	file      *logFile // the medium again, if it can be appended to
	appends   bool     // the file is ready for that
	outdated  bool     // it has states from a file of an earlier format, which may hold more than the program saves now
	rewritten <-chan rewrite
	failure   error
}

func load[T any](ctx context.Context, storage Storage, label string) (*saver[T], error) {
	if err := checkStorable[T](); err != nil {
		return nil, err
	}
	from, err := mediumOf(ctx, storage)
	if err != nil {
		return nil, err
	}
	s := &saver[T]{about: about{typeName[T](), label}, storage: storage, medium: from}
	s.file, _ = from.(*logFile)
	s.tables = &tables{storage: storage, medium: from, byOrigin: map[string]anyTable{}, unsaved: map[string]struct{}{}}

	saved, err := read[T](from, &s.about)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	} else if err != nil {
		return nil, err
	}
	s.settled, s.unfinished, s.written = saved.settled, saved.unfinished, len(saved.unfinished)
	saved.giveTables(s.tables, func(string) bool { return true })
	s.tables.unread = saved.unread
	if s.file != nil {
		s.file.lines, s.appends, s.outdated = saved.lines, !saved.legacy && !saved.torn, saved.legacy
	}
	return s, nil
}

// take notes a batch that the reader is about to get.
func (s *saver[T]) take(batch []stream.Event[T]) {
	s.unfinished = append(s.unfinished, batch)
	for i := range batch {
		ev := &batch[i]
		s.unsaved = s.unsaved || isNews(ev)
		switch {
		case endsOrigin(ev):
			s.tables.dropUnless(ev.Key.Origin, func(t *tableStatus) bool { return t.running }) // the input may be back already
		case ev.Cursor != "" && (ev.Type.IsMarker() || !ev.Continues):
			s.tables.advance(ev.Key.Origin, ev.Cursor)
		}
	}
}

// finishNext notes that the reader has finished the oldest batch.
func (s *saver[T]) finishNext() {
	batch := s.unfinished[0]
	s.unfinished[0], s.unfinished = nil, s.unfinished[1:]
	for i := range batch {
		s.finish(&batch[i])
	}
	switch last := len(s.finished) - 1; {
	case s.written > 0:
		s.written, s.unsaved = s.written-1, true
	case !s.appends || !s.unsaved:
	case last >= 0 && onlyMovesCursor(s.finished[last]) && batch[0].Key.Origin == s.finished[last][0].Key.Origin && batch[0].Cursor != "":
		s.finished[last], s.backlog = batch, s.backlog+len(batch)-1
	default:
		s.finished, s.backlog = append(s.finished, batch), s.backlog+len(batch)
	}
}

func onlyMovesCursor[T any](batch []stream.Event[T]) bool {
	return len(batch) == 1 && batch[0].Type == stream.Progress && batch[0].Cause == 0
}

// save returns once all that the saver has taken is durable.
func (s *saver[T]) save(ctx context.Context) error {
	if !s.unsaved || s.failure != nil {
		return s.failure
	}
	var err error
	if s.appends {
		next := &draft[T]{tables: s.tables.takeChanges(), finished: s.finished, unfinished: s.unfinished, written: s.written}
		err = s.file.append(next.writeTo)
	} else {
		err = s.medium.replace(ctx, s.whole(false).writeTo)
	}
	if err != nil && s.file == nil && ctx.Err() != nil {
		return context.Cause(ctx) // the last save will try again
	}
	s.finished, s.backlog, s.written, s.unsaved, s.appends = nil, 0, len(s.unfinished), false, s.file != nil
	s.failure = failedTo("save", s.storage, err)
	return s.failure
}

func (s *saver[T]) whole(keepChanges bool) *draft[T] {
	return &draft[T]{
		about: &s.about, tables: s.tables.snapshot(keepChanges),
		view: s.view.Clone(), origins: sortedKeys(s.origins), unfinished: slices.Clone(s.unfinished),
	}
}

func (s *saver[T]) wantsRewrite() bool {
	return s.appends && s.rewritten == nil && (s.outdated || s.file.isBloated(s.view.Len()+len(s.origins)+s.tables.size()))
}

// saveAndTidy saves, and starts to rewrite a file that is mostly history. Until that is done, saves go on in the old file.
func (s *saver[T]) saveAndTidy(ctx context.Context) error {
	if err := s.save(ctx); err != nil || !s.wantsRewrite() {
		return err
	}
	s.rewritten, s.outdated = s.file.startRewrite(s.whole(true).writeTo), false
	return nil
}

func (s *saver[T]) finishRewrite(result rewrite) error {
	s.rewritten = nil
	if s.failure != nil {
		result.discard()
	} else {
		s.failure = failedTo("save", s.storage, s.file.finishRewrite(result))
	}
	return s.failure
}

func (s *saver[T]) abandonRewrite() {
	if s.rewritten != nil {
		(<-s.rewritten).discard()
	}
}

func (s *saver[T]) saveLast(ctx context.Context) error {
	if s.rewritten != nil {
		_ = s.finishRewrite(<-s.rewritten) // save returns the error
	} else if s.wantsRewrite() {
		s.appends, s.unsaved = false, true // or a process that never lives for a whole interval would never rewrite
	}
	return s.save(ctx)
}
