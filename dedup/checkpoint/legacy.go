package checkpoint

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"

	"github.com/kubestream/kubestream/stream"
)

// Versions 1 and 2 hold only the reader's view, so each source lists once. A header is followed by one
// document. In version 2, updates may follow, of which a crash may have interrupted the last.
//
//	kubestream-checkpoint VERSION SHA-256-OF-THE-DOCUMENT
//	{"type":…,"label":…,"origins":[{"origin":…,"cursor":…,"objects":[{"namespace":…,"name":…,"uid":…,"state":…}]}]}
//	SHA-256-OF-THE-UPDATE {"left":[ORIGIN],"origins":[{"origin":…,"cursor":…,"deleted":[{"namespace":…,"name":…}],"objects":[…]}]}
func (c *contents[T]) readLegacy(data io.Reader, version int) error {
	c.legacy = true
	lines := scanLines(data)
	lines.Scan()
	header := lines.Text()
	if !lines.Scan() || header != fmt.Sprintf("%s %d %x\n", signature, version, sha256.Sum256(lines.Bytes())) {
		return cmp.Or(lines.Err(), fmt.Errorf("%w: its checksum is wrong", ErrDamaged))
	}
	saved, err := c.readDocument(lines.Bytes())
	err = cmp.Or(err, c.checkOwner(saved))
	for n := 1; err == nil && lines.Scan(); n++ {
		sum, update, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		if version == 2 && string(sum) == fmt.Sprintf("%x", sha256.Sum256(update)) {
			_, err = c.readDocument(update)
		} else if version == 1 || lines.Scan() {
			err = fmt.Errorf("%w: the checksum of update %d is wrong", ErrDamaged, n)
		}
	}
	return cmp.Or(err, lines.Err())
}

// readDocument walks the document token by token. The levels around a state would otherwise count against its depth.
func (c *contents[T]) readDocument(line []byte) (saved about, err error) {
	w := &walker{Decoder: json.NewDecoder(bytes.NewReader(line))}
	w.object(fields{
		"type": w.into(&saved.Type), "label": w.into(&saved.Label),
		"left": w.list(func() {
			var origin string
			w.into(&origin)()
			for key := range c.view.All() {
				if key.Origin == origin {
					c.finish(&stream.Event[T]{Type: stream.Deleted, Key: key})
				}
			}
			c.finish(&stream.Event[T]{Type: stream.Progress, Cause: stream.Detached, Key: stream.Key{Origin: origin}})
		}),
		"origins": w.list(func() { c.readOrigin(w) }),
	})
	if w.failed {
		return saved, errMalformed
	}
	return saved, nil
}

func (c *contents[T]) readOrigin(w *walker) {
	var origin, cursor string
	objects := func(kind stream.Type) func() {
		return w.list(func() {
			ev := stream.Event[T]{Type: kind, Key: stream.Key{Origin: origin}}
			var state json.RawMessage
			w.object(fields{"namespace": w.into(&ev.Key.Namespace), "name": w.into(&ev.Key.Name), "uid": w.into(&ev.UID), "state": w.into(&state)})
			ev.Object, _ = c.decode(ev.UID, state)
			c.finish(&ev)
		})
	}
	w.object(fields{"origin": w.into(&origin), "cursor": w.into(&cursor), "deleted": objects(stream.Deleted), "objects": objects(stream.Added)})
	c.finish(&stream.Event[T]{Type: stream.Progress, Key: stream.Key{Origin: origin}, Cursor: cursor})
}

// A walker reads JSON, and stops at its first failure.
type walker struct {
	*json.Decoder
	failed bool
}

// fields has the function that reads each member of an object.
type fields map[string]func()

func (w *walker) into(value any) func() {
	return func() { w.failed = w.failed || w.Decode(value) != nil }
}

func (w *walker) list(element func()) func() { return func() { w.enclosed('[', element) } }

func (w *walker) object(known fields) {
	w.enclosed('{', func() {
		token, err := w.Token()
		name, _ := token.(string)
		if w.failed = err != nil; known[name] != nil {
			known[name]()
		} else {
			w.into(new(json.RawMessage))()
		}
	})
}

// enclosed reads a list or an object. Null counts as an empty one.
func (w *walker) enclosed(opening json.Delim, element func()) {
	token, err := w.Token()
	if w.failed = w.failed || err != nil || token != opening && token != nil; w.failed || token == nil {
		return
	}
	for !w.failed && w.More() {
		element()
	}
	_, err = w.Token()
	w.failed = w.failed || err != nil
}
