package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// burst lets a goroutine pass on several objects without waking the next one for each.
// It is small, because a program may have thousands of quiet streams.
const burst = 16

// errListAgain makes a reflector list again without logging a warning.
var errListAgain = apierrors.NewResourceExpired("the stream has to list again")

type item = source.Item[runtime.Object]

// A producer runs a stream, and tells a receiver what it says.
type producer func(ctx context.Context, to receiver) error

// A receiver gets lists and changes, and owns their objects. An item with an Err has no object.
// An error from the receiver ends the stream.
type receiver interface {
	// beginList starts a list, and voids any earlier one that has not ended. Changes may follow if the stream gives it up.
	beginList() error
	listed(*item) error
	endList(version string) error

	// changed gets a Put, a Delete or Progress.
	changed(*item) error

	// stale says why the stream has lost the server. It may be called from any goroutine.
	stale(error)
}

// A relay passes a feed to a receiver. It does without dedup, whose table would cost memory, and
// would read objects that the program may be editing.
type relay struct {
	to      receiver
	prepare func(*item) // makes an item's object ready to be stored
	status  *status

	listing  bool // a list has begun, and has not ended
	awaiting bool // a list has ended, and its watch is not open yet
}

// run relays the feed until it ends. Each item first goes to observe.
func (r *relay) run(ctx context.Context, feed source.Feed[runtime.Object], observe func(*item) error) error {
	ctx, cancel := context.WithCancel(ctx)
	items := make(chan item, burst)
	var feeding errgroup.Group
	feeding.Go(func() error {
		defer close(items)
		return feed(ctx, items)
	})
	err := r.passAll(items, observe)
	cancel()
	return cmp.Or(err, feeding.Wait())
}

func (r *relay) passAll(items <-chan item, observe func(*item) error) error {
	it := new(item) // one for all, since it escapes
	for *it = range items {
		if err := observe(it); err != nil {
			return err
		}
		if err := r.pass(it); err != nil {
			return err
		}
		*it = item{}
	}
	return nil
}

// observeHealth takes the health from the feed itself.
func (r *relay) observeHealth(it *item) error {
	switch it.Op {
	case source.Watching:
		r.status.synced()
	case source.Failure:
		r.status.failed(it.Err)
		r.to.stale(it.Err)
	}
	return nil
}

func (r *relay) pass(it *item) error {
	switch it.Op {
	case source.ListBegin:
		r.listing, r.awaiting = true, false
		return r.to.beginList()
	case source.ListEnd:
		r.listing, r.awaiting = false, true
		r.status.listEnded()
		return r.to.endList(it.Cursor)
	case source.Watching:
		r.listing, r.awaiting = false, false
		return nil
	case source.ListAbandoned:
		r.listing = false
		return r.to.beginList() // only to void the list, and to free its objects
	case source.Failure:
		return nil
	case source.Progress:
		if r.listing || it.Cursor == "" {
			return nil
		}
		return r.to.changed(it)
	}

	r.prepare(it)
	r.status.count(it, r.listing)
	if r.listing {
		return r.to.listed(it)
	}
	return r.to.changed(it)
}

// isRefusal is true if the role lacks the verb, or the resource has no such verb, as the metrics of pods have no watch.
func isRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err)
}

func keyOf(it *item) stream.Key { return stream.Key{Namespace: it.Namespace, Name: it.Name} }

func unreadable(it *item) error {
	return fmt.Errorf("read the object %q: %w", keyOf(it).String(), it.Err)
}

// eventOf takes an item that has no Err. Progress becomes a bookmark of the type of example.
func eventOf(it *item, example runtime.Object) watch.Event {
	switch {
	case it.Op == source.Progress:
		return bookmark(example, it.Cursor, nil)
	case it.Op == source.Delete:
		return watch.Event{Type: watch.Deleted, Object: it.Object}
	case it.Created:
		return watch.Event{Type: watch.Added, Object: it.Object}
	default:
		return watch.Event{Type: watch.Modified, Object: it.Object}
	}
}

func bookmark(example runtime.Object, version string, annotations map[string]string) watch.Event {
	object := example.DeepCopyObject()
	if metadata, err := meta.Accessor(object); err == nil {
		metadata.SetResourceVersion(version)
		metadata.SetAnnotations(annotations)
	}
	return watch.Event{Type: watch.Bookmark, Object: object}
}

func errorEvent(err error) watch.Event {
	failure, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		failure = apierrors.NewInternalError(err)
	}
	return watch.Event{Type: watch.Error, Object: failure.ErrStatus.DeepCopy()}
}

func send[E any](ctx context.Context, out chan<- E, value E) error {
	select {
	case out <- value: // this costs a third of the select below, and usually succeeds
		return nil
	default:
	}
	select {
	case out <- value:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
