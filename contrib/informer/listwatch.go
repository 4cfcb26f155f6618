package informer

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// errListAgain makes the reflector list again without logging a warning.
var errListAgain = apierrors.NewResourceExpired("the pipeline has stopped, and must be run again")

// A listerWatcher shows one run of a pipeline to the reflector. The list is the first
// synced view, and the watch has all that follows. Outages do not end that watch.
type listerWatcher struct{ *cache.ListWatch }

// IsWatchListSemanticsUnSupported tells client-go v0.35 and later to call List first.
func (listerWatcher) IsWatchListSemanticsUnSupported() bool { return true }

func (i *Informer) listerWatcher() cache.ListerWatcher {
	return listerWatcher{&cache.ListWatch{ListWithContextFunc: i.list, WatchFuncWithContext: i.watch}}
}

func (i *Informer) list(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	r, err := i.restart(ctx, opts)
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

// restart stops the last run, if there is one, and starts the next.
func (i *Informer) restart(ctx context.Context, opts metav1.ListOptions) (*run, error) {
	i.mu.Lock()
	last := i.current
	i.mu.Unlock()
	last.Stop()

	i.mu.Lock()
	defer i.mu.Unlock()
	if i.stopped {
		return nil, errors.New("informer: the informer has stopped")
	}
	each, err := i.open(opts, i.transform)
	if err != nil {
		return nil, err
	}
	onError := i.onError
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx)) // the run outlives the list
	i.current = &run{
		ctx: ctx, cancel: cancel, bookmark: i.bookmark, isRecreated: i.isRecreated,
		report: func(err error) { onError(ctx, i.reflector, err) },
		listed: make(chan *internalversion.List), events: make(chan watch.Event, eventBuffer), ended: make(chan struct{}),
	}
	go i.current.follow(each, &i.monitor)
	return i.current, nil
}

func (i *Informer) watch(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	if opts.SendInitialEvents != nil { // the reflector then falls back to a list
		return nil, fmt.Errorf("informer: a watch with initial events: %w", errors.ErrUnsupported)
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.current == nil || i.current.watched {
		return nil, errListAgain
	}
	i.current.watched = true
	return i.current, nil
}

// isRecreated reports whether an earlier run has stored another object under this one's name.
func (i *Informer) isRecreated(object runtime.Object) bool {
	stored, _, _ := i.GetStore().Get(object)
	old, oldErr := meta.Accessor(stored)
	current, err := meta.Accessor(object)
	return oldErr == nil && err == nil && old.GetUID() != current.GetUID()
}
