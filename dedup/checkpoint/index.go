package checkpoint

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/kubestream/kubestream/stream"
)

var errMalformed = fmt.Errorf("%w: its contents do not have the expected form", ErrDamaged)

// An index is what the saves of a checkpoint add up to, whatever their version. It has only the place
// of each state in the data. So the states that a later save has replaced are never decoded.
type index struct {
	version  int
	about    about
	baseline baseline
	sources  map[string]*storedSource
	view     map[stream.Key]storedObject
	cursors  map[string]string // of each origin of the view
	inBatch  bool              // the last event of the view has Continues set
	queue    []storedEvent

	whole    extent        // the data without a save that a crash has interrupted
	firstEnd int64         // where the first save ends
	current  *storedSource // the one that the next objects belong to
}

type storedSource struct {
	head    sourceHead
	objects map[stream.Key]storedObject // the keys have no origin
}

type storedObject struct {
	uid   string
	state *storedState
}

// A storedState is the place of a state in the data. The view and a source may share one.
type storedState struct {
	offset           int64
	size             int
	encoding         stateEncoding
	name, uid        string
	apiVersion, kind string
	number           int // its place in the decodedStates that have it
}

type storedEvent struct {
	eventType stream.Type
	cause     stream.Cause
	continues bool
	key       stream.Key
	cursor    string
	storedObject
}

// An extent is an amount of saved data.
type extent struct {
	size    int64
	records int
}

func newIndex(version int) *index {
	return &index{version: version, sources: map[string]*storedSource{}, view: map[stream.Key]storedObject{}, cursors: map[string]string{}}
}

// readIndex reads a checkpoint of any version, and verifies its checksums.
func readIndex(data *io.SectionReader) (*index, error) {
	var version int
	if _, err := fmt.Fscanf(io.NewSectionReader(data, 0, 100), signature+" %d", &version); err != nil {
		return nil, fmt.Errorf("%w: it does not start with the header of a kubestream checkpoint", ErrDamaged)
	}
	switch version {
	case 1, 2:
		return readVersion1or2(data, version)
	case 3:
		return readVersion3(data)
	case formatVersion:
		return readVersion4(data)
	default:
		return nil, fmt.Errorf("%w: its format is version %d, and this release reads only 1 to %d", ErrMismatch, version, formatVersion)
	}
}

func (x *index) checkOwner(owner about) error {
	switch {
	case !sameTypeName(x.about.Type, owner.Type):
		return fmt.Errorf("%w: it holds states of the type %q, not %q", ErrMismatch, x.about.Type, owner.Type)
	case x.about.Label != owner.Label:
		return fmt.Errorf("%w: it was saved with the label %q, not %q", ErrMismatch, x.about.Label, owner.Label)
	}
	return nil
}

// applyJSON applies a record whose body is JSON.
func (x *index) applyJSON(kind recordKind, body []byte) error {
	var (
		head     sourceHead
		finished int
		err      error
	)
	switch kind {
	case aboutRecord:
		err = json.Unmarshal(body, &x.about)
	case baselineRecord:
		x.baseline = nil
		err = json.Unmarshal(body, &x.baseline)
	case sourceRecord:
		err = json.Unmarshal(body, &head)
		x.beginSource(head)
	case finishRecord:
		if json.Unmarshal(body, &finished) == nil {
			return x.finish(finished)
		}
		return errMalformed
	default:
		return errMalformed
	}
	if err != nil {
		return errMalformed
	}
	return nil
}

func (x *index) beginSource(head sourceHead) {
	x.current = x.sources[head.Origin]
	if x.current == nil || head.Whole {
		x.current = &storedSource{objects: map[stream.Key]storedObject{}}
		x.sources[head.Origin] = x.current
	}
	x.current.head = head
}

// apply applies a record that has a head. Its body is at the given place.
func (x *index) apply(kind recordKind, r *record, offset int64, size int) error {
	object := storedObject{uid: r.uid}
	switch r.encoding {
	case asJSON, asProtobuf:
		object.state = &storedState{
			offset: offset, size: size, encoding: r.encoding, name: r.key.Name, uid: r.uid, apiVersion: r.apiVersion, kind: r.kind,
		}
	case sameAsSource:
		if source := x.sources[r.key.Origin]; source != nil {
			object.state = source.objects[stream.Key{Namespace: r.key.Namespace, Name: r.key.Name}].state
		}
	default:
	}

	switch {
	case kind == queueRecord || kind == viewRecord:
		return x.applyEvent(kind, storedEvent{eventTypes[r.eventType], causes[r.cause], r.continues, r.key, r.cursor, object})
	case kind == sourceDropRecord:
		delete(x.sources, r.key.Origin)
	case x.current == nil || r.key.Origin != "":
		return errMalformed
	case kind == sourcePutRecord && object.state != nil:
		x.current.objects[r.key] = object
	case kind == sourceDelRecord:
		delete(x.current.objects, r.key)
	default:
		return errMalformed
	}
	return nil
}

var (
	eventTypes = byName(stream.Added, stream.Modified, stream.Deleted, stream.Progress)
	causes     = byName(stream.Removed, stream.Missed, stream.Replaced, stream.Filtered, stream.Detached, stream.Reset)
)

func byName[V fmt.Stringer](values ...V) map[string]V {
	named := map[string]V{}
	for _, value := range values {
		named[value.String()] = value
	}
	return named
}

func (x *index) applyEvent(kind recordKind, ev storedEvent) error {
	needsState := ev.eventType == stream.Added || ev.eventType == stream.Modified || ev.eventType == stream.Deleted && kind == queueRecord
	switch {
	case ev.eventType == 0 || needsState && ev.state == nil:
		return errMalformed
	case kind == queueRecord:
		if len(x.queue) == cap(x.queue) {
			x.queue = slices.Grow(x.queue, len(x.queue)) // append would grow a long list by only a quarter
		}
		x.queue = append(x.queue, ev)
	default:
		x.changeView(&ev)
	}
	return nil
}

// finish moves the oldest events from the queue to the view.
func (x *index) finish(count int) error {
	if count < 0 || count > len(x.queue) {
		return errMalformed
	}
	if len(x.view) == 0 {
		x.view = make(map[stream.Key]storedObject, count)
	}
	for i := range count {
		x.changeView(&x.queue[i])
	}
	x.queue = x.queue[count:]
	return nil
}

func (x *index) changeView(ev *storedEvent) {
	switch ev.eventType {
	case stream.Added, stream.Modified:
		x.view[ev.key] = ev.storedObject
	case stream.Deleted:
		delete(x.view, ev.key)
	default:
	}
	x.inBatch = ev.continues
	origin := ev.key.Origin
	switch {
	case ev.eventType == stream.Progress && ev.cause == stream.Detached:
		delete(x.cursors, origin)
	case ev.cursor != "":
		x.cursors[origin] = ev.cursor
	case ev.eventType.IsChange() && x.cursors[origin] == "":
		x.cursors[origin] = "" // the origin exists all the same
	}
}

// freshSize estimates the size of a file that has the same contents, and no history.
func (x *index) freshSize() int64 {
	const usualHead = 120
	size := int64(usualHead * (len(x.view) + len(x.queue)))
	var inSources, inView int64
	for _, source := range x.sources {
		for _, object := range source.objects {
			size += usualHead
			inSources += int64(object.state.size)
		}
	}
	for _, object := range x.view {
		inView += int64(object.state.size)
	}
	return size + max(inSources, inView) // they usually share their states
}
