package checkpoint

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	kjson "sigs.k8s.io/json"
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
	Origin       string           `json:"origin,omitempty"`
	Server       string           `json:"server,omitempty"`
	Query        string           `json:"query,omitempty"`
	Fingerprints []string         `json:"fingerprints,omitempty"`
	Cursor       string           `json:"cursor"`
	Objects      []savedObject[T] `json:"objects"`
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
			if err := checkReadable(origin.Objects[0].State); err != nil {
				return nil, err
			}
		}
	}
	// The header has a fixed length, so the body need not be copied behind it.
	data := bytes.NewBufferString(header(nil))
	bodyAt := data.Len()
	encoder := json.NewEncoder(data)
	encoder.SetEscapeHTML(false) // which would alter raw JSON, such as managed fields
	if err := encoder.Encode(d); err != nil {
		return nil, err
	}
	copy(data.Bytes(), header(data.Bytes()[bodyAt:]))
	return data.Bytes(), nil
}

func header(body []byte) string {
	return fmt.Sprintf("%s %d %x\n", signature, formatVersion, sha256.Sum256(body))
}

// checkReadable catches states that encode but do not decode, while the old checkpoint is still there.
func checkReadable[T any](state T) error {
	data, err := json.Marshal(&state)
	if err == nil {
		err = kjson.UnmarshalCaseSensitivePreserveInts(data, new(T))
	}
	if err != nil {
		// The decoder's message may quote the state, which may be a Secret.
		return fmt.Errorf("%s does not come back from JSON", typeName[T]())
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
		return nil, fmt.Errorf("%w: its states are not of today's %s", ErrMismatch, typeName[T]())
	}
	seen := map[string]bool{}
	for _, origin := range doc.Origins {
		if origin == nil || seen[origin.Origin] {
			return nil, fmt.Errorf("%w: an origin is empty, or is there twice", ErrDamaged)
		}
		seen[origin.Origin] = true
	}
	return doc, nil
}

func verify(data []byte) (body []byte, err error) {
	line, body, _ := bytes.Cut(data, []byte("\n"))
	var version int
	switch _, err := fmt.Sscanf(string(line[:min(len(line), 200)]), signature+" %d ", &version); {
	case err != nil:
		return nil, fmt.Errorf("%w: it does not start as one does", ErrDamaged)
	case version != formatVersion:
		return nil, fmt.Errorf("%w: its format is version %d, and this release knows %d", ErrMismatch, version, formatVersion)
	case !bytes.HasPrefix(data, []byte(header(body))):
		return nil, fmt.Errorf("%w: its checksum is wrong", ErrDamaged)
	}
	return body, nil
}
