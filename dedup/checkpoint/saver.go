package checkpoint

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"github.com/kubestream/kubestream/stream"
)

// A saver has all that a checkpoint holds, and knows which part of that is not in the storage yet.
// An event joins the queue in enqueue, and moves from there to the view in finish.
type saver[T any] struct {
	about   about
	storage Storage
	medium  medium
	file    *logFile // the medium again, if it is a file

	sources  *sourceSet
	queue    []stream.Event[T]   // the events that the reader has not finished
	view     stream.View[T]      // what the finished events add up to
	origins  map[string]struct{} // those that have an object or a cursor in the view
	inBatch  bool                // the reader has finished only a part of the oldest batch
	baseline baseline

	loadedQueries map[string]string // for each origin that was loaded, the Query of its source, or ""

	// What has happened since the last save.
	unsaved         bool
	queueSaved      int // how many events of the queue are in the storage
	finishedSaved   int // how many events have left the queue that are still queued in the storage
	changedKeys     map[stream.Key]struct{}
	changedOrigins  map[string]struct{}
	baselineChanged bool

	appends  bool  // the next save can be appended to the file
	outdated bool  // the file has states from an earlier format, which may hold more than the program saves now
	failure  error // of a save; none is tried after it
}

func newSaver[T any](storage Storage, to medium, opts Options[T]) *saver[T] {
	s := &saver[T]{
		about: about{typeName[T](), opts.Label}, storage: storage, medium: to,
		origins: map[string]struct{}{}, changedKeys: map[stream.Key]struct{}{}, changedOrigins: map[string]struct{}{},
	}
	s.file, _ = to.(*logFile)
	s.sources = &sourceSet{
		storage: storage, medium: to, readerType: reflect.TypeFor[T](), saveSecrets: opts.SaveSecrets,
		byOrigin: map[string]anySource{}, changed: map[string]struct{}{}, undecoded: map[string]*storedSource{},
	}
	if opts.FromNow {
		s.baseline = newBaseline()
	}
	return s
}

func endsOrigin[T any](ev *stream.Event[T]) bool {
	return ev.Type == stream.Progress && ev.Cause == stream.Detached
}

// isNews reports whether an event changes what there is to save.
func isNews[T any](ev *stream.Event[T]) bool {
	return ev.Type.IsChange() || ev.Cursor != "" || endsOrigin(ev)
}

// enqueue takes over a batch for the reader, and brings the sources up to its cursors.
func (s *saver[T]) enqueue(batch []stream.Event[T]) {
	for i := range batch {
		ev := &batch[i]
		s.unsaved = s.unsaved || isNews(ev)
		switch {
		case endsOrigin(ev):
			s.sources.dropUnless(ev.Key.Origin, func(source *sourceStatus) bool { return source.running }) // the input may be back already
		case ev.Cursor != "" && (ev.Type.IsMarker() || !ev.Continues):
			s.sources.advance(ev.Key.Origin, ev.Cursor)
		}
	}
	if s.baseline != nil {
		batch = s.skipBaseline(batch)
	}
	if len(s.queue) == 0 {
		s.queue = batch
	} else {
		s.queue = append(s.queue, batch...)
	}
}

// skipBaseline puts the changes that belong to the baseline straight in the view, and returns the other events.
func (s *saver[T]) skipBaseline(batch []stream.Event[T]) (rest []stream.Event[T]) {
	for i := range batch {
		if ev := &batch[i]; ev.Type.IsChange() && s.baseline.covers(ev.Key.Origin) {
			s.changeView(ev, false)
		} else {
			rest = append(rest, *ev)
		}
	}
	last := &batch[len(batch)-1]
	for i := range rest {
		if !rest[i].Type.IsMarker() {
			continue
		}
		changed := observeMarker(&s.baseline, &rest[i], last.Health)
		if changed {
			s.baselineChanged, s.unsaved = true, true
		}
	}
	if len(rest) > 0 {
		rest[len(rest)-1].Continues = false
	}
	return rest
}

// finish notes that the reader has finished the oldest events of the queue.
func (s *saver[T]) finish(count int) {
	for i := range count {
		isSaved := s.queueSaved > 0
		if isSaved {
			s.queueSaved--
			s.finishedSaved++
			s.unsaved = true
		}
		s.changeView(&s.queue[i], isSaved)
	}
	s.inBatch = s.queue[count-1].Continues
	clear(s.queue[:count])
	s.queue = s.queue[count:]
	if len(s.queue) == 0 {
		s.queue = nil // or its array would stay
	}
}

// changeView applies an event. Unless the storage has that event, the next save must write what it has changed.
func (s *saver[T]) changeView(ev *stream.Event[T], isSaved bool) {
	applied := *ev
	applied.Health = stream.Health{} // with the members' health, the view would guess the origin of a key that has none
	s.view.Apply(applied)
	switch {
	case !isNews(ev):
		return
	case endsOrigin(ev):
		delete(s.origins, ev.Key.Origin)
	default:
		s.origins[ev.Key.Origin] = struct{}{}
	}
	if isSaved || !s.appends {
		return
	}
	s.changedOrigins[ev.Key.Origin] = struct{}{}
	if ev.Type.IsChange() {
		s.changedKeys[ev.Key] = struct{}{}
	}
}

// save returns once all that the saver has is durable.
func (s *saver[T]) save(ctx context.Context) error {
	if !s.unsaved || s.failure != nil {
		return s.failure
	}
	err := s.write(ctx)
	if err != nil && s.file == nil && ctx.Err() != nil {
		return context.Cause(ctx) // the last save will try again
	}
	s.unsaved, s.baselineChanged = false, false
	s.queueSaved, s.finishedSaved = len(s.queue), 0
	s.changedKeys, s.changedOrigins = map[stream.Key]struct{}{}, map[string]struct{}{}
	s.appends = s.file != nil
	if err == nil {
		err = s.compactIfBloated()
	}
	return s.noteFailure(err)
}

func (s *saver[T]) noteFailure(err error) error {
	if s.failure == nil {
		s.failure = failedTo("save", s.storage, err)
	}
	return s.failure
}

func (s *saver[T]) write(ctx context.Context) error {
	if s.appends {
		err := s.file.append(s.changes().writeTo)
		if !isDiskFull(err) {
			return err
		}
		// A new file may still fit, in the room that the history takes now.
	}
	return s.medium.replace(ctx, s.snapshot(false).writeTo)
}

// changes drafts a save that adds to the file.
func (s *saver[T]) changes() *draft[T] {
	d := &draft[T]{
		sources: s.sources.takeChanges(), finished: s.finishedSaved, queued: s.queue[s.queueSaved:],
		view: changesOf(&s.view, s.changedKeys), cursors: map[string]string{}, inBatch: s.inBatch,
	}
	if s.baselineChanged {
		d.baseline = &s.baseline
	}
	for _, origin := range sortedKeys(s.changedOrigins) {
		if _, exists := s.origins[origin]; exists {
			d.cursors[origin] = s.view.Cursor(origin)
		} else {
			d.ended = append(d.ended, origin)
		}
	}
	return d
}

// snapshot drafts the first save of a new file.
func (s *saver[T]) snapshot(keepChanges bool) *draft[T] {
	d := &draft[T]{
		about: &s.about, sources: s.sources.snapshot(keepChanges), queued: slices.Clone(s.queue),
		view: objectChanges[T]{put: s.view.Clone()}, cursors: map[string]string{}, inBatch: s.inBatch,
	}
	if s.baseline != nil {
		d.baseline = new(maps.Clone(s.baseline))
	}
	for origin := range s.origins {
		d.cursors[origin] = s.view.Cursor(origin)
	}
	return d
}

// compactIfBloated starts to write a new file in the background, if the old one is mostly history. All must be saved.
func (s *saver[T]) compactIfBloated() error {
	if !s.appends {
		return nil
	}
	if s.file.compacted != nil {
		return s.file.pollCompaction()
	}
	dropsOldStates := s.outdated && len(s.queue) == 0
	if dropsOldStates || s.file.isBloated(s.sources.size()+s.view.Len()+len(s.origins)+len(s.queue)) {
		s.outdated = s.outdated && !dropsOldStates
		s.file.startCompaction(s.snapshot(true).writeTo)
	}
	return nil
}

// compacted is ready once the background has written its file. It is nil if there is no compaction.
func (s *saver[T]) compacted() <-chan newFile {
	if s.file == nil {
		return nil
	}
	return s.file.compacted
}

// saveLast saves, and waits for the compaction. Otherwise a process that lives only briefly would never finish one.
func (s *saver[T]) saveLast(ctx context.Context) error {
	if err := s.save(ctx); err != nil || s.compacted() == nil {
		return err
	}
	return s.noteFailure(s.file.finishCompaction(<-s.compacted()))
}
