package checkpoint

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"

	kjson "sigs.k8s.io/json"

	"github.com/kubestream/kubestream/stream"
)

// smallFile is the size below which a file is always written whole, in version 1.
const smallFile = 64 << 10

// A draft is a document or an update that is about to be written.
type draft[T any] struct {
	about
	origins []originDraft[T]
}

type originDraft[T any] struct {
	originHeader
	objects iter.Seq[savedObject[T]]
}

func objectsOf[T any](view *stream.View[T]) iter.Seq[savedObject[T]] {
	return func(yield func(savedObject[T]) bool) {
		for key, state := range view.All() {
			if !yield(savedObject[T]{objectName{key.Namespace, key.Name}, view.UID(key), state}) {
				return
			}
		}
	}
}

// encode returns a whole checkpoint.
func encode[T any](d *draft[T]) ([]byte, error) {
	// The header has a fixed length, so it can be filled in afterwards.
	data := bytes.NewBufferString(header(versionWhole, checksum(nil)))
	bodyAt := data.Len()
	if err := d.writeTo(data); err != nil {
		return nil, err
	}
	copy(data.Bytes(), header(versionWhole, checksum(data.Bytes()[bodyAt:])))
	return data.Bytes(), nil
}

// saveWhole replaces the file, and returns how many bytes of updates may follow before that is due again.
func saveWhole[T any](f File, d *draft[T]) (room int64, err error) {
	err = f.replace(func(file *os.File) error {
		sum := sha256.New()
		if _, err := file.WriteString(header(versionWhole, sum.Sum(nil))); err != nil {
			return err
		}
		if err := d.writeTo(io.MultiWriter(file, sum)); err != nil {
			return err
		}
		size, err := file.Seek(0, io.SeekCurrent)
		if err != nil {
			return err
		}
		version := versionWhole
		if size >= smallFile {
			version, room = versionGrown, size
		}
		_, err = file.WriteAt([]byte(header(version, sum.Sum(nil))), 0)
		return err
	})
	return room, err
}

// saveUpdate appends an update to the file, and returns its size.
func saveUpdate[T any](f File, d *draft[T]) (size int64, err error) {
	var update bytes.Buffer
	if err := d.writeTo(&update); err != nil {
		return 0, err
	}
	line := fmt.Appendf(nil, "%x %s", checksum(update.Bytes()), update.Bytes())
	return int64(len(line)), f.append(line)
}

// writeTo writes d as one line of JSON. It encodes one object at a time, so a large view needs no large buffer.
func (d *draft[T]) writeTo(w io.Writer) error {
	slices.SortFunc(d.origins, func(a, b originDraft[T]) int { return strings.Compare(a.Origin, b.Origin) })
	out := &listWriter{to: w}
	out.encoder = json.NewEncoder(&out.buffer)
	out.encoder.SetEscapeHTML(false) // escaping would alter raw JSON, such as managed fields

	out.open(d.about, "origins")
	var (
		object  savedObject[T]
		checked bool
	)
	for _, origin := range d.origins {
		out.open(origin.originHeader, "objects")
		for object = range origin.objects {
			if !checked {
				if err := checkReadable(object.State); err != nil {
					return err
				}
				checked = true
			}
			if out.add(&object); out.err != nil {
				return out.err
			}
		}
		out.close()
	}
	out.close()
	out.buffer.WriteByte('\n')
	out.flush()
	return out.err
}

// A listWriter writes JSON objects whose last field is a list, an element at a time.
type listWriter struct {
	to      io.Writer
	buffer  bytes.Buffer
	encoder *json.Encoder
	follows bool // the next element is not the first of its list
	err     error
}

// open adds the object head, with one more field that holds the elements up to the matching close.
func (w *listWriter) open(head any, field string) {
	if w.add(head); w.err != nil {
		return
	}
	w.buffer.Truncate(w.buffer.Len() - len("}"))
	if !bytes.HasSuffix(w.buffer.Bytes(), []byte("{")) {
		w.buffer.WriteByte(',')
	}
	fmt.Fprintf(&w.buffer, "%q:[", field)
	w.follows = false
}

func (w *listWriter) add(element any) {
	const chunk = 64 << 10
	if w.buffer.Len() > chunk {
		w.flush()
	}
	if w.follows {
		w.buffer.WriteByte(',')
	}
	if w.follows = true; w.err != nil {
		return
	}
	if w.err = w.encoder.Encode(element); w.err == nil {
		w.buffer.Truncate(w.buffer.Len() - len("\n"))
	}
}

func (w *listWriter) close() {
	w.buffer.WriteString("]}")
	w.follows = true
}

func (w *listWriter) flush() {
	if w.err == nil {
		_, w.err = w.buffer.WriteTo(w.to)
	}
}

// checkReadable catches states that encode but do not decode, while the old checkpoint is still there.
func checkReadable[T any](state T) error {
	data, err := json.Marshal(&state)
	if err == nil {
		err = kjson.UnmarshalCaseSensitivePreserveInts(data, new(T))
	}
	if err != nil {
		// The decoder's message may quote the state, which may be a Secret.
		return fmt.Errorf("a %s cannot be written as JSON and read back", typeName[T]())
	}
	return nil
}
