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

// A list is held back until it is whole and its watch is open. It keeps only what
// differs from the table, so a relist needs little more memory than the view.
type list[T any] struct {
	differing map[key]*entry[T]
	broken    map[key]brokenObject
	causes    map[key]stream.Cause // of the deletes that the list itself had
	complete  bool
	cause     stream.Cause
	cursor    string
}

type brokenObject struct {
	uid     string
	err     error
	isClash bool
}

func (d *deduper[T]) beginList() {
	d.lists++
	d.list = &list[T]{differing: map[key]*entry[T]{}, broken: map[key]brokenObject{}, causes: map[key]stream.Cause{}}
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
	return d.emit(d.progress())
}

func (d *deduper[T]) listed(item *source.Item[T]) {
	k := key{item.Namespace, item.Name}
	// If a list has a key twice, the later item counts. With two UIDs, an object is lost, and the reader must hear of it.
	earlier, twice := d.listedUID(k)
	clash := d.list.broken[k]
	if twice && earlier != item.UID {
		clash = brokenObject{item.UID, fmt.Errorf("the list has this name twice, with the UIDs %q and %q: only the second object is kept", earlier, item.UID), true}
	}
	delete(d.list.differing, k)
	delete(d.list.broken, k)
	if clash.isClash {
		d.list.broken[k] = clash
	}

	known := d.table[k]
	survives := known != nil && known.uid == item.UID
	if survives {
		known.seen = d.lists
	} else if known != nil {
		known.seen = 0
	}
	switch {
	case item.Err != nil:
		d.list.broken[k] = brokenObject{uid: item.UID, err: item.Err}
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
	if broken, ok := d.list.broken[k]; ok {
		return broken.uid, true
	}
	if known := d.table[k]; known != nil && known.seen == d.lists {
		return known.uid, true
	}
	return "", false
}

// unlisted takes an object out of the list. A recording sends such a Delete to give the cause of a deletion.
func (d *deduper[T]) unlisted(item *source.Item[T]) {
	k := key{item.Namespace, item.Name}
	delete(d.list.differing, k)
	delete(d.list.broken, k)
	if known := d.table[k]; known != nil {
		known.seen, d.list.causes[k] = 0, cmp.Or(item.Cause, stream.Removed)
	}
}

// amend brings a whole list up to date, if its watch could be opened only by a later attempt, which replays what has happened since.
func (d *deduper[T]) amend(item *source.Item[T]) {
	d.list.cursor = cmp.Or(item.Cursor, d.list.cursor)
	if item.Op == source.Progress {
		return
	}
	k := key{item.Namespace, item.Name}
	if uid, listed := d.listedUID(k); item.Op == source.Put && item.Err != nil && listed && uid == item.UID {
		d.list.broken[k] = brokenObject{uid: uid, err: item.Err} // it keeps its last good state
		return
	}
	d.unlisted(item)
	delete(d.list.causes, k) // a delete is no longer at the list's cursor
	if item.Op == source.Put {
		d.listed(item)
	}
}

func (d *deduper[T]) endList(item *source.Item[T]) {
	if d.list != nil {
		d.list.complete, d.list.cursor, d.list.cause = true, item.Cursor, cmp.Or(item.Cause, stream.Listed)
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

func (d *deduper[T]) emitDifference(l *list[T]) error {
	var gone, modified, added []key
	for k, e := range d.table {
		if e.seen != d.lists {
			gone = append(gone, k)
		}
	}
	for k := range l.differing {
		if known := d.table[k]; known != nil && known.seen == d.lists {
			modified = append(modified, k)
		} else {
			added = append(added, k)
		}
	}
	skips := slices.Collect(maps.Keys(l.broken))
	for k := range d.skipping {
		if _, still := l.broken[k]; !still {
			skips = append(skips, k)
		}
	}
	if len(d.table) == 0 {
		d.table = make(map[key]*entry[T], len(added))
	}

	steps := []struct {
		keys  []key
		apply func(key) stream.Event[T]
	}{
		{gone, func(k key) stream.Event[T] { return d.withdraw(k, l.whyGone(k)) }},
		{modified, func(k key) stream.Event[T] { return d.modify(k, d.table[k], l.differing[k].object) }},
		{added, func(k key) stream.Event[T] { return d.add(k, l.differing[k]) }},
		{skips, func(k key) stream.Event[T] {
			if broken, ok := l.broken[k]; ok {
				return d.skip(k, broken.uid, broken.err)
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

func (l *list[T]) whyGone(k key) stream.Cause {
	if _, broken := l.broken[k]; broken || l.differing[k] != nil {
		return stream.Replaced
	}
	return cmp.Or(l.causes[k], stream.Missed)
}
