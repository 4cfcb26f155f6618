package wire

import (
	"bytes"
	"encoding/binary"
	"io"

	"k8s.io/apimachinery/pkg/watch"
)

// magic starts every protobuf object that stands by itself.
const magic = "k8s\x00"

// A WatchReader splits the body of a watch into events.
type WatchReader struct {
	format Format
	in     buffer
}

// NewWatchReader reads from body.
func NewWatchReader(body io.Reader, format Format) *WatchReader {
	return &WatchReader{format: format, in: buffer{source: body}}
}

// Next returns the next event. The end of the body is io.EOF between two events,
// and io.ErrUnexpectedEOF inside one.
func (r *WatchReader) Next() (watch.EventType, Raw, error) {
	read := r.nextJSON
	if r.format == Protobuf {
		read = r.nextProtobuf
	}
	name, object, err := read()
	if err != nil {
		return "", Raw{}, err
	}
	for _, known := range [...]watch.EventType{watch.Modified, watch.Added, watch.Deleted, watch.Bookmark, watch.Error} {
		if string(name) == string(known) {
			return known, object, nil
		}
	}
	return "", Raw{}, corrupt("a watch event has the unknown type %.20q", name)
}

func (r *WatchReader) nextJSON() (name []byte, object Raw, err error) {
	if _, err := r.in.nextByte(); err != nil {
		return nil, object, err
	}
	// The event may move while it arrives, so its members are noted by their offsets.
	type span struct{ from, to int }
	var nameAt, objectAt span
	r.in.hold()
	err = r.in.each('{', '}', func() error {
		key, err := r.in.takeKey("type", "object")
		if err != nil {
			return err
		}
		value, err := r.in.takeValue()
		switch end := len(r.in.held()); key {
		case "type":
			nameAt = span{end - len(value), end}
		case "object":
			objectAt = span{end - len(value), end}
		}
		return err
	})
	r.in.holding = false
	if err != nil {
		return nil, object, unexpected(err)
	}
	event := r.in.held()
	return unquote(event[nameAt.from:nameAt.to]), Raw{Body: event[objectAt.from:objectAt.to]}, nil
}

func (r *WatchReader) nextProtobuf() (name []byte, object Raw, err error) {
	if len(r.in.window()) == 0 {
		if err := r.in.more(); err != nil {
			return nil, object, err
		}
	}
	prefix, err := r.in.take(4)
	if err != nil {
		return nil, object, err
	}
	size := binary.BigEndian.Uint32(prefix)
	if size > MaxFrame {
		return nil, object, errTooLarge
	}
	frame, err := r.in.take(int(size))
	if err != nil {
		return nil, object, err
	}
	name, extension, err := pair(frame)
	if err != nil {
		return nil, object, corrupt("a watch event: %w", err)
	}
	enveloped, _, err := pair(extension)
	if err != nil {
		return nil, object, corrupt("a watch event: %w", err)
	}
	object, err = Unwrap(enveloped, Protobuf)
	return name, object, err
}

// Unwrap opens an object that stands by itself, as in a watch event or an error response.
func Unwrap(data []byte, format Format) (Raw, error) {
	if format == JSON {
		return Raw{Body: skipSpace(data)}, nil
	}
	envelope, ok := bytes.CutPrefix(data, []byte(magic))
	if !ok {
		return Raw{}, corrupt("an object lacks the protobuf prefix")
	}
	object := Raw{Format: Protobuf}
	typeMeta, body, err := pair(envelope)
	if err == nil {
		object.Body = body
		object.APIVersion, object.Kind, err = pair(typeMeta)
	}
	if err != nil {
		return Raw{}, corrupt("an object's envelope: %w", err)
	}
	return object, nil
}
