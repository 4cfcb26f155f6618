package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/kubestream/kubestream/stream"
)

// load returns the saver for a run, with all that the storage holds. The caller must close it.
func load[T any](ctx context.Context, storage Storage, opts Options[T]) (*saver[T], error) {
	if err := checkStorable[T](); err != nil {
		return nil, err
	}
	from, err := openMedium(ctx, storage)
	if err != nil {
		return nil, err
	}
	s := newSaver(storage, from, opts)
	err = from.read(func(data *io.SectionReader) error {
		x, err := readIndex(data)
		if err != nil {
			return err
		}
		if err := x.checkOwner(s.about); err != nil {
			return err
		}
		return s.restore(x, data)
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		from.close()
		return nil, err
	}
	return s, nil
}

// restore decodes the view, the queue, and the sources that have the reader's type. Only
// a running source can tell how to decode any other type, so those sources wait for theirs.
func (s *saver[T]) restore(x *index, data *io.SectionReader) error {
	var wanted []*storedState
	own := identityOf[T]()
	for _, source := range x.sources {
		if source.head.Cursor != "" && source.head.sameType(own) {
			wanted = appendStates(wanted, source.objects)
		}
	}
	wanted = appendStates(wanted, x.view)
	for _, ev := range x.queue {
		if ev.state != nil {
			wanted = append(wanted, ev.state)
		}
	}
	states, err := decodeStates[T](data, wanted)
	if err != nil {
		return err
	}

	s.loadedQueries = map[string]string{}
	for origin := range x.cursors {
		s.loadedQueries[origin] = ""
	}
	for origin, source := range x.sources {
		s.loadedQueries[origin] = source.head.Query
		switch {
		case source.head.Cursor == "":
		case !source.head.sameType(own):
			s.sources.undecoded[origin] = source
		default:
			addDecoded(s.sources, source, states)
		}
	}
	// Of a state whose type has changed, the view keeps the fields that still fit.
	states.fill(&s.view, x.view)
	for origin, cursor := range x.cursors {
		s.view.Apply(stream.Event[T]{Type: stream.Progress, Key: stream.Key{Origin: origin}, Cursor: cursor})
		s.origins[origin] = struct{}{}
	}
	s.inBatch = x.inBatch && len(x.queue) > 0
	if s.baseline != nil {
		s.baseline = x.baseline
	} else {
		s.baselineChanged = x.baseline != nil
	}
	if s.file != nil {
		s.file.noteContents(x)
		s.appends = x.version == formatVersion
		s.outdated = !s.appends
	}
	return s.restoreQueue(x.queue, states)
}

// restoreQueue makes the events whole again. Each needs the state that came before it.
func (s *saver[T]) restoreQueue(queue []storedEvent, states decodedStates[T]) error {
	if len(queue) == 0 {
		return nil
	}
	if queue[len(queue)-1].continues {
		return errMalformed
	}
	latest := s.view.Clone()
	for _, stored := range queue {
		ev := stream.Event[T]{
			Type: stored.eventType, Cause: stored.cause, Continues: stored.continues,
			Key: stored.key, UID: stored.uid, Cursor: stored.cursor,
		}
		if stored.state != nil {
			ev.Object = states[stored.state.number].value
		}
		before, known := latest.Get(ev.Key)
		switch {
		case ev.Type.IsChange() && known == (ev.Type == stream.Added):
			return fmt.Errorf("%w: the event %q does not follow from those before it", ErrDamaged, ev.String())
		case ev.Type == stream.Modified:
			ev.Old = before
		case ev.Type == stream.Deleted:
			ev.Object, ev.Final = before, ev.Object
		}
		latest.Apply(ev)
		s.queue = append(s.queue, ev)
	}
	s.queueSaved = len(s.queue)
	return nil
}

func appendStates(to []*storedState, objects map[stream.Key]storedObject) []*storedState {
	to = slices.Grow(to, len(objects))
	for _, object := range objects {
		to = append(to, object.state)
	}
	return to
}

type decodedStates[T any] []decodedState[T]

type decodedState[T any] struct {
	value T
	fits  bool // all that was stored fits the type
}

// decodeStates decodes each state once. It goes through the data in order, where similar objects are neighbours.
func decodeStates[T any](data *io.SectionReader, wanted []*storedState) (decodedStates[T], error) {
	slices.SortFunc(wanted, func(a, b *storedState) int { return cmp.Compare(a.offset, b.offset) })
	wanted = slices.Compact(wanted)
	states := make(decodedStates[T], len(wanted))
	r := &recordReader{from: newBufferedReader(data), size: data.Size()}
	decode := newStateDecoder[T]()
	for i, stored := range wanted {
		encoded, err := r.readAt(stored.offset, stored.size)
		if err != nil {
			return nil, err
		}
		stored.number = i
		states[i].fits = decode(stored, encoded, &states[i].value) == nil
	}
	return states, nil
}

// fill adds objects to a view, and reports whether all of them fit its type.
func (states decodedStates[T]) fill(view *stream.View[T], objects map[stream.Key]storedObject) (allFit bool) {
	allFit = true
	for key, object := range objects {
		state := &states[object.state.number]
		view.Apply(stream.Event[T]{Type: stream.Added, Key: key, UID: object.uid, Object: state.value})
		allFit = allFit && state.fits
	}
	return allFit
}
