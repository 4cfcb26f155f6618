package stream

import (
	"context"
	"runtime"

	"github.com/kubestream/kubestream/internal/scope"
)

const (
	// subscriberQueue is how many events a subscriber may lag before it gets net changes instead.
	subscriberQueue = 1024

	// yieldEvery is how many events of its snapshot a newcomer gets before it lets other goroutines run.
	// Two goroutines that wake each other share a time slice of 10 ms, and the
	// other subscribers would wait for that long behind each newcomer.
	yieldEvery = 32
)

// A subscriber is one run of [Broadcast.Subscribe].
type subscriber[T any] struct {
	to    *Emitter[T]
	wake  chan struct{}
	spare [][]Event[T] // the previous queue, for reuse

	// The broadcast's lock guards the rest.
	queue    [][]Event[T] // batches shared with the other subscribers
	queued   int
	overflow *backlog[T] // follows the queue, once that is full
	gauge    scope.Gauge
}

// A snapshot is a broadcast's view at the moment when a subscriber joined.
type snapshot[T any] struct {
	entries []*entry[T]
	cursors map[string]string
	rest    []Event[T] // the skipped objects and the markers
}

func newSubscriber[T any](ctx context.Context, out chan<- Event[T]) *subscriber[T] {
	return &subscriber[T]{
		to:   NewEmitter(ctx, out),
		wake: make(chan struct{}, 1), gauge: scope.Gauge{Meters: scope.Of(ctx).Meters()},
	}
}

// sendSnapshot makes each event only when it is due, so that a newcomer needs no copy of the view.
func (s *subscriber[T]) sendSnapshot(now snapshot[T]) error {
	for i, e := range now.entries {
		ev := e.added()
		ev.Cursor = now.cursors[e.key.Origin]
		if err := s.to.send(&ev); err != nil {
			return err
		}
		if i%yieldEvery == yieldEvery-1 {
			runtime.Gosched()
		}
	}
	return s.to.sendAll(now.rest)
}

// sendWaiting sends all that is waiting for s. If that was the last, it also returns why b has ended.
func (s *subscriber[T]) sendWaiting(b *Broadcast[T]) (ended bool, err error) {
	b.mu.Lock()
	batches, overflow := s.queue, s.overflow
	ended, reason := b.ended, b.err
	s.queue, s.queued, s.overflow = s.spare, 0, nil
	s.gauge.Set(0)
	b.mu.Unlock()

	if overflow != nil {
		batches = append(batches, overflow.take())
	}
	for _, batch := range batches {
		if err := s.to.sendAll(batch); err != nil {
			return false, err
		}
	}
	clear(batches)
	s.spare = batches[:0]
	return ended, reason
}

// offer queues some whole batches. The broadcast has not applied them to its view yet.
func (s *subscriber[T]) offer(batch []Event[T], view *View[T]) {
	if s.queued == 0 {
		s.signal()
	}
	if s.queued < subscriberQueue {
		s.queue = append(s.queue, batch)
		s.queued += len(batch)
		s.gauge.Set(s.queued)
		return
	}
	if s.overflow == nil {
		s.overflow = newBacklog(view)
	}
	for i := range batch {
		s.overflow.add(&batch[i])
	}
	s.gauge.Set(s.queued + s.overflow.len())
}

func (s *subscriber[T]) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}
