package dedup

import (
	"cmp"
	"reflect"

	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// put applies what a watch says of an object that exists.
func (d *deduper[T]) put(item *source.Item[T]) error {
	k := key{item.Namespace, item.Name}
	known := d.objects[k]
	if known != nil && known.uid != item.UID {
		if err := d.emit(inBatch(d.withdraw(k, stream.Replaced))); err != nil {
			return err
		}
		known = nil
	}
	switch {
	case item.Err != nil:
		return d.emit(d.skip(k, item.UID, item.Err))
	case known == nil:
		return d.changed(k, d.add(k, &entry[T]{uid: item.UID, object: item.Object}))
	case d.same(known.object, item.Object):
		return d.unchanged(k)
	default:
		return d.changed(k, d.modify(k, known, item.Object))
	}
}

// delete applies what a watch says of an object that has gone.
func (d *deduper[T]) delete(item *source.Item[T]) error {
	k := key{item.Namespace, item.Name}
	switch known := d.objects[k]; {
	case known == nil:
		return d.unchanged(k)
	case item.UID != "" && item.UID != known.uid:
		// The known object was replaced unnoticed, and now its successor has been deleted.
		return d.changed(k, d.withdraw(k, stream.Missed))
	}
	ev := d.withdraw(k, cmp.Or(item.Cause, stream.Removed))
	// A backend may send a Delete with only a name.
	if item.Err == nil && !reflect.ValueOf(&item.Object).Elem().IsZero() {
		ev.Final = item.Object
	}
	return d.changed(k, ev)
}

// changed emits the change of a key whose state is now known, and ends its skip in the same batch.
func (d *deduper[T]) changed(k key, ev stream.Event[T]) error {
	if _, skipped := d.skipped[k]; !skipped {
		return d.emit(ev)
	}
	if err := d.emit(inBatch(ev)); err != nil {
		return err
	}
	return d.emit(d.unskip(k))
}

// unchanged notes an item that has the state that the reader has. It ends the key's skip, if there is one.
func (d *deduper[T]) unchanged(k key) error {
	d.meters.Add(scope.Suppressed, 1)
	if _, skipped := d.skipped[k]; skipped {
		return d.emit(d.unskip(k))
	}
	return nil
}

// Each of the next five methods changes what the reader is known to have, and returns the event that says so.

func (d *deduper[T]) add(k key, e *entry[T]) stream.Event[T] {
	d.objects[k] = e
	return stream.Event[T]{Type: stream.Added, Key: k.public(), UID: e.uid, Object: e.object}
}

func (d *deduper[T]) modify(k key, e *entry[T], object T) stream.Event[T] {
	old := e.object
	e.object = object
	return stream.Event[T]{Type: stream.Modified, Key: k.public(), UID: e.uid, Object: object, Old: old}
}

func (d *deduper[T]) withdraw(k key, cause stream.Cause) stream.Event[T] {
	e := d.objects[k]
	delete(d.objects, k)
	return stream.Event[T]{Type: stream.Deleted, Cause: cause, Key: k.public(), UID: e.uid, Object: e.object, Final: e.object}
}

func (d *deduper[T]) skip(k key, uid string, err error) stream.Event[T] {
	d.skipped[k] = struct{}{}
	return stream.Event[T]{Type: stream.Skipped, Key: k.public(), UID: uid, Err: err}
}

func (d *deduper[T]) unskip(k key) stream.Event[T] {
	delete(d.skipped, k)
	return stream.Event[T]{Type: stream.Unskipped, Key: k.public()}
}

func inBatch[T any](ev stream.Event[T]) stream.Event[T] {
	ev.Continues = true
	return ev
}

func (k key) public() stream.Key { return stream.Key{Namespace: k.namespace, Name: k.name} }

func (k key) compare(other key) int { return k.public().Compare(other.public()) }
