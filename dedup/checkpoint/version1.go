package checkpoint

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"

	"github.com/kubestream/kubestream/stream"
)

// Versions 1 and 2 hold only the reader's view, so each source lists once. A header is followed by one
// document. In version 2, updates may follow, of which a crash may have interrupted the last.
//
//	kubestream-checkpoint VERSION SHA-256-OF-THE-DOCUMENT
//	{"type":…,"label":…,"origins":[{"origin":…,"cursor":…,"objects":[{"namespace":…,"name":…,"uid":…,"state":…}]}]}
//	SHA-256-OF-THE-UPDATE {"left":[ORIGIN],"origins":[{"origin":…,"cursor":…,"deleted":[{"namespace":…,"name":…}],"objects":[…]}]}
func readVersion1or2(data *io.SectionReader, version int) (*index, error) {
	x := newIndex(version)
	lines := scanLines(data)
	lines.Scan()
	header := lines.Text()
	lines.Scan()
	if header != fmt.Sprintf("%s %d %x\n", signature, version, sha256.Sum256(lines.Bytes())) {
		return nil, cmp.Or(lines.Err(), errChecksum)
	}
	x.firstEnd = int64(len(header) + len(lines.Bytes()))
	x.whole.size = x.firstEnd
	err := readDocument(x, lines.Bytes())

	for n := 1; err == nil && lines.Scan(); n++ {
		sum, update, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		if version == 2 && string(sum) == fmt.Sprintf("%x", sha256.Sum256(update)) {
			x.whole.size += int64(len(lines.Bytes()))
			err = readDocument(x, update)
			continue
		}
		isLast := !lines.Scan()
		if version == 1 || !isLast {
			err = fmt.Errorf("%w: the checksum of update %d is wrong", ErrDamaged, n)
		}
	}
	return x, cmp.Or(err, lines.Err())
}

// readDocument reads the document with which x.whole ends. It walks token by
// token, since the levels around a state would otherwise count against its depth.
func readDocument(x *index, document []byte) error {
	w := &walker{Decoder: json.NewDecoder(bytes.NewReader(document)), start: x.whole.size - int64(len(document))}
	w.object(fields{
		"type":  w.into(&x.about.Type),
		"label": w.into(&x.about.Label),
		"left": w.list(func() {
			var origin string
			w.into(&origin)()
			maps.DeleteFunc(x.view, func(key stream.Key, _ storedObject) bool { return key.Origin == origin })
			delete(x.cursors, origin)
		}),
		"origins": w.list(func() { readOrigin(x, w) }),
	})
	if w.failed {
		return errMalformed
	}
	return nil
}

func readOrigin(x *index, w *walker) {
	var origin, cursor string
	objects := func(eventType stream.Type) func() {
		return w.list(func() {
			ev := storedEvent{eventType: eventType, key: stream.Key{Origin: origin}}
			state := &storedState{encoding: asJSON}
			w.object(fields{"namespace": w.into(&ev.key.Namespace), "name": w.into(&ev.key.Name), "uid": w.into(&ev.uid), "state": w.place(state)})
			state.name, state.uid = ev.key.Name, ev.uid
			ev.state = state
			x.changeView(&ev)
		})
	}
	w.object(fields{"origin": w.into(&origin), "cursor": w.into(&cursor), "deleted": objects(stream.Deleted), "objects": objects(stream.Added)})
	x.changeView(&storedEvent{eventType: stream.Progress, key: stream.Key{Origin: origin}, cursor: cursor})
}

// A walker reads JSON, and stops at its first failure.
type walker struct {
	*json.Decoder
	start  int64 // the offset of its input in the checkpoint
	failed bool
}

// fields has the function that reads each member of an object.
type fields map[string]func()

func (w *walker) into(value any) func() {
	return func() { w.failed = w.failed || w.Decode(value) != nil }
}

// place notes where the next value is.
func (w *walker) place(state *storedState) func() {
	return func() {
		var value json.RawMessage
		w.into(&value)()
		state.offset, state.size = w.start+w.InputOffset()-int64(len(value)), len(value)
	}
}

func (w *walker) list(element func()) func() { return func() { w.enclosed('[', element) } }

func (w *walker) object(known fields) {
	w.enclosed('{', func() {
		token, err := w.Token()
		name, _ := token.(string)
		w.failed = err != nil
		if known[name] != nil {
			known[name]()
		} else {
			w.into(new(json.RawMessage))()
		}
	})
}

// enclosed reads a list or an object. Null counts as an empty one.
func (w *walker) enclosed(opening json.Delim, element func()) {
	token, err := w.Token()
	w.failed = w.failed || err != nil || token != opening && token != nil
	if w.failed || token == nil {
		return
	}
	for !w.failed && w.More() {
		element()
	}
	_, err = w.Token()
	w.failed = w.failed || err != nil
}
