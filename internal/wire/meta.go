package wire

import (
	"cmp"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"
)

// metadataNumber is the field number of metadata, in every kind that can be listed.
const metadataNumber = 1

// Identity is what a stream needs of every object, whatever else is wanted.
type Identity struct {
	Namespace, Name, UID, Version string
}

type rawIdentity struct{ namespace, name, uid, version []byte }

// Identify reads an object's identity. It does not look past the metadata, so an
// object that cannot be decoded can still be named. One without a name is corrupt.
func (d *Decoder) Identify(object Raw) (Identity, error) {
	var (
		raw rawIdentity
		err error
	)
	if object.Format == Protobuf {
		err = raw.readProtobuf(object.Body)
	} else {
		err = raw.readJSON(object.Body)
	}
	if len(raw.name) == 0 || err != nil && len(raw.uid) == 0 {
		return Identity{}, corrupt("an object cannot be identified: %w", cmp.Or(err, errors.New("it has no name")))
	}
	// The name and the UID are kept or dropped together, so they share an allocation.
	both := string(raw.name) + string(raw.uid)
	id := Identity{
		Namespace: d.strings.intern(raw.namespace),
		Name:      both[:len(raw.name)],
		UID:       both[len(raw.name):],
		Version:   string(raw.version),
	}
	d.strings.own = [...]string{id.Name, id.UID, id.Version}
	return id, nil
}

func (id *rawIdentity) readProtobuf(body []byte) error {
	object := scanner{data: body}
	for object.next() {
		if !object.is(metadataNumber) {
			continue
		}
		s := scanner{data: object.bytes()}
		for !id.complete() && s.next() {
			switch {
			case s.is(1):
				id.name = s.bytes()
			case s.is(3):
				id.namespace = s.bytes()
			case s.is(5):
				id.uid = s.bytes()
			case s.is(6):
				id.version = s.bytes()
			}
		}
		return s.err
	}
	return object.err
}

func (id *rawIdentity) readJSON(body []byte) error {
	c := cursor{data: body}
	if !c.find("metadata") || c.peek() != '{' {
		return c.err
	}
	for more := c.enter('}'); more && !id.complete(); more = c.next('}') {
		switch key, value := c.key(), c.skip(); string(key) {
		case "name":
			id.name = unquote(value)
		case "namespace":
			id.namespace = unquote(value)
		case "uid":
			id.uid = unquote(value)
		case "resourceVersion":
			id.version = unquote(value)
		}
	}
	return c.err
}

func (id *rawIdentity) complete() bool {
	return id.name != nil && id.namespace != nil && id.uid != nil && id.version != nil
}

// KindOf returns the kind that the response gives an object, or else the object's own, if it has one.
func KindOf(object Raw) []byte {
	if c := (cursor{data: object.Body}); object.Format == JSON && len(object.Kind) == 0 && c.find("kind") {
		return unquote(c.skip())
	}
	return object.Kind
}

// Bookmark reads the version of a bookmark, and whether it ends a streaming list.
func Bookmark(object Raw) (version string, endsList bool, err error) {
	var partial metav1.PartialObjectMetadata
	if err := unmarshal(object, &partial); err != nil {
		return "", false, corrupt("a bookmark: %w", err)
	}
	return partial.ResourceVersion, partial.Annotations[metav1.InitialEventsAnnotationKey] == "true", nil
}

// Status reads the object of an error.
func Status(object Raw) (metav1.Status, error) {
	var status metav1.Status
	if err := unmarshal(object, &status); err != nil {
		return status, corrupt("an error's status: %w", err)
	}
	if cmp.Or(status.Kind, string(object.Kind)) != "Status" {
		return status, corrupt("an error from the server is not a Status object")
	}
	return status, nil
}

func unmarshal(object Raw, into protoUnmarshaler) error {
	if len(object.Body) > maxNotice {
		return fmt.Errorf("it is larger than the limit of %d MiB", maxNotice>>20)
	}
	if object.Format == Protobuf {
		return into.Unmarshal(object.Body)
	}
	return kjson.UnmarshalCaseSensitivePreserveInts(object.Body, into)
}
