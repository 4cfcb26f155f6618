package dedup

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// A pendingList is held back until it is whole and its watch is open. It keeps only what
// differs from the known objects, so a relist needs little more memory than the view.
type pendingList[T any] struct {
	differing map[key]*entry[T]
	skipped   map[key]skippedObject
	causes    map[key]stream.Cause // of the deletes that the list itself had
	complete  bool                 // ListEnd has come
	cause     stream.Cause         // for Synced
	cursor    string
}

type skippedObject struct {
	uid     string
	err     error
	twoUIDs bool // the list has had the name twice, as opposed to an object that cannot be decoded
}

func (d *deduper[T]) beginList() {
	d.lists++
	d.list = &pendingList[T]{differing: map[key]*entry[T]{}, skipped: map[key]skippedObject{}, causes: map[key]stream.Cause{}}
}

// restore applies a list that a checkpoint has played. The changes since its cursor
// follow, and the stream is not synced before it has them, so Progress closes the batch.
func (d *deduper[T]) restore() error {
	l := d.list
	if l == nil || !l.complete {
		return nil
	}
	d.list, d.cursor = nil, l.cursor
	if err := d.emitDifference(l); err != nil {
		return err
	}
	return d.emit(stream.Event[T]{Type: stream.Progress})
}

func (d *deduper[T]) addToList(item *source.Item[T]) {
	k := key{item.Namespace, item.Name}
	// If a list has a key twice, the later item counts. With two UIDs, an object is lost, and the reader must hear of it.
	earlier, twice := d.listedUID(k)
	duplicate := d.list.skipped[k]
	if twice && earlier != item.UID {
		duplicate = skippedObject{item.UID, fmt.Errorf("the list has this name twice, with the UIDs %q and %q: only the second object is kept", earlier, item.UID), true}
	}
	delete(d.list.differing, k)
	delete(d.list.skipped, k)
	if duplicate.twoUIDs {
		d.list.skipped[k] = duplicate
	}

	known := d.objects[k]
	survives := known != nil && known.uid == item.UID
	if survives {
		known.lastList = d.lists
	} else if known != nil {
		known.lastList = 0
	}
	switch {
	case item.Err != nil:
		d.list.skipped[k] = skippedObject{uid: item.UID, err: item.Err}
	case survives && d.same(known.object, item.Object):
		d.meters.Add(scope.Suppressed, 1)
	default:
		d.list.differing[k] = &entry[T]{uid: item.UID, object: item.Object}
	}
}

// listedUID returns the UID with which the list has had k so far, if it has.
func (d *deduper[T]) listedUID(k key) (uid string, listed bool) {
	if e := d.list.differing[k]; e != nil {
		return e.uid, true
	}
	if skipped, ok := d.list.skipped[k]; ok {
		return skipped.uid, true
	}
	if known := d.objects[k]; known != nil && known.lastList == d.lists {
		return known.uid, true
	}
	return "", false
}

// removeFromList takes an object out of the list. A recording sends such a Delete to give the cause of a deletion.
func (d *deduper[T]) removeFromList(item *source.Item[T]) {
	k := key{item.Namespace, item.Name}
	delete(d.list.differing, k)
	delete(d.list.skipped, k)
	if known := d.objects[k]; known != nil {
		known.lastList = 0
		d.list.causes[k] = cmp.Or(item.Cause, stream.Removed)
	}
}

// amend brings a complete list up to date. That is needed if its watch failed to open: the next
// attempt resumes from the list's cursor, and replays what has happened since.
func (d *deduper[T]) amend(item *source.Item[T]) {
	d.list.cursor = cmp.Or(item.Cursor, d.list.cursor)
	if item.Op == source.Progress {
		return
	}
	k := key{item.Namespace, item.Name}
	if uid, listed := d.listedUID(k); item.Op == source.Put && item.Err != nil && listed && uid == item.UID {
		d.list.skipped[k] = skippedObject{uid: uid, err: item.Err} // it keeps its last good state
		return
	}
	d.removeFromList(item)
	delete(d.list.causes, k) // a delete is no longer at the list's cursor
	if item.Op == source.Put {
		d.addToList(item)
	}
}

func (d *deduper[T]) endList(item *source.Item[T]) {
	if d.list != nil {
		d.list.complete = true
		d.list.cursor, d.list.cause = item.Cursor, cmp.Or(item.Cause, stream.Listed)
		d.reset = d.reset || item.Cause == stream.Reset
	}
}

// watching applies a complete list, if there is one, and sends Synced. A watch
// that resumes while the reader still has a healthy view causes no event.
func (d *deduper[T]) watching(item *source.Item[T]) error {
	l := d.list
	d.list = nil
	cause := stream.Resumed
	switch {
	case l != nil && l.complete:
		d.cursor, cause = l.cursor, l.cause
		if err := d.emitDifference(l); err != nil {
			return err
		}
	case d.health.OK():
		return nil
	default:
		d.advance(item.Cursor)
	}
	if d.reset {
		cause = stream.Reset
	}
	d.health, d.reset = stream.Health{Synced: true}, false
	return d.emit(stream.Event[T]{Type: stream.Synced, Cause: cause})
}

func (d *deduper[T]) emitDifference(l *pendingList[T]) error {
	var gone, modified, added []key
	for k, e := range d.objects {
		if e.lastList != d.lists {
			gone = append(gone, k)
		}
	}
	for k := range l.differing {
		if known := d.objects[k]; known != nil && known.lastList == d.lists {
			modified = append(modified, k)
		} else {
			added = append(added, k)
		}
	}
	skips := slices.Collect(maps.Keys(l.skipped))
	for k := range d.skipped {
		if _, still := l.skipped[k]; !still {
			skips = append(skips, k)
		}
	}
	if len(d.objects) == 0 {
		d.objects = make(map[key]*entry[T], len(added))
	}

	steps := []struct {
		keys  []key
		apply func(key) stream.Event[T]
	}{
		{gone, func(k key) stream.Event[T] { return d.withdraw(k, l.whyGone(k)) }},
		{modified, func(k key) stream.Event[T] { return d.modify(k, d.objects[k], l.differing[k].object) }},
		{added, func(k key) stream.Event[T] { return d.add(k, l.differing[k]) }},
		{skips, func(k key) stream.Event[T] {
			if skipped, ok := l.skipped[k]; ok {
				return d.skip(k, skipped.uid, skipped.err)
			}
			return d.unskip(k)
		}},
	}
	for _, step := range steps {
		slices.SortFunc(step.keys, key.compare)
		for _, k := range step.keys {
			if err := d.emit(inBatch(step.apply(k))); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *pendingList[T]) whyGone(k key) stream.Cause {
	if _, skipped := l.skipped[k]; skipped || l.differing[k] != nil {
		return stream.Replaced
	}
	return cmp.Or(l.causes[k], stream.Missed)
}
