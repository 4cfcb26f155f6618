package kube

import (
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubestream/kubestream/internal/apigroup"
	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// planFor compiles the decoder that reads the objects of res into a T.
func planFor[T any](res Resource, q Query) (*wire.Plan, error) {
	want, api := reflect.TypeFor[T](), reflect.TypeOf(res.Type)
	switch {
	case isSummary(want):
		return nil, fmt.Errorf("%s is a summary, not a part of the API: use kubestream.Pods, PodRuntimes or EndpointSlices", want)
	case want.Kind() != reflect.Interface:
	case api == nil:
		return nil, fmt.Errorf("%s is an interface, so Resource.Type must give the Go type of the objects", want)
	case !api.Implements(want):
		return nil, fmt.Errorf("Resource.Type is a %s, which does not implement %s", api, want)
	default:
		want = api
	}
	api, err := res.apiType(want, q.Only)
	if err != nil {
		return nil, err
	}
	if apigroup.IsCustom(res.Group) {
		q.Only = withStatus(q.Only, want)
	}
	opts := wire.Options{Only: q.Only, OmitManagedFields: q.OmitManagedFields, Unshared: q.Unshared}
	if q.Only != "" {
		opts.Finish = markPartial
	}
	plan, err := wire.NewPlan(want, api, opts)
	if err != nil {
		return nil, err
	}
	return plan, res.checkType(plan.API())
}

// isSummary is true of this module's own states, which would decode without an error and stay empty.
func isSummary(t reflect.Type) bool {
	home := reflect.TypeFor[stream.Key]().PkgPath()
	return t.PkgPath() == home+"/pod" || t.PkgPath() == home+"/address"
}

// accept is the Accept header that asks for the cheapest format that plan can read.
func accept(plan *wire.Plan, watch bool) string {
	plain, binary := runtime.ContentTypeJSON, runtime.ContentTypeProtobuf
	if !plan.ReadsManagedFields() {
		const drop = ";drop=metadata.managedFields" // a server that lacks this feature ignores it
		plain, binary = plain+drop, binary+drop
	}
	switch {
	case plan.MetadataOnly():
		as := ";g=meta.k8s.io;v=v1;as=PartialObjectMetadata"
		if !watch {
			as += "List"
		}
		return binary + as + "," + plain + as + "," + plain
	case plan.ReadsProtobuf():
		return binary + "," + plain
	default:
		return plain
	}
}

// An itemDecoder turns the objects of one response into items.
type itemDecoder[T any] struct {
	decoder *wire.Decoder
	shard   *hashRange
	kind    string // that the objects must have; empty if it cannot be told

	object  T             // decoded into and then copied, since a local one would escape
	value   reflect.Value // the object again, unless T is an interface
	scratch wire.Scratch  // the object again, if it is one
	dynamic bool          // T is an interface, and value is what goes into it
}

func newItemDecoder[T any](plan *wire.Plan, s *selection) *itemDecoder[T] {
	d := &itemDecoder[T]{decoder: plan.NewDecoder(), shard: s.shard}
	d.value = reflect.ValueOf(&d.object).Elem()
	d.dynamic = d.value.Kind() == reflect.Interface
	if d.dynamic {
		d.value = reflect.New(plan.Target()).Elem()
	}
	d.scratch, _ = any(&d.object).(wire.Scratch)
	if plan.ReadsProtobuf() && !plan.MetadataOnly() {
		d.kind = plan.API().Name()
	}
	return d
}

func (d *itemDecoder[T]) decode(op source.Op, object wire.Raw) (source.Item[T], error) {
	if err := d.checkKind(object); err != nil {
		return source.Item[T]{}, err
	}
	id, err := d.decoder.Identify(object)
	if err != nil {
		return source.Item[T]{}, classify(err)
	}
	if !d.shard.holds(id.UID) {
		return source.Item[T]{Op: source.Progress, Cursor: id.Version}, nil
	}
	item := source.Item[T]{Op: op, Namespace: id.Namespace, Name: id.Name, UID: id.UID, Cursor: id.Version}
	object.UID, object.Name = id.UID, id.Name
	item.Object, item.Err = d.read(object)
	if op == source.Delete {
		d.decoder.Forget()
	}
	return item, nil
}

// checkKind catches the Go type of another kind, which would be filled with nonsense or stay empty.
func (d *itemDecoder[T]) checkKind(object wire.Raw) error {
	if d.kind == "" {
		return nil
	}
	if kind := wire.KindOf(object); len(kind) > 0 && string(kind) != d.kind {
		return fatal(fmt.Errorf("the objects are of kind %.60q, not %q: the Go type does not belong to this resource", kind, d.kind))
	}
	return nil
}

func (d *itemDecoder[T]) read(object wire.Raw) (decoded T, err error) {
	if d.scratch != nil {
		d.scratch.Recycle(wire.Token{})
	} else {
		defer d.value.SetZero()
	}
	if err := d.decoder.Decode(object, d.value); err != nil {
		return decoded, err
	}
	if d.dynamic {
		return d.value.Interface().(T), nil
	}
	return d.object, nil
}
