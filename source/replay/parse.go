package replay

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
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
	hadItems  bool // that List had items, perhaps only of other kinds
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

// isEnvelope reports whether the kind is one that the server puts around objects, or sends in their place.
func (h *header) isEnvelope() bool {
	return h.Kind == "Table" || h.Kind == "Status" || strings.HasSuffix(h.Kind, "List")
}

// event is a line of the command. A watch event of the API has only Type and Object.
type event struct {
	Type      string          `json:"type"`
	Time      string          `json:"time"`
	Cluster   string          `json:"cluster"`
	Origin    string          `json:"origin"`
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
	kinds chooser
	clock *Clock

	cluster string // of the first line that named one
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
		entries, _, earlier = p.items(v, h)
		err = cmp.Or(earlier, err)
	}
	if err != nil {
		err = fmt.Errorf("line %d: entry %d: %w", v.line, p.count, err)
	}
	return entries, err
}

func (p *parser) parse(v value) ([]entry, error) {
	h, err := readHeader(v.json)
	switch {
	case h.named(), h.Metadata != nil && !v.hasItems && !h.isEnvelope():
		return p.object(source.Put, v.whole(), h, err)
	case err != nil:
		return nil, err
	case h.Kind == "Table":
		v.items, err = rowsOf(v.json)
		if err != nil {
			return nil, err
		}
		return p.list(v, h)
	case v.hasItems || strings.HasSuffix(h.Kind, "List"):
		return p.list(v, h)
	case h.Kind == "Status":
		return nil, fmt.Errorf("it is an error from the server: %w", readStatus(v.json))
	case h.Kind != "" && h.APIVersion != "": // such as a Kustomization, which needs no metadata
		return p.object(source.Put, v.json, h, nil)
	default:
		return p.event(v.json)
	}
}

var errNoName = errors.New("the object has no metadata.name")

// object returns one entry, or none for an object of another kind. Such an object may have any fault.
func (p *parser) object(op source.Op, data []byte, h header, fault error) ([]entry, error) {
	if accepted, err := p.kinds.accepts(h.kind()); !accepted {
		return nil, err
	}
	if fault != nil || !h.named() {
		return nil, cmp.Or(fault, errNoName)
	}
	m := h.Metadata
	item := source.Item[[]byte]{Op: op, Namespace: m.Namespace, Name: m.Name, UID: m.UID, Cursor: m.ResourceVersion, Object: data}
	return []entry{{Item: item, foreign: true}}, nil
}

func (p *parser) event(data []byte) ([]entry, error) {
	var ev event
	if err := decode(data, &ev); err != nil {
		return nil, err
	}
	if err := p.noteTime(&ev); err != nil {
		return nil, err
	}
	// A backend has no origins, so the same name in two clusters would look like one object.
	p.cluster = cmp.Or(p.cluster, ev.Cluster)
	if ev.Cluster != "" && ev.Cluster != p.cluster {
		return nil, fmt.Errorf(`the recording has the clusters %.80q and %.80q: keep only the lines with one "cluster"`, p.cluster, ev.Cluster)
	}
	e := entry{continues: ev.Continues}
	e.Namespace, e.Name, e.UID, e.Cursor = ev.Namespace, ev.Name, ev.UID, ev.Cursor
	switch ev.Type {
	case "ADDED", "MODIFIED":
		e.Op = source.Put
		return p.change(e, ev.Object, ev.Origin)
	case "DELETED":
		e.Op, e.Cause = source.Delete, cause(ev.Cause, stream.Removed, stream.Missed, stream.Replaced, stream.Filtered, stream.Detached)
		return p.change(e, ev.Object, ev.Origin)
	case "SKIPPED":
		e.Op, e.Err = source.Put, recorded(ev.Error)
		if e.Name == "" {
			return nil, errors.New("the SKIPPED line has no name")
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
		if err != nil {
			return nil, err
		}
		if accepted, err := p.kinds.accepts(h.kind()); !accepted {
			return nil, err
		}
		e.Op, e.foreign = source.Progress, true
		if h.Metadata != nil {
			e.Cursor = h.Metadata.ResourceVersion
		}
	case "":
		return nil, errors.New("it is neither an event, an object with a metadata.name nor a List")
	default:
		return nil, fmt.Errorf("%.40q is not a type of event", ev.Type)
	}
	return []entry{e}, nil
}

func (p *parser) noteTime(ev *event) error {
	if ev.Time == "" {
		return nil
	}
	when, err := time.Parse(time.RFC3339, ev.Time)
	if err != nil {
		return fmt.Errorf("its time %.40q is not written as in 2026-01-02T15:04:05Z", ev.Time)
	}
	p.clock.note(moment{markerTypes[ev.Type], ev.Cursor, when})
	return nil
}

var markerTypes = map[string]stream.Type{"SYNCED": stream.Synced, "STALE": stream.Stale}

// change reads an event's object. If the line itself names the object, that name is
// used, since a pod summary has no metadata.
func (p *parser) change(e entry, object []byte, origin string) ([]entry, error) {
	h, err := readHeader(object)
	if err == nil && h.Kind == "Table" && !h.named() {
		object, err = onlyRowOf(object)
		if err == nil {
			h, err = readHeader(object)
		}
	}
	if err != nil {
		return nil, err
	}
	if e.Name == "" {
		entries, err := p.object(e.Op, object, h, nil)
		for i := range entries {
			entries[i].Cause, entries[i].continues = e.Cause, e.continues
		}
		return entries, err
	}
	accepted, err := p.kinds.accepts(h.kind())
	if !accepted && origin != "" {
		return nil, err // it is one watch of several kinds, whose markers say when all of them were synced
	}
	if !accepted {
		// The markers of separate watches name no kind, so one kind cannot be picked out of their lines.
		return nil, cmp.Or(err, p.kinds.missing(), errors.New("the lines of kubestream watch have several kinds; keep each kind in a file of its own"))
	}
	e.Object = object
	return []entry{e}, nil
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
