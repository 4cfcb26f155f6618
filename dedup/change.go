package dedup

import (
	"cmp"

	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// put applies what a watch says of an object that exists.
func (d *deduper[T]) put(item *source.Item[T]) error {
	k := key{item.Namespace, item.Name}
	known := d.table[k]
	replaced := known != nil && known.uid != item.UID
	if replaced {
		if err := d.emit(inBatch(d.withdraw(k, stream.Replaced))); err != nil {
			return err
		}
		known = nil
	}

	var ev stream.Event[T]
	switch {
	case item.Err != nil:
		ev = d.skip(k, item.UID, item.Err)
	case known == nil:
		ev = d.add(k, &entry[T]{uid: item.UID, object: item.Object})
	case d.same(known.object, item.Object):
		d.meters.Add(scope.Suppressed, 1)
		return nil
	default:
		ev = d.modify(k, known, item.Object)
	}
	ev.Continues = replaced
	if err := d.emit(ev); err != nil || !replaced {
		return err
	}
	return d.emit(d.progress())
}

// delete applies what a watch says of an object that has gone.
func (d *deduper[T]) delete(item *source.Item[T]) error {
	k := key{item.Namespace, item.Name}
	switch known := d.table[k]; {
	case known == nil:
		d.meters.Add(scope.Suppressed, 1)
		return nil
	case item.UID != "" && item.UID != known.uid:
		// The known object was replaced unnoticed, and now its successor has been deleted.
		return d.emit(d.withdraw(k, stream.Missed))
	}
	ev := d.withdraw(k, cmp.Or(item.Cause, stream.Removed))
	if item.Err == nil {
		ev.Final = item.Object
	}
	return d.emit(ev)
}

// The next three change the table, and return the event that says so.

func (d *deduper[T]) add(k key, e *entry[T]) stream.Event[T] {
	d.table[k] = e
	return stream.Event[T]{Type: stream.Added, Key: k.public(), UID: e.uid, Object: e.object}
}

func (d *deduper[T]) modify(k key, e *entry[T], object T) stream.Event[T] {
	old := e.object
	e.object = object
	return stream.Event[T]{Type: stream.Modified, Key: k.public(), UID: e.uid, Object: object, Old: old}
}

func (d *deduper[T]) withdraw(k key, cause stream.Cause) stream.Event[T] {
	e := d.table[k]
	delete(d.table, k)
	return stream.Event[T]{Type: stream.Deleted, Cause: cause, Key: k.public(), UID: e.uid, Object: e.object, Final: e.object}
}

// endSkip follows put or delete, which returned err. It tells a stage that tracks skipped objects if this one no longer is.
func (d *deduper[T]) endSkip(item *source.Item[T], err error) error {
	k := key{item.Namespace, item.Name}
	if _, was := d.skipping[k]; err != nil || !was || item.Op == source.Put && item.Err != nil {
		return err
	}
	return d.emit(d.unskip(k))
}

func (d *deduper[T]) unskip(k key) stream.Event[T] {
	delete(d.skipping, k)
	ev := stream.Event[T]{Type: stream.Skipped, Key: k.public(), Err: scope.ErrSkipEnded}
	if known := d.table[k]; known != nil {
		ev.UID = known.uid
	}
	return ev
}

func (d *deduper[T]) skip(k key, uid string, err error) stream.Event[T] {
	if d.skipping != nil {
		d.skipping[k] = struct{}{}
	}
	return stream.Event[T]{Type: stream.Skipped, Key: k.public(), UID: uid, Err: err}
}

func inBatch[T any](ev stream.Event[T]) stream.Event[T] {
	ev.Continues = true
	return ev
}

func (k key) public() stream.Key { return stream.Key{Namespace: k.namespace, Name: k.name} }

func (k key) compare(other key) int { return k.public().Compare(other.public()) }
