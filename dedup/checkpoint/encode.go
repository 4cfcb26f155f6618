package checkpoint

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/stream"
)

// A draft is one save that is about to be written. It shares nothing that can change with the run.
type draft[T any] struct {
	tables map[string]tableDraft

	// These are only in the first save of a file.
	about   *about
	view    *stream.View[T]
	origins []string

	finished, unfinished [][]stream.Event[T]
	written              int // how many of the unfinished batches an earlier save has
}

// A tableDraft is the part of a table that a save writes.
type tableDraft interface {
	write(*lineWriter)

	// has reports whether it writes this very state, which is given as a pointer.
	has(key stream.Key, state any) bool
}

type rowsDraft[T any] struct {
	head    tableHead
	rows    *stream.View[T]
	removed []stream.Key
	same    func(a, b T) bool
}

func (d *rowsDraft[T]) write(w *lineWriter) {
	w.line(tableLine, d.head, nil)
	for _, key := range d.removed {
		w.line(removeLine, record{Namespace: key.Namespace, Name: key.Name}, nil)
	}
	for key, state := range d.rows.All() {
		w.line(putLine, record{Namespace: key.Namespace, Name: key.Name, UID: d.rows.UID(key)}, &state)
	}
}

func (d *rowsDraft[T]) has(key stream.Key, state any) bool {
	key.Origin = ""
	row, found := d.rows.Get(key)
	typed, ok := state.(*T)
	return found && ok && d.same(row, *typed)
}

// writeTo encodes one object at a time, so a large view needs no large buffer. It returns the number of lines.
func (d *draft[T]) writeTo(to io.Writer) (lines int, err error) {
	sum := sha256.New()
	w := newLineWriter(io.MultiWriter(to, sum))
	if d.about != nil {
		fmt.Fprintf(w.to, "%s %d\n", signature, formatVersion)
		w.line(aboutLine, d.about, nil)
	}
	for _, origin := range sortedKeys(d.tables) {
		if t := d.tables[origin]; t != nil {
			t.write(w)
		} else {
			w.line(dropLine, record{Origin: origin}, nil)
		}
	}
	if d.view != nil {
		for key, state := range d.view.All() {
			d.writeEvent(w, &stream.Event[T]{Type: stream.Added, Key: key, UID: d.view.UID(key), Object: state})
		}
		for _, origin := range d.origins {
			d.writeEvent(w, &stream.Event[T]{Type: stream.Progress, Key: stream.Key{Origin: origin}, Cursor: d.view.Cursor(origin)})
		}
	}
	for _, batch := range d.finished {
		d.writeBatch(w, batch)
	}
	unfinished := 0
	for i, batch := range d.unfinished {
		if i >= d.written {
			d.writeBatch(w, batch)
		}
		for i := range batch {
			if isSaved(&batch[i]) {
				unfinished++
			}
		}
	}
	if w.err != nil {
		return 0, w.err
	}
	fmt.Fprintf(w.to, "%s %d ", endLine, unfinished)
	if err := w.to.Flush(); err != nil {
		return 0, err
	}
	_, err = fmt.Fprintf(to, "%x\n", sum.Sum(nil))
	return w.lines + 1, err
}

// isSaved is false for the events of a skip, unless they move the cursor themselves.
// A source that has an undecodable object lists at the next start, and reports it anew.
func isSaved[T any](ev *stream.Event[T]) bool {
	return ev.Type.IsChange() || ev.Type.IsMarker() || !ev.Continues
}

func (d *draft[T]) writeBatch(w *lineWriter, batch []stream.Event[T]) {
	for i := range batch {
		if isSaved(&batch[i]) {
			d.writeEvent(w, &batch[i])
		}
	}
}

func (d *draft[T]) writeEvent(w *lineWriter, ev *stream.Event[T]) {
	r := record{Origin: ev.Key.Origin, Namespace: ev.Key.Namespace, Name: ev.Key.Name, UID: ev.UID, Cursor: ev.Cursor, Continues: ev.Continues}
	if ev.Type != stream.Synced || ev.Cause == stream.Reset {
		r.Cause = ev.Cause.String()
	}
	switch t := d.tables[ev.Key.Origin]; {
	case !ev.Type.IsChange(): // only its cursor will mean anything to the next run
		r.Namespace, r.Name, r.UID = "", "", ""
		w.line(stream.Progress.String(), r, nil)
	case ev.Type == stream.Deleted:
		w.line(ev.Type.String(), r, &ev.Final)
	case t != nil && t.has(ev.Key, &ev.Object):
		r.AsPut = true
		w.line(ev.Type.String(), r, nil)
	default:
		w.line(ev.Type.String(), r, &ev.Object)
	}
}

// A lineWriter keeps its first error, and writes nothing after it.
type lineWriter struct {
	to      *bufio.Writer
	buffer  bytes.Buffer
	encoder *json.Encoder
	lines   int
	err     error
}

func newLineWriter(to io.Writer) *lineWriter {
	w := &lineWriter{to: bufio.NewWriterSize(to, 16<<10)}
	w.encoder = json.NewEncoder(&w.buffer)
	w.encoder.SetEscapeHTML(false) // escaping would alter raw JSON, such as managed fields
	return w
}

// line writes a line. Its state is a pointer, or nil if it has none.
func (w *lineWriter) line(word string, head, state any) {
	if w.err != nil {
		return
	}
	w.buffer.Reset()
	w.buffer.WriteString(word + " ")
	if w.err = w.encoder.Encode(head); w.err == nil && state != nil {
		if err := w.addState(state); err != nil {
			r, _ := head.(record)
			w.err = fmt.Errorf("the state of %q cannot be stored as JSON: %w", r.key().String(), err)
		}
	}
	if w.lines++; w.err == nil {
		_, w.err = w.to.Write(w.buffer.Bytes())
	}
}

func (w *lineWriter) addState(state any) error {
	start := w.buffer.Len()
	w.buffer.Bytes()[start-1] = '\t' // in place of the newline that the encoder has added
	if err := w.encoder.Encode(state); err != nil {
		return err
	}
	// The encoder accepts any depth, but no decoder does.
	if text := w.buffer.Bytes()[start:]; len(text) > 2*wire.MaxDepth && !json.Valid(text) {
		return fmt.Errorf("it is nested deeper than the limit of %d", wire.MaxDepth)
	}
	return nil
}
