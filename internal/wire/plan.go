package wire

import (
	"cmp"
	"fmt"
	"reflect"
	goruntime "runtime"
	"sync"
	"weak"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubestream/kubestream/internal/fieldpath"
)

// Options adjust a [Plan].
type Options struct {
	// Only is a list of field paths. If it is not empty, all but those fields and the object's small metadata are left out.
	Only string

	// OmitManagedFields leaves out metadata.managedFields.
	OmitManagedFields bool

	// Unshared keeps objects from sharing any part that could be changed.
	Unshared bool

	// Finish, if set, may edit the top of each decoded object, before others can share its parts.
	Finish func(reflect.Value)
}

// A Plan decodes the objects of one collection into one Go type. Its methods may be called concurrently.
type Plan struct {
	*program
	target   reflect.Type
	finish   func(reflect.Value)
	bases    *bases // nil if nothing may be shared
	recycles bool   // the type is a Scratch
}

// A program is the compiled code of a plan. It never changes, so equal plans share one.
type program struct {
	api      reflect.Type // nil if unknown
	whole    bool         // the type is an API type or unstructured, and not a user's choice of fields
	protobuf *node        // nil if only JSON can be read
	json     *node

	managedFields bool // they may be wanted

	apiVersion, kind []int // the fields for them, if the type has any and they are selected
}

type programKey struct {
	want, api         reflect.Type
	only              string
	omitManagedFields bool
}

var (
	// compiling guards programs. It is held during a compilation, so that plans that are made together wait for one.
	compiling sync.Mutex
	programs  = map[programKey]weak.Pointer[program]{} // those that some plan uses
)

var (
	unstructuredType = reflect.TypeFor[unstructured.Unstructured]()
	metadataType     = reflect.TypeFor[metav1.PartialObjectMetadata]()
)

// NewPlan returns the plan for want: a struct, a map, or a pointer to either. If
// the API type is known, want is checked against it. A whole API type is its own.
func NewPlan(want, api reflect.Type, opts Options) (*Plan, error) {
	code, err := programFor(programKey{want, api, opts.Only, opts.OmitManagedFields})
	if err != nil {
		return nil, err
	}
	p := &Plan{program: code, target: want, finish: opts.Finish, recycles: implements[Scratch](want)}
	if !opts.Unshared && !p.recycles {
		p.bases = new(bases)
	}
	return p, nil
}

// IsAPIType reports whether t describes its objects in full, unlike an unstructured object or a user's choice of fields.
func IsAPIType(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.Name() != "" && t != unstructuredType && implements[runtime.Object](t)
}

// NamesFields reports whether reading into t with these paths names a field that not every kind has.
func NamesFields(t reflect.Type, only string) bool {
	if only != "" {
		return true
	}
	if checkPointers(t, map[reflect.Type]bool{}) != nil || deref(t).Kind() != reflect.Struct || deref(t) == unstructuredType {
		return false
	}
	members := membersOf(t)
	for _, common := range []string{"apiVersion", "kind", "metadata"} {
		delete(members, common)
	}
	return len(members) > 0
}

func programFor(key programKey) (*program, error) {
	compiling.Lock()
	defer compiling.Unlock()
	if p := programs[key].Value(); p != nil {
		return p, nil
	}
	p, err := compile(key)
	if err != nil {
		return nil, err
	}
	programs[key] = weak.Make(p)
	goruntime.AddCleanup(p, forgetProgram, key)
	return p, nil
}

func forgetProgram(key programKey) {
	compiling.Lock()
	defer compiling.Unlock()
	if programs[key].Value() == nil {
		delete(programs, key)
	}
}

func compile(key programKey) (*program, error) {
	seen := map[reflect.Type]bool{}
	if err := cmp.Or(checkPointers(key.want, seen), checkPointers(key.api, seen)); err != nil {
		return nil, err
	}
	want := deref(key.want)
	p := &program{whole: IsAPIType(want)}
	switch {
	case want == unstructuredType || want.Kind() == reflect.Map:
		p.whole = true
		if err := checkPathsOfUntyped(key.api, key.only); err != nil {
			return nil, err
		}
	case want.Kind() != reflect.Struct:
		return nil, fmt.Errorf("objects cannot be read as %s: use a struct with the fields that you need", want)
	case want == metadataType:
		p.api = want
	case key.api != nil && deref(key.api) != unstructuredType:
		p.api = deref(key.api)
	case p.whole:
		p.api = want
	}
	if key.only != "" && !p.whole {
		return nil, fmt.Errorf("field paths need an API type or an unstructured object; %s already says which fields to read", want)
	}
	selected, err := selectIn(want, key.only)
	if err != nil {
		return nil, err
	}
	if key.omitManagedFields {
		selected = selected.Without("metadata", "managedFields")
	}

	known := shapes{}
	if p.api != nil {
		p.protobuf, err = compileProtobuf(want, p.api, selected, known)
		if err != nil {
			return nil, err
		}
	}
	if !p.whole {
		if err := checkDeclared(want, "object", map[reflect.Type]bool{}); err != nil {
			return nil, err
		}
	}
	if !p.whole && p.api == nil {
		if err := checkMetadata(want); err != nil {
			return nil, err
		}
	}
	if want == unstructuredType {
		want = untypedType // its own UnmarshalJSON parses everything twice
	}
	p.json = compileJSON(want, selected, known)
	p.findKind(want, selected)
	p.managedFields = p.json.mayRead("metadata", "managedFields")
	return p, nil
}

func (p *program) findKind(want reflect.Type, selected *fieldpath.Set) {
	if want.Kind() != reflect.Struct {
		return
	}
	fields, _ := namedFields(want)
	for _, field := range fields {
		switch _, wanted := selected.Member(field.name); {
		case !wanted || field.typ.Kind() != reflect.String:
		case field.name == "apiVersion":
			p.apiVersion = field.index
		case field.name == "kind":
			p.kind = field.index
		}
	}
}

// Target returns the type that the plan was made for.
func (p *Plan) Target() reflect.Type { return p.target }

// API returns the API type, or nil.
func (p *Plan) API() reflect.Type { return p.api }

// ReadsProtobuf reports whether the plan can read protobuf as well as JSON.
func (p *Plan) ReadsProtobuf() bool { return p.protobuf != nil }

// ReadsManagedFields reports false if the server may as well leave metadata.managedFields out.
func (p *Plan) ReadsManagedFields() bool { return p.managedFields }

// MetadataOnly reports whether the API type is PartialObjectMetadata.
func (p *Plan) MetadataOnly() bool { return p.api == metadataType }
