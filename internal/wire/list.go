package wire

import (
	"bytes"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"
)

// ReadList calls visit with each item of a list response, holding only one at a time.
// A body that is cut short is io.ErrUnexpectedEOF, never a shorter list.
func ReadList(body io.Reader, format Format, visit func(Raw) error) (metav1.ListMeta, error) {
	l := &listReader{in: buffer{source: body}, visit: visit, item: Raw{Format: format}}
	read := l.readJSON
	if format == Protobuf {
		read = l.readProtobuf
	}
	err := read()
	l.in.release()
	return l.meta, unexpected(err)
}

type listReader struct {
	in    buffer
	visit func(Raw) error
	item  Raw
	meta  metav1.ListMeta
}

// setKind keeps the kind of the items, which they do not repeat.
func (l *listReader) setKind(listKind []byte) error {
	kind, ok := bytes.CutSuffix(listKind, []byte("List"))
	if !ok {
		return corrupt("expected a list, but got an object of kind %.40q", listKind)
	}
	l.item.Kind = bytes.Clone(kind)
	return nil
}

func (l *listReader) readProtobuf() error {
	prefix, err := l.in.take(len(magic))
	if err != nil {
		return err
	}
	if string(prefix) != magic {
		return corrupt("a list lacks the protobuf prefix")
	}
	for {
		number, size, _, err := l.header()
		if err != nil {
			return err
		}
		if number == 2 {
			return l.readProtobufItems(size)
		}
		field, err := l.body(size)
		if err != nil {
			return err
		}
		if number != 1 {
			continue
		}
		apiVersion, kind, err := pair(field)
		if err != nil {
			return corrupt("a list's envelope: %w", err)
		}
		l.item.APIVersion = bytes.Clone(apiVersion)
		if err := l.setKind(kind); err != nil {
			return err
		}
	}
}

func (l *listReader) readProtobufItems(left uint64) error {
	for left > 0 {
		number, size, headerSize, err := l.header()
		if err != nil {
			return err
		}
		if size > left || headerSize > left-size {
			return corrupt("an item runs past the end of its list")
		}
		left -= headerSize + size
		l.item.Body, err = l.body(size)
		if err != nil {
			return err
		}
		switch number {
		case 1:
			if err := l.meta.Unmarshal(l.item.Body); err != nil {
				return corrupt("a list's metadata: %w", err)
			}
		case 2:
			if err := l.visit(l.item); err != nil {
				return err
			}
		}
	}
	return nil
}

// header consumes the tag and the length of a field. Lists have no other sort of field.
func (l *listReader) header() (number protowire.Number, size, headerSize uint64, err error) {
	const longest = 20 // two varints
	for {
		window := l.in.window()
		if number, wireType, n := protowire.ConsumeTag(window); n > 0 {
			if wireType != protowire.BytesType {
				return 0, 0, 0, corrupt("a list: %w", errMalformed)
			}
			if size, m := protowire.ConsumeVarint(window[n:]); m > 0 {
				l.in.discard(n + m)
				return number, size, uint64(n + m), nil
			}
		}
		if len(window) >= longest {
			return 0, 0, 0, corrupt("a list: %w", errMalformed)
		}
		if err := l.in.more(); err != nil {
			return 0, 0, 0, err
		}
	}
}

func (l *listReader) body(size uint64) ([]byte, error) {
	if size > MaxFrame {
		return nil, errTooLarge
	}
	return l.in.take(int(size))
}

func (l *listReader) readJSON() error {
	hasItems := false
	err := l.in.each('{', '}', func() error {
		name, err := l.in.takeKey("items", "kind", "apiVersion", "metadata")
		if err != nil {
			return err
		}
		if name == "items" {
			hasItems = true
			if next, err := l.in.nextByte(); err != nil || next != 'n' { // anything but null
				return l.in.each('[', ']', l.readJSONItem)
			}
		}
		return l.readJSONField(name)
	})
	if err == nil && !hasItems && l.item.Kind == nil {
		// Taking any object for an empty list would delete the whole view.
		return corrupt("expected a list, but got an object with no items")
	}
	return err
}

func (l *listReader) readJSONField(name string) error {
	value, err := l.in.takeValue()
	if err != nil {
		return err
	}
	switch name {
	case "kind":
		// A custom resource may name its list kind freely. Its items carry their own.
		if kind := unquote(value); string(kind) == "Status" || bytes.HasSuffix(kind, []byte("List")) {
			return l.setKind(kind)
		}
	case "apiVersion":
		l.item.APIVersion = bytes.Clone(unquote(value))
	case "metadata":
		if err := kjson.UnmarshalCaseSensitivePreserveInts(value, &l.meta); err != nil {
			return corrupt("a list's metadata: %w", err)
		}
	}
	return nil
}

func (l *listReader) readJSONItem() (err error) {
	l.item.Body, err = l.in.takeValue()
	if err != nil {
		return err
	}
	return l.visit(l.item)
}
