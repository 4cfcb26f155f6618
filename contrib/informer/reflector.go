package informer

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
)

// NewReflector takes the place of cache.NewReflector and its ListWatch. The resource needs a
// Type, as in a [Source]. A mistake in the arguments is logged when the reflector runs.
//
// The store owns the objects that it is given: they share nothing, and kubestream keeps
// only their names. So each relist is a Replace of the whole store, as with a stock reflector.
func NewReflector(cfg *rest.Config, res kube.Resource, q kube.Query, store cache.ReflectorStore, resync time.Duration) *cache.Reflector {
	res.Type, q.Unshared = emptyLike(res.Type), true
	s := Source{Config: cfg, Resource: res, Query: q}
	d := &driver{bookmark: &metav1.PartialObjectMetadata{}, isRecreated: func(runtime.Object) bool { return false }}
	d.open = func(opts metav1.ListOptions, report func(error)) (runner, error) {
		backend, err := s.backend(opts, nil, report)
		if err != nil {
			return nil, err
		}
		return runnerOfFeed(backoff.Reconnect(source.ListWatch(backend, source.Options{}), backoff.Options{})), nil
	}
	reflector := cache.NewReflectorWithOptions(d.listerWatcher(), nil, store, cache.ReflectorOptions{
		Name: "kubestream", TypeDescription: res.String(), ResyncPeriod: resync,
	})
	d.report = func(ctx context.Context, err error) { cache.DefaultWatchErrorHandler(ctx, reflector, err) }
	return reflector
}

// runnerOfFeed does without dedup, whose table would keep every object a second time.
func runnerOfFeed(feed source.Feed[runtime.Object]) runner {
	return func(ctx context.Context, _ *stream.Monitor, visit func(event) error) error {
		group, ctx := errgroup.WithContext(ctx)
		items := make(chan item, eventBuffer)
		var feedErr error
		group.Go(func() error {
			defer close(items)
			feedErr = feed(ctx, items)
			return nil
		})
		group.Go(func() error {
			r := relay{visit: visit, exists: map[stream.Key]bool{}}
			for it := range items {
				if err := r.pass(it); err != nil {
					return err
				}
			}
			return feedErr
		})
		return group.Wait()
	}
}

// A relay turns one list, and the changes after it, into events.
type relay struct {
	visit  func(event) error
	exists map[stream.Key]bool
	synced bool
}

func (r *relay) pass(it item) error {
	ev := event{Key: stream.Key{Namespace: it.Namespace, Name: it.Name}, Object: it.Object, Cursor: it.Cursor, Err: it.Err}
	switch {
	case it.Op == source.ListBegin && r.synced:
		return errListAgain // only the store has the objects that a new list will lack
	case it.Op == source.ListBegin:
		return r.voidList()
	case it.Op == source.Watching:
		ev.Type, ev.Health.Synced, r.synced = stream.Synced, true, true
	case it.Op == source.Failure:
		ev.Type = stream.Stale
	case it.Op == source.Progress:
		ev.Type, ev.Health.Synced = stream.Progress, r.synced
	case it.Op != source.Put && it.Op != source.Delete:
		return nil
	case it.Err != nil && (!r.synced || it.Op == source.Delete): // the store would lose the object, or keep it for ever
		return fmt.Errorf("read the object %q: %w", ev.Key.String(), it.Err)
	case it.Err != nil:
		ev.Type = stream.Skipped
	case it.Op == source.Delete:
		ev.Type = stream.Deleted
		delete(r.exists, ev.Key)
	case r.exists[ev.Key]:
		ev.Type = stream.Modified
	default:
		ev.Type, r.exists[ev.Key] = stream.Added, true
	}
	return r.visit(ev)
}

// voidList takes back what an unfinished list has brought.
func (r *relay) voidList() error {
	for key := range r.exists {
		if err := r.visit(event{Type: stream.Deleted, Key: key}); err != nil {
			return err
		}
	}
	clear(r.exists)
	return nil
}
