package derive

import (
	"cmp"
	"container/list"
	"fmt"
	"maps"
	"slices"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// An OnDemandInput watches only the objects that your functions read, each with a pipeline
// of its own. Use it for a resource that you may not list, or that is too large to hold,
// such as Secrets. It holds no state, so it may be used in any number of joins.
type OnDemandInput[T any] struct {
	open   func(stream.Key) stream.Pipeline[T]
	number uint64
}

// OnDemand makes an input that calls open when a key is first read. The pipeline should
// select only that object. It runs until no result reads the key any more. If it fails,
// it is run again after a delay, which grows to a minute. A mistake in the program, such as
// a Go type that does not match the resource, ends the join.
//
// A key without a name is never opened, because its query would select every object.
func OnDemand[T any](open func(key stream.Key) stream.Pipeline[T]) *OnDemandInput[T] {
	pipe.NotNil("derive.OnDemand", open == nil)
	return &OnDemandInput[T]{open: open, number: lastNumber.Add(1)}
}

// Get is like [Input.Get], but also returns the error of a pipeline that has failed or gone
// Stale before its first list, such as a 403. Your function is called again when it recovers.
// After the first list, a failure keeps the last state and makes the join Stale.
//
// For a key without a name, the error is [ErrNotFound].
func (in *OnDemandInput[T]) Get(c *Context, key stream.Key) (T, error) {
	var none T
	if !c.mayRead(in.number) {
		return none, errNotListed
	}
	if key.Name == "" {
		return none, ErrNotFound
	}
	w := c.inputs.read(in).(*watches[T]).watch(key)
	if w.listed || w.failed {
		c.read(&w.topic)
	} else {
		c.holdFor(&w.topic)
	}
	return w.object, w.err
}

// watches is the state of an OnDemandInput in one run.
type watches[T any] struct {
	run   *run
	input *OnDemandInput[T]
	byKey map[stream.Key]*watch[T]
	stale list.List // the errors of the watches that are stale, the oldest first
}

// A watch follows one key, for as long as some call has read it.
type watch[T any] struct {
	topic
	all      *watches[T]
	key      stream.Key
	follower *follower

	// What Get returns.
	object T
	err    error

	listed bool          // some run of the pipeline has synced
	failed bool          // a failure came before that
	stale  *list.Element // in all.stale, or nil

	// The present run of the pipeline.
	synced  bool
	matches map[stream.Key]T // several only if the pipeline is a merge, or spans namespaces
	skipped error
	changed bool // Get does not return this state yet
}

func (in *OnDemandInput[T]) start(r *run) running {
	return &watches[T]{run: r, input: in, byKey: map[stream.Key]*watch[T]{}}
}

func (*watches[T]) settle() {}

func (ws *watches[T]) health() stream.Health {
	health := stream.Health{Synced: true}
	if oldest := ws.stale.Front(); oldest != nil {
		health.Err = oldest.Value.(error)
	}
	return health
}

func (ws *watches[T]) watch(key stream.Key) *watch[T] {
	w := ws.byKey[key]
	if w == nil {
		p := ws.input.open(key)
		if p == nil {
			panic("derive: the function of OnDemand has returned nil")
		}
		w = &watch[T]{all: ws, key: key, err: errNotListed, matches: map[stream.Key]T{}, follower: ws.run.newFollower(inputID{ws.input, key})}
		w.owner = w
		ws.byKey[key] = w
		follow(w.follower, p, w.apply, w.ended)
	}
	return w
}

func (w *watch[T]) release() {
	if w.unread() {
		w.follower.close()
		w.all.run.unsettled = w.all.run.unsettled || w.stale != nil
		w.setStale(nil)
		delete(w.all.byKey, w.key)
	}
}

// concerns reports whether an event with this key is about the watched object.
// It ignores the origin, which open may have used to choose a cluster. It accepts an object of
// a resource that has no namespaces. For a key without a namespace it accepts any, to report that mistake.
func (w *watch[T]) concerns(key stream.Key) bool {
	return key.Name == w.key.Name && (key.Namespace == w.key.Namespace || key.Namespace == "" || w.key.Namespace == "")
}

func (w *watch[T]) apply(batch []stream.Event[T]) {
	last := &batch[len(batch)-1]
	for i := range batch {
		if ev := &batch[i]; w.concerns(ev.Key) {
			w.fold(ev)
		}
	}
	if last.Type.IsMarker() {
		w.changed = w.changed || last.Health.Synced && !w.synced
		w.synced = w.synced || last.Health.Synced
		w.listed = w.listed || w.synced
		if last.Health.Err != nil {
			w.fail(last.Health.Err)
		} else if w.synced {
			w.setStale(nil)
		}
	}
	if w.synced && w.changed {
		w.publish()
	}
}

func (w *watch[T]) fold(ev *stream.Event[T]) {
	switch ev.Type {
	case stream.Added, stream.Modified:
		w.matches[ev.Key] = ev.Object
	case stream.Deleted:
		delete(w.matches, ev.Key)
	case stream.Skipped, stream.Unskipped:
		w.skipped = ev.Err
	}
	w.changed = true
}

// publish makes Get return what the present run has.
func (w *watch[T]) publish() {
	var none T
	w.changed = false
	w.object, w.err = none, cmp.Or(w.skipped, ErrNotFound)
	for _, key := range slices.SortedFunc(maps.Keys(w.matches), stream.Key.Compare) {
		if key.Namespace == "" || key.Namespace == w.key.Namespace {
			w.object, w.err = w.matches[key], nil
			break
		}
		w.err = errNeedsNamespace
	}
	w.wake()
}

func (w *watch[T]) fail(err error) {
	switch {
	case w.listed:
		w.setStale(err)
	case !w.failed || !sameReason(w.err, err):
		w.failed, w.err = true, err
		w.wake()
	}
}

func (w *watch[T]) setStale(err error) {
	switch {
	case err != nil && w.stale != nil:
		w.stale.Value = err
	case err != nil:
		w.stale = w.all.stale.PushBack(err)
	case w.stale != nil:
		w.all.stale.Remove(w.stale)
		w.stale = nil
	}
}

func (w *watch[T]) ended(err error) (again bool) {
	if err == nil && w.synced {
		return false
	}
	// Keys often come from objects, and one with a malformed reference must not end the join for all.
	if pipe.IsMistake(err) && fitsInPath(w.key.Namespace) && fitsInPath(w.key.Name) {
		w.all.run.stop(fmt.Errorf("derive: the on-demand pipeline for %q: %w", w.key.String(), err))
		return false
	}
	w.fail(cmp.Or(err, errEndedEarly))
	w.synced, w.skipped = false, nil
	clear(w.matches)
	return true
}
