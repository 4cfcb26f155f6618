package stream

import (
	"context"
	"errors"
	"sync"

	"github.com/kubestream/kubestream/internal/scope"
)

// subscriberQueue is how many events a subscriber may lag before it gets net changes instead.
const subscriberQueue = 1024

// A Broadcast shares one run of a pipeline among subscribers that come and go.
// The zero Broadcast is ready to use, and is safe for concurrent use.
type Broadcast[T any] struct {
	mu          sync.Mutex
	view        *backlog[T] // everything since the start, which nets out to a snapshot
	subscribers map[*subscriber[T]]struct{}
	running     bool
	ended       bool
	err         error
}

type subscriber[T any] struct {
	wake     chan struct{}
	queue    [][]Event[T] // batches shared with the other subscribers
	queued   int
	overflow *backlog[T] // follows the queue, once that is full
	gauge    scope.Gauge
}

// Run runs p for the subscribers until it ends or ctx does, and returns the reason.
// Subscribers then get what is still waiting for them, and end with the same
// reason. A Broadcast runs only once.
func (b *Broadcast[T]) Run(ctx context.Context, p Pipeline[T]) error {
	b.mu.Lock()
	if b.running {
		b.mu.Unlock()
		return errors.New("stream: this Broadcast has been run already")
	}
	b.running, b.view = true, newBacklog[T]()
	b.mu.Unlock()

	err := p.Batches(ctx, func(batch []Event[T]) error {
		b.publish(batch)
		return nil
	})

	b.mu.Lock()
	defer b.mu.Unlock()
	b.ended, b.err = true, err
	for s := range b.subscribers {
		s.signal()
	}
	return err
}

// Subscribe returns a pipeline, each run of which is one subscriber. It gets the
// present view as a batch, then the present health, then the changes. It may start
// before [Broadcast.Run] does.
//
// A slow subscriber delays no other. Once it is about a thousand events behind it
// gets net changes, as from [Coalesce], until it has caught up.
func (b *Broadcast[T]) Subscribe() Pipeline[T] {
	return func(ctx context.Context, out chan<- Event[T]) error {
		s := b.join(ctx)
		defer b.leave(s)
		for {
			batches, ended := b.collect(s)
			for _, batch := range batches {
				if err := sendAll(ctx, out, batch); err != nil {
					return err
				}
			}
			if ended {
				return b.err
			}
			select {
			case <-s.wake:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
}

func (b *Broadcast[T]) publish(batch []Event[T]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range batch {
		ev := &batch[i]
		if ev.Type == Skipped {
			// News of the moment: only its cursor is part of a snapshot.
			ev = &Event[T]{Type: Progress, Key: Key{Origin: ev.Key.Origin}, Cursor: ev.Cursor, Health: b.view.health}
		}
		b.view.add(ev)
		switch {
		case ev.Type == Synced:
			b.view.origins[ev.Key.Origin].synced = Listed // which is what a snapshot is to a newcomer
		case ev.Type == Progress && ev.Cause == Detached:
			// The empty origin carries the health, even if no other is left.
			b.view.add(&Event[T]{Type: Progress, Health: ev.Health})
			delete(b.view.origins, ev.Key.Origin)
		}
	}
	for s := range b.subscribers {
		s.offer(batch, b.view.health)
	}
}

func (b *Broadcast[T]) join(ctx context.Context) *subscriber[T] {
	s := &subscriber[T]{wake: make(chan struct{}, 1), gauge: scope.Gauge{Meters: scope.Of(ctx).Meters()}}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.subscribers == nil {
		b.subscribers = map[*subscriber[T]]struct{}{}
	}
	b.subscribers[s] = struct{}{}
	if b.view != nil && !b.view.empty() {
		s.offer(b.view.batch(), b.view.health)
	}
	return s
}

func (b *Broadcast[T]) leave(s *subscriber[T]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.subscribers, s)
	s.gauge.Set(0)
}

// collect takes all that is waiting for s, and reports whether that is the last.
func (b *Broadcast[T]) collect(s *subscriber[T]) (batches [][]Event[T], ended bool) {
	b.mu.Lock()
	batches, overflow, ended := s.queue, s.overflow, b.ended
	s.queue, s.queued, s.overflow = nil, 0, nil
	s.gauge.Set(0)
	b.mu.Unlock()
	if overflow != nil {
		batches = append(batches, overflow.batch())
	}
	return batches, ended
}

func (s *subscriber[T]) offer(batch []Event[T], health Health) {
	if s.queued < subscriberQueue {
		s.queue = append(s.queue, batch)
		s.queued += len(batch)
		s.gauge.Set(s.queued)
	} else {
		if s.overflow == nil {
			s.overflow = newBacklog[T]()
			s.overflow.health = health // for its closing marker, should no other come
		}
		for i := range batch {
			s.overflow.add(&batch[i])
		}
		s.gauge.Set(s.queued + s.overflow.len())
	}
	s.signal()
}

func (s *subscriber[T]) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}
