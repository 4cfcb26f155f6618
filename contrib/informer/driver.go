package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/stream"
)

// A driver shows a stream to the reflector of an [Informer].
//
//		producer ──items──▶ run ──listing──▶ driver.list, driver.watch ──▶ reflector ──▶ store
//
//	 1. The reflector's first List starts a run of the stream, and waits for its first listing.
//	 2. The reflector's Watch gets the changes after that listing. Outages do not end this watch.
//	 3. When the stream has listed again, the run ends the watch as expired. The reflector
//	    then calls List, gets the new listing, and replaces its store in one step.
//	 4. If the stream fails, the watch ends in the same way, and the next List starts a new run.
//
// Nothing here keeps or reads an object after the reflector has got it.
type driver struct {
	open           func(metav1.ListOptions) producer
	report         func(context.Context, error)
	stored         func(stream.Key) runtime.Object
	bookmark       runtime.Object                      // an empty object of a type that the reflector accepts
	carry          func(runtime.Object) runtime.Object // gives an object a type that the reflector accepts
	skipUnreadable bool
	listed         atomic.Bool // the reflector has had a list

	mu         sync.Mutex      // guards the fields below
	ctx        context.Context // ends every run; if it is nil, the context of the run's first List does
	current    *run
	unwatched  *listing             // the last listing, until the reflector's Watch takes it
	unreadable map[stream.Key]error // the objects that exist and have been unreadable; the store may have got some since
}

type listerWatcher struct {
	*cache.ListWatch
	listsFirst
}

type listsFirst struct{}

// IsWatchListSemanticsUnSupported tells client-go v0.35 and later to call List first.
func (listsFirst) IsWatchListSemanticsUnSupported() bool { return true }

func (d *driver) listerWatcher() cache.ListerWatcher {
	list := func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		objects, version, err := d.list(ctx, opts)
		if err != nil {
			return nil, err
		}
		return &internalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: version}, Items: objects}, nil
	}
	return listerWatcher{ListWatch: &cache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: d.watch}}
}

func (d *driver) list(ctx context.Context, opts metav1.ListOptions) (objects []runtime.Object, version string, err error) {
	r := d.runFor(ctx, opts)
	select {
	case list := <-r.lists:
		return d.accept(list), list.version, nil
	case <-r.ended:
		return nil, "", r.err
	case <-ctx.Done():
		r.stop()
		return nil, "", context.Cause(ctx)
	}
}

// runFor returns the run that has a list waiting, or else a new run.
func (d *driver) runFor(ctx context.Context, opts metav1.ListOptions) *run {
	d.mu.Lock()
	last, parent := d.current, cmp.Or(d.ctx, ctx)
	d.mu.Unlock()
	if last != nil && last.relisted.Swap(false) {
		return last
	}
	last.stop()
	produce := d.open(opts)

	d.mu.Lock()
	defer d.mu.Unlock()
	d.current = startRun(parent, d, produce)
	return d.current
}

// accept returns the objects of a list. For one that is unreadable, the store keeps what it has.
func (d *driver) accept(list *listing) []runtime.Object {
	objects := list.objects
	list.objects = nil
	for _, key := range list.unreadable {
		if kept := d.stored(key); kept != nil {
			objects = append(objects, d.carry(kept))
		}
	}
	d.listed.Store(true)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unwatched = list
	return objects
}

func (d *driver) watch(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	if opts.SendInitialEvents != nil { // the reflector then falls back to a list
		return nil, fmt.Errorf("informer: a watch with initial events: %w", errors.ErrUnsupported)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	list := d.unwatched
	if list == nil {
		return nil, errListAgain
	}
	d.unwatched = nil
	return list, nil
}

// bind makes all runs end with ctx. It returns false if the driver has been bound before.
func (d *driver) bind(ctx context.Context) (first bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx != nil {
		return false
	}
	d.ctx = ctx
	return true
}

// stopRun waits until the last run, if there is one, has stopped.
func (d *driver) stopRun() {
	d.mu.Lock()
	last := d.current
	d.mu.Unlock()
	last.stop()
}

// noteUnreadable records that an object exists, and cannot be read.
func (d *driver) noteUnreadable(key stream.Key, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.unreadable == nil {
		d.unreadable = map[stream.Key]error{}
	}
	d.unreadable[key] = err
}

func (d *driver) wasUnreadable(key stream.Key) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.unreadable[key] != nil
}

// forget is for an object that has been deleted.
func (d *driver) forget(key stream.Key) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.unreadable, key)
}

// forgetAllBut is for the end of a list, which shows that all other objects have been deleted.
func (d *driver) forgetAllBut(exists map[stream.Key]bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.unreadable, func(key stream.Key, _ error) bool { return !exists[key] })
}

// missing asks the store, because an object that has been repaired is missing until it has passed the informer's queue.
func (d *driver) missing() map[stream.Key]error {
	d.mu.Lock()
	if len(d.unreadable) == 0 {
		d.mu.Unlock()
		return nil
	}
	missing := maps.Clone(d.unreadable)
	d.mu.Unlock()
	maps.DeleteFunc(missing, func(key stream.Key, _ error) bool { return d.stored(key) != nil })
	return missing
}
