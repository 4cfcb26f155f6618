package replay

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// A step is the next items of the feed. If the recording ends after them, end is
// source.ErrDone or a Fatal error.
type step[T any] struct {
	items []source.Item[T]
	end   error
}

type key struct{ namespace, name string }

func keyOf[T any](item *source.Item[T]) key { return key{item.Namespace, item.Name} }

// A player turns entries into the items of a feed. A recorded batch holds only what changed,
// but a feed's list must hold every object, so the player keeps the view.
type player[T any] struct {
	parser parser
	view   map[key]source.Item[T]
	batch  []source.Item[T] // not closed yet
	out    []source.Item[T]

	lists      listScope
	emptyLists []source.Item[T] // the ends of empty Lists whose namespace is still unknown

	started bool // something has been played
	listed  bool // a list has been played
	failed  bool // the last entry was the ERROR of a raw watch, which has no marker for recovery
}

func newPlayer[T any](r io.Reader, opts Options) *player[T] {
	kinds := chooser{wanted: cmp.Or(parseKind(opts.Kind), kindOfType[T]()), others: map[kind]bool{}, companions: map[kind]bool{}}
	return &player[T]{parser: parser{in: r, kinds: kinds, clock: opts.Clock}, view: map[key]source.Item[T]{}}
}

// next reads until there is something to say.
func (p *player[T]) next() step[T] {
	var err error
	for p.out = nil; len(p.out) == 0 && err == nil; {
		var entries []entry
		entries, err = p.parser.next()
		for i := range entries {
			p.play(&entries[i])
		}
	}
	switch {
	case err == nil:
		return step[T]{items: p.out}
	case !errors.Is(err, io.EOF):
		err = fatal(err)
	case p.parser.kinds.missing() != nil:
		err = fatal(p.parser.kinds.missing())
	case len(p.batch) > 0:
		err = fatal(fmt.Errorf("line %d: the recording is cut off inside a batch or a paged list", p.parser.line))
	default:
		err = source.ErrDone
	}
	if len(p.batch) == 0 {
		p.playEmptyLists(everyNamespace)
	}
	p.playSingly()
	return step[T]{items: p.out, end: err}
}

func (p *player[T]) play(e *entry) {
	item := decodeItem[T](&e.Item)
	if !e.wholeList && !e.continues {
		p.playEmptyLists(everyNamespace)
	}
	switch {
	case e.wholeList:
		p.playWholeList(item, e.hadItems)
		return
	case e.Op == source.ListEnd && e.partial:
		// A backend has no origins, so it is synced only when all of them are.
		if p.started {
			p.playSingly()
		}
		return
	case e.Op == source.ListEnd && e.Cause == stream.Resumed && p.listed && len(p.batch) == 0:
		// Nothing was listed here. A list would end the skips, as if those objects had been read again.
		p.emit(source.Item[T]{Op: source.Watching, Cursor: e.Cursor})
		p.failed = false
		return
	case e.Op == source.ListEnd:
		p.playList(item, noNamespace)
		return
	case e.continues:
		p.batch = append(p.batch, item)
		return
	case e.foreign && p.failed && e.Op != source.Failure:
		p.emit(source.Item[T]{Op: source.Watching})
	case !p.started && len(p.batch) == 0 && e.Op != source.Failure:
		// A raw watch starts without a list. An empty one is played, or the stream would never sync.
		p.playList(source.Item[T]{Op: source.ListEnd}, everyNamespace)
	}
	p.failed = e.foreign && e.Op == source.Failure
	p.batch = append(p.batch, item)
	p.playSingly()
}

func (p *player[T]) playSingly() {
	for i, item := range p.batch {
		if item.Cause == stream.Replaced && i+1 < len(p.batch) {
			if next := &p.batch[i+1]; next.Op == source.Put && keyOf(next) == keyOf(&item) && next.UID != item.UID {
				continue // dedup makes the same batch from the new UID
			}
		}
		p.apply(item)
		p.emit(item)
	}
	p.batch = nil
}

// playList ends the batch with a sync. In the namespaces that it replaces, the objects
// that the batch lacks are deleted.
func (p *player[T]) playList(end source.Item[T], replaces func(namespace string) bool) {
	listed := map[key]bool{}
	for _, item := range p.batch {
		p.apply(item)
		listed[keyOf(&item)] = item.Op == source.Put
	}
	p.emit(source.Item[T]{Op: source.ListBegin})
	for k, item := range p.view {
		if !listed[k] && replaces(k.namespace) {
			delete(p.view, k)
		} else {
			p.emit(item)
		}
	}
	for _, item := range p.batch {
		// The view has neither the skipped objects nor the causes of deletes.
		if item.Op == source.Put && item.Err != nil || item.Op == source.Delete && !listed[keyOf(&item)] {
			p.emit(item)
		}
	}
	p.emit(end, source.Item[T]{Op: source.Watching})
	p.batch, p.listed, p.failed = nil, true, false
}

// apply keeps the view as dedup does.
func (p *player[T]) apply(item source.Item[T]) {
	k := keyOf(&item)
	switch {
	case item.Op == source.Put && item.Err == nil:
		p.view[k] = item
	case item.Op == source.Delete, item.Op == source.Put && item.UID != p.view[k].UID:
		delete(p.view, k)
	}
}

func (p *player[T]) emit(items ...source.Item[T]) {
	p.out, p.started = append(p.out, items...), true
}

func decodeItem[T any](from *source.Item[[]byte]) source.Item[T] {
	item := source.Item[T]{
		Op: from.Op, Cause: from.Cause, Namespace: from.Namespace, Name: from.Name,
		UID: from.UID, Cursor: from.Cursor, Err: from.Err,
	}
	if from.Object == nil {
		return item
	}
	var object T
	target := any(&object)
	if u, ok := target.(**unstructured.Unstructured); ok {
		*u = &unstructured.Unstructured{}
		target = &(*u).Object // its own method refuses an object with no kind, and quotes it in the error
	}
	item.Err = utiljson.Unmarshal(from.Object, target)
	if item.Err == nil {
		item.Object = object
	}
	return item
}
