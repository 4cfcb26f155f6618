package checkpoint

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/kubestream/kubestream/internal/equal"
	"github.com/kubestream/kubestream/stream"
)

// A draft is one save that is about to be written. If it is whole, it shares nothing that can change with the run.
type draft[T any] struct {
	about    *about                 // only in the first save of a file
	baseline *baseline              // nil if it has not changed
	sources  map[string]sourceDraft // nil for one that has gone
	finished int                    // how many events of earlier saves have left the queue
	view     objectChanges[T]
	cursors  map[string]string // of the view's origins
	ended    []string          // the origins that have left the view
	inBatch  bool              // the view has only a part of a batch
	queued   []stream.Event[T]
}

// objectChanges are some objects of a view, and the keys of those that have gone.
type objectChanges[T any] struct {
	put     *stream.View[T]
	deleted []stream.Key
}

// changesOf copies the objects that have these keys.
func changesOf[T any](view *stream.View[T], keys map[stream.Key]struct{}) objectChanges[T] {
	changes := objectChanges[T]{put: new(stream.View[T])}
	for key := range keys {
		if state, ok := view.Get(key); ok {
			changes.put.Apply(stream.Event[T]{Type: stream.Added, Key: key, UID: view.UID(key), Object: state})
		} else {
			changes.deleted = append(changes.deleted, key)
		}
	}
	return changes
}

// A sourceDraft is what a save writes of one source.
type sourceDraft interface {
	writeTo(*recordWriter)

	// has reports whether it writes this very state, which is given as a pointer.
	has(key stream.Key, state any) bool
}

type typedSourceDraft[T any] struct {
	head    sourceHead
	changes objectChanges[T]
	same    func(a, b T) bool
}

func newSourceDraft[T any](head sourceHead, changes objectChanges[T]) sourceDraft {
	return &typedSourceDraft[T]{head, changes, equal.For[T]()}
}

func (d *typedSourceDraft[T]) writeTo(w *recordWriter) {
	w.writeJSON(sourceRecord, d.head)
	for _, key := range d.changes.deleted {
		w.write(sourceDelRecord, &record{key: key})
	}
	states := newStateWriter[T](w)
	for key, state := range d.changes.put.All() {
		states.write(sourcePutRecord, record{key: key, uid: d.changes.put.UID(key)}, state)
	}
}

func (d *typedSourceDraft[T]) has(key stream.Key, state any) bool {
	key.Origin = ""
	own, found := d.changes.put.Get(key)
	typed, ok := state.(*T)
	return found && ok && d.same(own, *typed)
}

// writeTo encodes one object at a time, so a large view needs no large buffer.
func (d *draft[T]) writeTo(to io.Writer) (extent, error) {
	w := &recordWriter{to: bufio.NewWriterSize(to, 16<<10)}
	signatureSize := 0
	if d.about != nil {
		signatureSize, _ = fmt.Fprintf(w.to, "%s %d\n", signature, formatVersion) // Flush returns the error
		w.writeJSON(aboutRecord, d.about)
	}
	if d.baseline != nil {
		w.writeJSON(baselineRecord, d.baseline)
	}
	for _, origin := range sortedKeys(d.sources) {
		if source := d.sources[origin]; source != nil {
			source.writeTo(w)
		} else {
			w.write(sourceDropRecord, &record{key: stream.Key{Origin: origin}})
		}
	}
	if d.finished > 0 {
		w.writeJSON(finishRecord, d.finished)
	}
	states := newStateWriter[T](w)
	d.writeView(states)
	for i := range d.queued {
		d.writeEvent(states, queueRecord, &d.queued[i])
	}
	err := w.end()
	w.written.size += int64(signatureSize)
	return w.written, err
}

func (d *draft[T]) writeView(w *stateWriter[T]) {
	for _, key := range d.view.deleted {
		w.records.write(viewRecord, &record{eventType: stream.Deleted.String(), key: key})
	}
	var ev stream.Event[T] // declared once, since it escapes
	for key, state := range d.view.put.All() {
		ev = stream.Event[T]{Type: stream.Added, Key: key, UID: d.view.put.UID(key), Object: state}
		d.writeEvent(w, viewRecord, &ev)
	}
	for _, origin := range d.ended {
		ev = stream.Event[T]{Type: stream.Progress, Cause: stream.Detached, Continues: d.inBatch, Key: stream.Key{Origin: origin}}
		d.writeEvent(w, viewRecord, &ev)
	}
	for _, origin := range sortedKeys(d.cursors) {
		ev = stream.Event[T]{Type: stream.Progress, Continues: d.inBatch, Key: stream.Key{Origin: origin}, Cursor: d.cursors[origin]}
		d.writeEvent(w, viewRecord, &ev)
	}
}

func (d *draft[T]) writeEvent(w *stateWriter[T], kind recordKind, ev *stream.Event[T]) {
	r := record{eventType: ev.Type.String(), continues: ev.Continues, key: ev.Key, uid: ev.UID, cursor: ev.Cursor}
	if ev.Type != stream.Synced || ev.Cause == stream.Reset {
		r.cause = ev.Cause.String()
	}
	source := d.sources[ev.Key.Origin]
	switch {
	case !ev.Type.IsChange():
		// Only its cursor will mean anything to the next run, which has a health and skips of its own.
		r.eventType, r.key, r.uid = stream.Progress.String(), stream.Key{Origin: ev.Key.Origin}, ""
		w.records.write(kind, &r)
	case ev.Type == stream.Deleted:
		w.write(kind, r, ev.Final)
	case source != nil && source.has(ev.Key, &ev.Object):
		r.encoding = sameAsSource
		w.records.write(kind, &r)
	default:
		w.write(kind, r, ev.Object)
	}
}

// A stateWriter writes the records that have a state.
type stateWriter[T any] struct {
	records *recordWriter
	encode  func(*bytes.Buffer, *record, *T) error
}

func newStateWriter[T any](w *recordWriter) *stateWriter[T] {
	return &stateWriter[T]{w, newStateEncoder[T]()}
}

func (w *stateWriter[T]) write(kind recordKind, r record, state T) {
	if w.records.err != nil {
		return
	}
	if err := w.encode(&w.records.body, &r, &state); err != nil {
		w.records.err = fmt.Errorf("the state of %q cannot be stored: %w", r.key.String(), err)
	}
	w.records.write(kind, &r)
}

// A recordWriter writes one save. It keeps its first error, and writes nothing after it.
type recordWriter struct {
	to       *bufio.Writer
	front    []byte       // the prefix and the head of the present record
	body     bytes.Buffer // of the next record
	written  extent
	checksum uint32
	err      error
}

func (w *recordWriter) writeJSON(kind recordKind, value any) {
	if w.err == nil {
		w.err = encodeJSON(&w.body, value)
	}
	w.write(kind, nil)
}

// write writes a record with what is in the body. Its head may be nil.
func (w *recordWriter) write(kind recordKind, head *record) {
	w.front = append(w.front[:0], make([]byte, prefixSize)...)
	if head != nil {
		w.front = head.appendHead(w.front)
	}
	putPrefix(w.front, kind, len(w.front)-prefixSize, w.body.Len())
	w.writeBytes(w.front)
	w.writeBytes(w.body.Bytes())
	w.body.Reset()
	w.written.records++
}

func putPrefix(to []byte, kind recordKind, headSize, bodySize int) {
	to[0] = byte(kind)
	binary.LittleEndian.PutUint32(to[1:], uint32(headSize))
	binary.LittleEndian.PutUint32(to[5:], uint32(bodySize))
}

func (w *recordWriter) writeBytes(data []byte) {
	if w.err == nil {
		_, w.err = w.to.Write(data)
	}
	w.checksum = crc32.Update(w.checksum, checksumTable, data)
	w.written.size += int64(len(data))
}

func (w *recordWriter) end() error {
	prefix := make([]byte, prefixSize)
	putPrefix(prefix, endRecord, 0, endBodySize)
	w.writeBytes(binary.LittleEndian.AppendUint64(prefix, uint64(w.written.size+endSize)))
	w.writeBytes(binary.LittleEndian.AppendUint32(nil, w.checksum))
	w.written.records++
	if w.err != nil {
		return w.err
	}
	return w.to.Flush()
}
