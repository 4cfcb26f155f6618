package pipe

import (
	"context"
	"reflect"
	"sync"
)

// Burst is how many values may queue up in a [Hop]. It lets each of two
// stages work through a flood without waking the other for every value.
const Burst = 128

// A Hop is the receiving end of a channel whose buffer exists only while it holds values.
// A buffered channel would hold [Burst] values' worth of memory for as long as its stream runs.
//
// The channel itself is unbuffered. While the receiver is busy, a [Sender] puts values in a
// queue, and the receiver empties that queue before it turns to the channel again. So the
// values keep their order, even if some are sent straight to the channel.
type Hop[E any] struct {
	values chan E
	spare  *sync.Pool // of *[]E, shared by all hops of this type

	mu     sync.Mutex
	idle   bool // the receiver has found the queue empty, and waits on the channel
	queued *[]E

	// The rest belongs to the receiver.
	taken *[]E // the former queue
	next  int  // the position in taken
	value E    // the latest value from the channel
	slot  chan E
}

type hopKey struct{}

var spares sync.Map // from the type of the values to a *sync.Pool

// Queue is [Connect] for a receiver that keeps up, so that a queue before it delays nothing.
func Queue[E any](ctx context.Context, up func(context.Context, chan<- E) error, down func(*Hop[E]) error) error {
	spare, _ := spares.LoadOrStore(reflect.TypeFor[E](), &sync.Pool{New: func() any { return new([]E) }})
	h := &Hop[E]{values: make(chan E), spare: spare.(*sync.Pool)}
	defer func() {
		// The context leads to h, and a transport may keep that context for a while.
		var none E
		h.value, h.taken, h.queued, h.slot = none, nil, nil, nil
	}()
	return connect(context.WithValue(ctx, hopKey{}, h), h.values, up, func() error { return down(h) })
}

// Drain is [Each] with a [Queue]. Visit may change the value, but must not keep the pointer.
func Drain[E any](ctx context.Context, up func(context.Context, chan<- E) error, visit func(*E) error) error {
	return Queue(ctx, up, func(h *Hop[E]) error {
		for {
			value := h.Poll()
			if value == nil {
				var open bool
				if h.value, open = <-h.values; !open {
					return nil
				}
				value = &h.value
			}
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err := visit(value); err != nil {
				return err
			}
		}
	})
}

// Next returns the channel that has the next value. Call it anew for each receive.
func (h *Hop[E]) Next() <-chan E {
	if len(h.slot) > 0 {
		return h.slot
	}
	value := h.Poll()
	if value == nil {
		return h.values
	}
	if h.slot == nil {
		h.slot = make(chan E, 1)
	}
	h.slot <- *value
	return h.slot
}

// Poll returns the next value if one is waiting, and nil otherwise. The pointer is good until the next call.
func (h *Hop[E]) Poll() *E {
	if len(h.slot) > 0 {
		h.value = <-h.slot
		return &h.value
	}
	if h.taken != nil {
		if h.next++; h.next < len(*h.taken) {
			return &(*h.taken)[h.next]
		}
		clear(*h.taken)
		*h.taken = (*h.taken)[:0]
		h.spare.Put(h.taken)
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	if h.taken, h.next, h.queued = h.queued, 0, nil; h.taken != nil {
		return &(*h.taken)[0]
	}
	var received bool
	select {
	case h.value, received = <-h.values:
	default:
	}
	if h.idle = !received; h.idle {
		return nil
	}
	return &h.value
}

// Rest takes the values that were queued together with the one just received. The slice is good until the next call.
func (h *Hop[E]) Rest() []E {
	if h.taken == nil {
		return nil
	}
	rest := (*h.taken)[h.next+1:]
	h.next += len(rest)
	return rest
}

// A Sender sends to a channel, and uses its queue if the channel is that of a [Hop].
type Sender[E any] struct {
	out chan<- E
	hop *Hop[E]
}

// To returns the sender for out. The context must be the one that came with out, or be derived from it.
func To[E any](ctx context.Context, out chan<- E) Sender[E] {
	if h, ok := ctx.Value(hopKey{}).(*Hop[E]); ok && h.values == out {
		return Sender[E]{out, h}
	}
	return Sender[E]{out: out}
}

// Try sends a copy of the value if that needs no waiting, and reports whether it did.
func (s Sender[E]) Try(value *E) bool {
	h := s.hop
	if h == nil {
		return trySend(s.out, value)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.idle:
		h.idle = !trySend(s.out, value)
		return !h.idle
	case h.queued == nil:
		h.queued = h.spare.Get().(*[]E)
	case len(*h.queued) == Burst:
		return false
	}
	*h.queued = append(*h.queued, *value)
	return true
}

// Send sends a copy of the value, unless ctx ends while it waits.
func (s Sender[E]) Send(ctx context.Context, value *E) error {
	if s.Try(value) {
		return nil
	}
	return s.Wait(ctx, value)
}

// Wait is Send for a caller whose Try has just failed.
func (s Sender[E]) Wait(ctx context.Context, value *E) error {
	select {
	case s.out <- *value:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// trySend comes before a select of two cases, because it costs a third as much and usually succeeds.
func trySend[E any](out chan<- E, value *E) bool {
	select {
	case out <- *value:
		return true
	default:
		return false
	}
}
