package checkpoint

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	kjson "sigs.k8s.io/json"

	"github.com/kubestream/kubestream/stream"
)

// A document is one line of a checkpoint, with its states not decoded yet.
type document struct {
	about
	Origins []*struct {
		originHeader
		Objects []savedObject[json.RawMessage] `json:"objects"`
	} `json:"origins"`
}

// A loadedOrigin is what was saved for one origin.
type loadedOrigin[T any] struct {
	originHeader
	view *stream.View[T]

	// vagueQuery is true if the Query may lack the namespace, as it did for kube.Typed in files
	// that have no layout. A source with another query then lists, and is not refused.
	vagueQuery bool
}

// loadOrigins returns no origins, and no error, if nothing has been saved yet.
func loadOrigins[T any](ctx context.Context, storage Storage, now about) (map[string]*loadedOrigin[T], error) {
	data, err := storage.Load(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	lines, err := verify(data)
	if err != nil {
		return nil, err
	}

	var (
		origins  = map[string]*loadedOrigin[T]{}
		saved    about
		readable = true
	)
	for i, line := range lines {
		var doc document
		if err := json.Unmarshal(line, &doc); err != nil {
			return nil, fmt.Errorf("%w: it is not JSON of the expected form", ErrDamaged)
		}
		if i == 0 {
			saved = doc.about
		}
		switch {
		case !sameTypeName(saved.Type, now.Type):
			return nil, fmt.Errorf("%w: it holds states of the type %q, not %q", ErrMismatch, saved.Type, now.Type)
		case saved.Label != now.Label:
			return nil, fmt.Errorf("%w: it was saved with the label %q, not %q", ErrMismatch, saved.Label, now.Label)
		}
		ok, err := fold(origins, &doc)
		if err != nil {
			return nil, err
		}
		readable = readable && ok
	}

	reshaped := !readable || saved.Shape != now.Shape || saved.Layout != "" && saved.Layout != now.Layout
	for _, origin := range origins {
		if reshaped {
			origin.Cursor = ""
		}
		origin.vagueQuery = saved.Layout == "" && origin.Server == ""
	}
	return origins, nil
}

// fold applies a document or an update, and reports whether all its states could be decoded.
// Of a state whose type has changed, it keeps the fields that still fit.
func fold[T any](origins map[string]*loadedOrigin[T], doc *document) (readable bool, err error) {
	for _, name := range doc.Left {
		delete(origins, name)
	}
	readable = true
	seen := map[string]bool{}
	for _, origin := range doc.Origins {
		if origin == nil || seen[origin.Origin] {
			return false, fmt.Errorf("%w: an origin is null, or is there twice", ErrDamaged)
		}
		seen[origin.Origin] = true
		into := origins[origin.Origin]
		if into == nil {
			into = &loadedOrigin[T]{view: new(stream.View[T])}
			origins[origin.Origin] = into
		}
		into.originHeader = origin.originHeader
		into.Deleted = nil

		key := func(n objectName) stream.Key {
			return stream.Key{Origin: origin.Origin, Namespace: n.Namespace, Name: n.Name}
		}
		for _, name := range origin.Deleted {
			into.view.Apply(stream.Event[T]{Type: stream.Deleted, Key: key(name)})
		}
		for _, object := range origin.Objects {
			var state T
			if err := kjson.UnmarshalCaseSensitivePreserveInts(object.State, &state); err != nil {
				readable = false
			}
			into.view.Apply(stream.Event[T]{Type: stream.Added, Key: key(object.objectName), UID: object.UID, Object: state})
		}
	}
	return readable, nil
}

// verify checks the header and the checksums, and returns the document followed by the updates.
func verify(data []byte) (lines [][]byte, err error) {
	first, body, _ := bytes.Cut(data, []byte("\n"))
	var (
		version int
		updates []byte
	)
	_, err = fmt.Sscanf(string(first[:min(len(first), 200)]), signature+" %d ", &version)
	if end := bytes.IndexByte(body, '\n') + 1; version == versionGrown {
		body, updates = body[:end], body[end:]
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: it does not start with the header of a kubestream checkpoint", ErrDamaged)
	case version != versionWhole && version != versionGrown:
		return nil, fmt.Errorf("%w: its format is version %d, and this release reads only 1 and 2", ErrMismatch, version)
	case !bytes.HasPrefix(data, []byte(header(version, checksum(body)))):
		return nil, fmt.Errorf("%w: its checksum is wrong", ErrDamaged)
	}

	lines = [][]byte{body}
	for line := range bytes.Lines(updates) {
		updates = updates[len(line):]
		sum, update, _ := bytes.Cut(line, []byte(" "))
		switch {
		case string(sum) == hex.EncodeToString(checksum(update)):
			lines = append(lines, update)
		case len(updates) > 0:
			return nil, fmt.Errorf("%w: the checksum of update %d is wrong", ErrDamaged, len(lines))
		default:
			// A crash has interrupted the last save, so the one before it counts.
		}
	}
	return lines, nil
}
