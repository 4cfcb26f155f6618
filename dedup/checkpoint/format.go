package checkpoint

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"strings"

	kjson "sigs.k8s.io/json"

	"github.com/kubestream/kubestream/internal/equal"
)

// A checkpoint is one line of header, then a JSON document:
//
//	kubestream-checkpoint VERSION SHA-256-OF-THE-REST
//
// Every later release must read every version. testdata has a file of each.
const (
	signature     = "kubestream-checkpoint"
	formatVersion = 1
)

type document[T any] struct {
	Type    string            `json:"type"`
	Shape   string            `json:"shape"`
	Label   string            `json:"label,omitempty"`
	Origins []*savedOrigin[T] `json:"origins"`
}

type savedOrigin[T any] struct {
	Origin      string           `json:"origin,omitempty"`
	Server      string           `json:"server,omitempty"`
	Query       string           `json:"query,omitempty"`
	Fingerprint string           `json:"fingerprint,omitempty"`
	Cursor      string           `json:"cursor"`
	Objects     []savedObject[T] `json:"objects"`
}

type savedObject[T any] struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	UID       string `json:"uid,omitempty"`
	State     T      `json:"state"`
}

func (d *document[T]) encode() ([]byte, error) {
	for _, origin := range d.Origins {
		if len(origin.Objects) > 0 {
			if err := checkRoundTrip(origin.Objects[0].State); err != nil {
				return nil, err
			}
		}
	}
	body, err := json.Marshal(d)
	if err != nil {
		return nil, err
	}
	body = append(body, '\n')
	return append(fmt.Appendf(nil, "%s %d %x\n", signature, formatVersion, sha256.Sum256(body)), body...), nil
}

// checkRoundTrip catches a type that JSON cannot hold, such as one with unexported
// fields. Its saved view would be wrong, and nothing else would tell.
func checkRoundTrip[T any](state T) error {
	var restored T
	data, err := json.Marshal(state)
	if err == nil {
		err = kjson.UnmarshalCaseSensitivePreserveInts(data, &restored)
	}
	if err != nil {
		return fmt.Errorf("%s cannot be stored as JSON: %w", typeName[T](), err)
	}
	if !equal.For[T]()(state, restored) {
		return fmt.Errorf("%s cannot be stored as JSON: it comes back different", typeName[T]())
	}
	return nil
}

// loadDocument returns nil, and no error, if nothing has been saved yet.
func loadDocument[T any](ctx context.Context, storage Storage, label string) (*document[T], error) {
	data, err := storage.Load(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	body, err := verify(data)
	if err != nil {
		return nil, err
	}

	var about struct{ Type, Label string }
	switch err := json.Unmarshal(body, &about); {
	case err != nil:
		return nil, fmt.Errorf("%w: it is not JSON", ErrDamaged)
	case about.Type != typeName[T]():
		return nil, fmt.Errorf("%w: it holds %q, not %q", ErrMismatch, about.Type, typeName[T]())
	case about.Label != label:
		return nil, fmt.Errorf("%w: it is for %q, not %q", ErrMismatch, about.Label, label)
	}
	doc := &document[T]{}
	if err := kjson.UnmarshalCaseSensitivePreserveInts(body, doc); err != nil {
		return nil, fmt.Errorf("%w: its states are not of today's %s: %w", ErrMismatch, typeName[T](), err)
	}
	if slices.Contains(doc.Origins, nil) {
		return nil, fmt.Errorf("%w: an origin is empty", ErrDamaged)
	}
	return doc, nil
}

func verify(data []byte) (body []byte, err error) {
	header, body, _ := bytes.Cut(data, []byte("\n"))
	var (
		version int
		sum     string
	)
	switch _, err := fmt.Sscanf(string(header[:min(len(header), 200)]), signature+" %d %s", &version, &sum); {
	case err != nil:
		return nil, fmt.Errorf("%w: it does not start as one does", ErrDamaged)
	case version != formatVersion:
		return nil, fmt.Errorf("%w: its format is version %d, and this release knows %d", ErrMismatch, version, formatVersion)
	case sum != fmt.Sprintf("%x", sha256.Sum256(body)):
		return nil, fmt.Errorf("%w: its checksum is wrong", ErrDamaged)
	}
	return body, nil
}

func typeName[T any]() string { return reflect.TypeFor[T]().String() }

// shapeOf is a digest of T's fields. When a program or its API types gain one, the
// saved states lack it, so the view is kept but has to be listed again.
func shapeOf[T any]() string {
	var text strings.Builder
	seen := map[reflect.Type]bool{}
	var walk func(reflect.Type)
	walk = func(t reflect.Type) {
		fmt.Fprintf(&text, "%s;", t.Kind())
		if seen[t] {
			return
		}
		seen[t] = true
		switch t.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
			walk(t.Elem())
		case reflect.Struct:
			for field := range t.Fields() {
				if field.IsExported() || field.Anonymous {
					fmt.Fprintf(&text, "%s %s ", field.Name, field.Tag.Get("json"))
					walk(field.Type)
				}
			}
		default:
		}
	}
	walk(reflect.TypeFor[T]())
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text.String())))
}
