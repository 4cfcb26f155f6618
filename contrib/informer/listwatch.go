package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/stream"
)

// errListAgain makes the reflector list again without logging a warning.
var errListAgain = apierrors.NewResourceExpired("the pipeline has stopped, and must be run again")

// A driver shows the runs of a pipeline to a reflector. Each list starts a run, and is its
// first synced view. The watch has all that follows. Outages do not end that watch.
type driver struct {
	open        func(metav1.ListOptions, func(error)) (runner, error)
	report      func(context.Context, error)
	isRecreated func(runtime.Object) bool
	bookmark    runtime.Object // an empty object of a type that the reflector accepts
	monitor     stream.Monitor

	mu      sync.Mutex
	ctx     context.Context // ends every run; if it is nil, the context of each list does
	current *run
}

type listerWatcher struct{ *cache.ListWatch }

// IsWatchListSemanticsUnSupported tells client-go v0.35 and later to call List first.
func (listerWatcher) IsWatchListSemanticsUnSupported() bool { return true }

func (d *driver) listerWatcher() cache.ListerWatcher {
	return listerWatcher{&cache.ListWatch{ListWithContextFunc: d.list, WatchFuncWithContext: d.watch}}
}

func (d *driver) list(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	d.stopRun()
	r, err := d.startRun(ctx, opts)
	if err != nil {
		return nil, err
	}
	select {
	case list := <-r.listed:
		return list, nil
	case <-r.ended:
		return nil, r.err
	case <-ctx.Done():
		r.Stop()
		return nil, context.Cause(ctx)
	}
}

// bind makes all runs end with ctx. It returns false if the driver has been bound before.
func (d *driver) bind(ctx context.Context) (first bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if first = d.ctx == nil; first {
		d.ctx = ctx
	}
	return first
}

// stopRun waits until the last run, if there is one, has stopped.
func (d *driver) stopRun() {
	d.mu.Lock()
	last := d.current
	d.mu.Unlock()
	last.Stop()
}

func (d *driver) startRun(ctx context.Context, opts metav1.ListOptions) (*run, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	parent := cmp.Or(d.ctx, ctx)
	if err := context.Cause(parent); err != nil {
		return nil, err
	}
	report := func(err error) { d.report(parent, err) }
	each, err := d.open(opts, report)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(parent)
	d.current = &run{
		ctx: ctx, cancel: cancel, bookmark: d.bookmark, isRecreated: d.isRecreated, report: report,
		listed: make(chan *internalversion.List), events: make(chan watch.Event, eventBuffer), ended: make(chan struct{}),
	}
	go d.current.follow(each, &d.monitor)
	return d.current, nil
}

func (d *driver) watch(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	if opts.SendInitialEvents != nil { // the reflector then falls back to a list
		return nil, fmt.Errorf("informer: a watch with initial events: %w", errors.ErrUnsupported)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.current == nil || d.current.watched {
		return nil, errListAgain
	}
	d.current.watched = true
	return d.current, nil
}
