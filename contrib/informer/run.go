package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// A run is one run of an informer's stream. It is the [receiver] that gathers lists, and hands them to the [driver].
type run struct {
	driver *driver
	ctx    context.Context
	cancel context.CancelFunc

	lists    chan *listing
	relisted atomic.Bool // the run has ended the watch, and has a list waiting
	ended    chan struct{}
	err      error // set before ended is closed

	// The rest belongs to the run's goroutine.
	gathering *listing
	watched   *listing            // the last one that was handed over
	troubled  map[stream.Key]bool // the objects of the gathered list that are or were unreadable
}

// A listing is one whole list. It is also the watch of the changes after that list.
type listing struct {
	objects    []runtime.Object
	unreadable []stream.Key
	version    string

	events  chan watch.Event
	stopped chan struct{}
	stop    func()
}

func (l *listing) ResultChan() <-chan watch.Event { return l.events }
func (l *listing) Stop()                          { l.stop() }

func startRun(parent context.Context, d *driver, produce producer) *run {
	r := &run{driver: d, lists: make(chan *listing), ended: make(chan struct{})}
	r.ctx, r.cancel = context.WithCancel(parent)
	go func() {
		defer close(r.ended)
		defer r.cancel()
		r.finish(produce(r.ctx, r))
	}()
	return r
}

// stop waits until the stream has stopped. It does nothing if r is nil.
func (r *run) stop() {
	if r != nil {
		r.cancel()
		<-r.ended
	}
}

func (r *run) finish(err error) {
	r.err = cmp.Or(err, errors.New("informer: the pipeline ended before it had synced"))
	switch {
	case r.watched == nil || r.ctx.Err() != nil: // a List that is waiting returns the error
	case err == nil: // a finite pipeline, such as a recording: its last view stays
		<-r.ctx.Done()
	default:
		if !errors.Is(err, errListAgain) {
			r.stale(err)
		}
		r.endWatch()
	}
}

func (r *run) stale(err error) { r.driver.report(r.ctx, err) }

func (r *run) beginList() error {
	r.gathering, r.troubled = &listing{}, map[stream.Key]bool{}
	return nil
}

func (r *run) listed(it *item) error {
	key := keyOf(it)
	if it.Err == nil {
		r.gathering.objects = append(r.gathering.objects, r.driver.carry(it.Object))
		if r.driver.wasUnreadable(key) {
			r.troubled[key] = true
		}
		return nil
	}
	if !r.driver.skipUnreadable && !r.driver.listed.Load() {
		return unreadable(it) // a lister would say that the object does not exist
	}
	r.gathering.unreadable = append(r.gathering.unreadable, key)
	r.troubled[key] = true
	r.skip(it)
	return nil
}

func (r *run) skip(it *item) {
	r.driver.noteUnreadable(keyOf(it), it.Err)
	r.stale(fmt.Errorf("skipped the object %q: %w", keyOf(it).String(), it.Err))
}

func (r *run) endList(version string) error {
	list := r.gathering
	list.version, list.events, list.stopped = version, make(chan watch.Event, burst), make(chan struct{})
	list.stop = sync.OnceFunc(func() {
		close(list.stopped)
		if !r.relisted.Load() {
			r.stop()
		}
	})
	r.driver.forgetAllBut(r.troubled)
	r.gathering, r.troubled = nil, nil

	if r.watched != nil {
		r.relisted.Store(true)
		r.endWatch()
	}
	select {
	case r.lists <- list:
		r.watched = list
		return nil
	case <-r.ctx.Done():
		return context.Cause(r.ctx)
	}
}

// endWatch makes the reflector list again.
func (r *run) endWatch() {
	select {
	case r.watched.events <- errorEvent(errListAgain):
	case <-r.watched.stopped:
	case <-r.ctx.Done():
	}
}

func (r *run) changed(it *item) error {
	if it.Op == source.Delete {
		r.driver.forget(keyOf(it))
	}
	switch {
	case it.Err == nil:
		if it.Op != source.Progress {
			it.Object = r.driver.carry(it.Object)
		}
		return send(r.ctx, r.watched.events, eventOf(it, r.driver.bookmark))
	case it.Op == source.Delete:
		r.stale(unreadable(it))
		return errListAgain // handlers need the object, and only the store has it
	default:
		r.skip(it)
		return nil
	}
}
