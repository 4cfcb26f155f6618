package stream

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
)

// A Broadcast shares one run of a pipeline among subscribers that come and go.
// The zero Broadcast is ready to use, and is safe for concurrent use.
type Broadcast[T any] struct {
	// Run's goroutine takes mu for each burst of batches. It appends the burst to every subscriber's queue,
	// and applies it to the view. Each subscriber has a goroutine, which takes mu to join, and then
	// to swap its queue for an empty one. Nobody sends to a reader while holding mu.

	meter    scope.Meter
	relister scope.Relister

	// joining admits one newcomer at a time, so that a crowd of them cannot keep the run waiting for mu.
	joining sync.Mutex

	mu          sync.Mutex // guards the rest, and the queues of the subscribers
	view        View[T]
	markers     netMarkers[T] // for a newcomer
	sorted      *[]*entry[T]  // the view's entries, shared by the newcomers since its last change
	subscribers []*subscriber[T]
	used        bool
	ended       bool
	err         error
}

// Run runs p for the subscribers until it ends or ctx does, and returns the reason.
// Subscribers then get what is still waiting for them, and end with the same
// reason. A Broadcast runs only once.
func (b *Broadcast[T]) Run(ctx context.Context, p Pipeline[T]) error {
	pipe.NotNil("Broadcast.Run", p == nil)
	b.mu.Lock()
	again := b.used
	b.used = true
	b.mu.Unlock()
	if again {
		return pipe.Mistake("stream: this Broadcast has been run already")
	}

	ctx = scope.Relisting(scope.Metered(scope.Cut(ctx), &b.meter), &b.relister)
	err := pipe.Queue(ctx, p, func(events *pipe.Inbox[Event[T]]) error {
		b.publishAll(events)
		return nil
	})

	b.mu.Lock()
	defer b.mu.Unlock()
	b.ended, b.err = true, err
	if err != nil {
		b.rememberFailure(err)
	}
	for _, s := range b.subscribers {
		s.signal()
	}
	return err
}

// Subscribe returns a pipeline, each run of which is one subscriber. It gets the
// present view and its skipped keys as a batch, then the present health, then the changes. It may start
// before [Broadcast.Run] does. If it starts after Run has returned an error, it gets the last view as Stale, and then that error.
//
// A slow subscriber delays no other. Once it is about a thousand events behind it
// gets net changes, as from [Coalesce], until it has caught up.
//
// A subscriber's [Stats] include what the shared run counts while it is subscribed.
// If an audit of a subscriber finds the view wrong, the shared run lists again.
func (b *Broadcast[T]) Subscribe() Pipeline[T] {
	return func(ctx context.Context, out chan<- Event[T]) error {
		ctx, stop := scope.Source(ctx)
		defer stop()
		link := scope.Of(ctx)
		defer link.Follow(&b.meter)()
		s := newSubscriber(ctx, out)
		defer b.leave(s)
		if err := s.sendSnapshot(b.join(s)); err != nil {
			return err
		}
		for {
			ended, err := s.sendWaiting(b)
			if ended || err != nil {
				return err
			}
			select {
			case <-s.wake:
			case reason := <-link.Relists():
				b.relister.Relist(reason)
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
}

// publishAll publishes whole batches. It takes those that are already queued
// together, because each publication costs a wake-up of every subscriber.
func (b *Broadcast[T]) publishAll(events *pipe.Inbox[Event[T]]) {
	var burst []Event[T]
	for {
		first, open := <-events.Next()
		if !open {
			return
		}
		others := events.Rest()
		earlier := len(burst) // these are the start of a batch
		burst = slices.Grow(burst, 1+len(others))
		burst = append(burst, first)
		burst = append(burst, others...)

		whole := len(burst)
		for whole > earlier && burst[whole-1].Continues {
			whole--
		}
		if whole > earlier {
			b.publish(slices.Clip(burst[:whole]))
			burst = append([]Event[T](nil), burst[whole:]...) // a copy, because the subscribers keep the array
		}
	}
}

func (b *Broadcast[T]) publish(batch []Event[T]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.subscribers {
		s.offer(batch, &b.view)
	}
	for i := range batch {
		b.remember(&batch[i])
	}
}

// remember keeps what a newcomer must be told.
func (b *Broadcast[T]) remember(ev *Event[T]) {
	b.view.Apply(*ev)
	marker := b.markers.add(ev)
	switch {
	case ev.Type.IsChange():
		b.sorted = nil
	case ev.Type == Synced:
		marker.synced = Listed // to a newcomer, the snapshot is a list
	case ev.endsOrigin():
		// The empty origin carries the health, even if no other is left.
		b.markers.add(&Event[T]{Type: Progress, Health: ev.Health})
		delete(b.markers.origins, ev.Key.Origin)
	}
}

// rememberFailure makes every origin Stale for those who subscribe from now on, since nothing follows the server any more.
func (b *Broadcast[T]) rememberFailure(reason error) {
	health := b.markers.health.ended(reason)
	for _, origin := range slices.Sorted(maps.Keys(b.markers.origins)) {
		b.markers.add(&Event[T]{Type: Stale, Key: Key{Origin: origin}, Err: reason, Health: health})
	}
}

// join adds s, and returns the present view for it.
func (b *Broadcast[T]) join(s *subscriber[T]) (now snapshot[T]) {
	b.joining.Lock()
	defer b.joining.Unlock()

	b.mu.Lock()
	b.subscribers = append(b.subscribers, s)
	unsorted := b.sorted == nil
	if unsorted {
		b.sorted = new(b.view.entries())
	}
	now.entries, now.cursors = *b.sorted, maps.Clone(b.view.cursors)
	for key := range b.view.skipped {
		now.rest = append(now.rest, b.view.skippedEvent(key))
	}
	now.rest = append(now.rest, b.markers.events()...)
	b.mu.Unlock()

	if unsorted {
		sortEntries(now.entries)
	}
	SortBatch(now.rest)
	return now
}

func (b *Broadcast[T]) leave(s *subscriber[T]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.subscribers = slices.DeleteFunc(b.subscribers, func(other *subscriber[T]) bool { return other == s })
	s.gauge.Set(0)
}
