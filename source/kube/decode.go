package kube

import (
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// planFor compiles the decoder that reads the objects of res into a T.
func planFor[T any](res Resource, q Query) (*wire.Plan, error) {
	if t := reflect.TypeFor[T](); isSummary(t) {
		return nil, fmt.Errorf("%s is derived state, not fields of the API: use kubestream.Pods, PodRuntimes or EndpointSlices", t)
	}
	plan, err := wire.NewPlan(reflect.TypeFor[T](), reflect.TypeOf(res.Type), q.OmitManagedFields)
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
	const plain, binary = runtime.ContentTypeJSON, runtime.ContentTypeProtobuf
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

	object  T // decoded into and then copied, since a local one would escape
	value   reflect.Value
	scratch wire.Scratch // the object again, if it is one
}

func newItemDecoder[T any](plan *wire.Plan, shard *hashRange) *itemDecoder[T] {
	d := &itemDecoder[T]{decoder: plan.NewDecoder(), shard: shard}
	d.value = reflect.ValueOf(&d.object).Elem()
	d.scratch, _ = any(&d.object).(wire.Scratch)
	if plan.ReadsProtobuf() && !plan.MetadataOnly() {
		d.kind = plan.API().Name()
	}
	return d
}

func (d *itemDecoder[T]) decode(op source.Op, object wire.Raw) (source.Item[T], error) {
	if d.kind != "" && len(object.Kind) > 0 && string(object.Kind) != d.kind {
		// The field numbers of one kind would read as nonsense in another.
		return source.Item[T]{}, fatal(fmt.Errorf("the objects are of kind %.60q, not %q", object.Kind, d.kind))
	}
	id, err := d.decoder.Identify(object)
	if err != nil {
		return source.Item[T]{}, classify(err)
	}
	if !d.shard.holds(id.UID) {
		return source.Item[T]{Op: source.Progress, Cursor: id.Version}, nil
	}
	item := source.Item[T]{Op: op, Namespace: id.Namespace, Name: id.Name, UID: id.UID, Cursor: id.Version}
	if d.scratch != nil {
		d.scratch.Recycle(wire.Token{})
	} else {
		var zero T
		d.object = zero
	}
	if item.Err = d.decoder.Decode(object, d.value); item.Err == nil {
		item.Object = d.object
	}
	return item, nil
}
