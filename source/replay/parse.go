package replay

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// An entry is one thing that a recording says, in whichever form it was written.
// Its Op is Put, Delete, Progress, Failure, or ListEnd for Synced and the end of a List.
type entry struct {
	source.Item[[]byte]
	continues bool
	wholeList bool // it ends a List, which has all the objects and not only the changed ones
	partial   bool // it is the Synced of one origin, while others have not synced
	foreign   bool // kubectl or the API server wrote it, not the kubestream command
}

// header has what is read of an object, a List or a Status.
type header struct {
	Kind       string `json:"kind"`
	APIVersion string `json:"apiVersion"`
	Metadata   *struct {
		Namespace       string `json:"namespace"`
		Name            string `json:"name"`
		UID             string `json:"uid"`
		ResourceVersion string `json:"resourceVersion"`
		Continue        string `json:"continue"`
	} `json:"metadata"`
}

func (h *header) named() bool { return h.Metadata != nil && h.Metadata.Name != "" }

// event is a line of the command. A watch event of the API has only Type and Object.
type event struct {
	Type      string          `json:"type"`
	Namespace string          `json:"namespace"`
	Name      string          `json:"name"`
	UID       string          `json:"uid"`
	Cursor    string          `json:"cursor"`
	Cause     string          `json:"cause"`
	Continues bool            `json:"continues"`
	Synced    *bool           `json:"synced"`
	Error     string          `json:"error"`
	Object    json.RawMessage `json:"object"`
}

// A parser turns values into entries.
type parser struct {
	in    io.Reader
	read  func() (value, error) // nil until the first entry is wanted, since a Read may block
	line  int                   // where the last value began
	count int
	kind  string // of the objects so far
}

// next returns the entries of one value, or io.EOF. With an error it returns those before the fault.
func (p *parser) next() ([]entry, error) {
	if p.read == nil {
		p.read = open(p.in)
	}
	v, err := p.read()
	if errors.Is(err, io.EOF) {
		return nil, io.EOF
	}
	p.line, p.count = v.line, p.count+1
	var entries []entry
	if err == nil {
		entries, err = p.parse(v)
	} else if h, _ := readHeader(v.json); v.hasItems && !h.named() {
		var earlier error
		entries, earlier = p.items(v, h)
		err = cmp.Or(earlier, err)
	}
	if err != nil {
		err = fmt.Errorf("line %d: entry %d: %w", v.line, p.count, err)
	}
	return entries, err
}

func (p *parser) parse(v value) ([]entry, error) {
	h, err := readHeader(v.json)
	var e entry
	switch {
	case err != nil:
	case h.named():
		e, err = p.object(source.Put, v.whole(), h)
	case h.Kind == "Table":
		if v.items, err = rowsOf(v.json); err == nil {
			return p.list(v, h)
		}
	case v.hasItems || strings.HasSuffix(h.Kind, "List"):
		return p.list(v, h)
	case h.Kind == "Status":
		err = fmt.Errorf("it is an error from the server: %w", readStatus(v.json))
	case h.Metadata != nil:
		err = errNoName
	default:
		e, err = p.event(v.json)
	}
	if err != nil {
		return nil, err
	}
	return []entry{e}, nil
}

func (p *parser) list(v value, h header) ([]entry, error) {
	entries, err := p.items(v, h)
	if err != nil || h.Metadata != nil && h.Metadata.Continue != "" {
		return entries, err // only a page: the list goes on in the next value
	}
	end := entry{wholeList: true}
	end.Op = source.ListEnd
	if h.Metadata != nil {
		end.Cursor = h.Metadata.ResourceVersion
	}
	return append(entries, end), nil
}

func (p *parser) items(v value, list header) ([]entry, error) {
	var entries []entry
	for i, item := range v.items {
		h, err := readHeader(item.json)
		if kind, isList := strings.CutSuffix(list.Kind, "List"); isList && kind != "" && h.named() && h.Kind == "" {
			// The server leaves these out of a list's items.
			h.Kind = kind
			typed, _ := json.Marshal(metav1.TypeMeta{Kind: kind, APIVersion: list.APIVersion})
			item.json = slices.Concat(item.json[:len(item.json)-1], []byte(","), typed[1:])
		}
		var e entry
		if err == nil {
			e, err = p.object(source.Put, item.json, h)
		}
		if err != nil && item.line == 0 {
			return entries, fmt.Errorf("item %d: %w", i+1, err)
		}
		if err != nil {
			return entries, fmt.Errorf("item %d, which ends at line %d: %w", i+1, item.line, err)
		}
		e.continues = true
		entries = append(entries, e)
	}
	return entries, nil
}

var errNoName = errors.New("the object has no metadata.name")

func (p *parser) object(op source.Op, data []byte, h header) (entry, error) {
	if !h.named() {
		return entry{}, errNoName
	}
	m := h.Metadata
	item := source.Item[[]byte]{Op: op, Namespace: m.Namespace, Name: m.Name, UID: m.UID, Cursor: m.ResourceVersion, Object: data}
	return entry{Item: item, foreign: true}, p.checkKind(h.Kind)
}

// checkKind refuses a mixture of kinds, in which a Service would silently take the key of its Deployment.
func (p *parser) checkKind(kind string) error {
	if p.kind = cmp.Or(p.kind, kind); kind != "" && kind != p.kind {
		return fmt.Errorf("it is of kind %.60q, but the objects before it are of kind %.60q; record one resource at a time", kind, p.kind)
	}
	return nil
}

func (p *parser) event(data []byte) (entry, error) {
	var ev event
	if err := decode(data, &ev); err != nil {
		return entry{}, err
	}
	e := entry{continues: ev.Continues}
	e.Namespace, e.Name, e.UID, e.Cursor = ev.Namespace, ev.Name, ev.UID, ev.Cursor
	switch ev.Type {
	case "ADDED", "MODIFIED":
		e.Op = source.Put
		return p.change(e, ev.Object)
	case "DELETED":
		e.Op, e.Cause = source.Delete, cause(ev.Cause, stream.Removed, stream.Missed, stream.Replaced, stream.Filtered, stream.Detached)
		return p.change(e, ev.Object)
	case "SKIPPED":
		if e.Op, e.Err = source.Put, recorded(ev.Error); e.Name == "" {
			return e, errors.New("the SKIPPED line has no name")
		}
	case "SYNCED":
		e.Op, e.Cause = source.ListEnd, cause(ev.Cause, stream.Listed, stream.Resumed, stream.Reset)
		e.partial = ev.Synced != nil && !*ev.Synced
	case "STALE":
		e.Op, e.Err = source.Failure, recorded(ev.Error)
	case "ERROR":
		e.Op, e.Err, e.foreign = source.Failure, readStatus(ev.Object), true
	case "BOOKMARK":
		h, err := readHeader(ev.Object)
		if e.Op, e.foreign = source.Progress, true; h.Metadata != nil {
			e.Cursor = h.Metadata.ResourceVersion
		}
		return e, err
	case "":
		return e, errors.New("it is neither an event, an object with a metadata.name nor a List")
	default:
		return e, fmt.Errorf("%.40q is not a type of event", ev.Type)
	}
	return e, nil
}

// change reads an event's object. If the line itself names the object, that name is
// used, since a pod summary has no metadata.
func (p *parser) change(e entry, object []byte) (entry, error) {
	h, err := readHeader(object)
	if err == nil && h.Kind == "Table" && !h.named() {
		if object, err = onlyRowOf(object); err == nil {
			h, err = readHeader(object)
		}
	}
	switch {
	case err != nil:
		return e, err
	case e.Name != "":
		e.Object = object
		return e, p.checkKind(h.Kind)
	}
	named, err := p.object(e.Op, object, h)
	named.Cause, named.continues = e.Cause, e.continues
	return named, err
}

// cause returns the first choice for a name that it does not know, which may be from a later release.
func cause(name string, choices ...stream.Cause) stream.Cause {
	return choices[max(0, slices.IndexFunc(choices, func(c stream.Cause) bool { return c.String() == name }))]
}

func recorded(reason string) error { return errors.New(cmp.Or(reason, "no reason was recorded")) }

func readStatus(data []byte) error {
	var status metav1.Status
	if decode(data, &status) != nil || status.Message == "" {
		status.Message = "the server sent an error"
	}
	return &apierrors.StatusError{ErrStatus: status}
}

func readHeader(data []byte) (h header, err error) {
	if len(data) == 0 || data[0] != '{' {
		return h, errors.New("it has no object")
	}
	err = decode(data, &h)
	return h, err
}

func decode(data []byte, into any) error {
	if !utf8.Valid(data) {
		return errors.New("it is not UTF-8; save the file as UTF-8, or as UTF-16 with a byte-order mark")
	}
	err := utiljson.Unmarshal(data, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("its field %s has the wrong type", wrong.Field)
	}
	return err
}
