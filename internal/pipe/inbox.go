package pipe

import (
	"context"
	"reflect"
	"sync"
)

// Burst is how many values may queue up in an [Inbox]. It lets each of two
// stages work through a flood without waking the other for every value.
const Burst = 128

// An Inbox is the receiving end of a channel whose buffer exists only while it holds values.
// A buffered channel would hold the memory for [Burst] values for as long as its stream runs.
//
// The channel itself is unbuffered, and anyone may send to it. A [Sender] has a short cut: it finds
// the inbox in the context, and puts values in a queue while the receiver is busy. The receiver
// empties that queue before it turns to the channel again, so the values keep their order.
type Inbox[E any] struct {
	values   chan E
	spare    *sync.Pool   // of empty queues, shared by all inboxes of this type
	mayQueue func(E) bool // nil if any value may

	mu     sync.Mutex // guards the next two fields
	idle   bool       // the receiver has found the queue empty, and waits on the channel
	queued *[]E

	// The rest belongs to the receiver.
	taken    *[]E   // the former queue
	position int    // in taken
	value    E      // the latest value from a channel
	ready    chan E // how Next hands over a queued value
}

type inboxKey struct{}

var spareQueues sync.Map // from the type of the values to a *sync.Pool of *[]E

// Queue is [Connect] for a receiver that keeps up, so that a queue before it delays nothing.
func Queue[E any](ctx context.Context, up func(context.Context, chan<- E) error, down func(*Inbox[E]) error) error {
	return queueSome(ctx, up, nil, down)
}

func queueSome[E any](ctx context.Context, up func(context.Context, chan<- E) error, mayQueue func(E) bool, down func(*Inbox[E]) error) error {
	spare, _ := spareQueues.LoadOrStore(reflect.TypeFor[E](), &sync.Pool{New: func() any { return new([]E) }})
	in := &Inbox[E]{values: make(chan E), spare: spare.(*sync.Pool), mayQueue: mayQueue}
	defer func() {
		// The context leads to the inbox, and a transport may keep that context for a while.
		var none E
		in.value, in.taken, in.queued, in.ready = none, nil, nil, nil
	}()
	return connect(context.WithValue(ctx, inboxKey{}, in), in.values, up, func() error { return down(in) })
}

// Drain runs up behind a [Queue], and calls visit with every value. Visit may change the value, but must not keep the pointer.
func Drain[E any](ctx context.Context, up func(context.Context, chan<- E) error, visit func(*E) error) error {
	return DrainSlowly(ctx, up, nil, visit)
}

// DrainSlowly is [Drain] for a visit that may fall behind. Only the values that mayQueue accepts
// are queued. Any other holds its sender up until visit has had all the earlier ones.
func DrainSlowly[E any](ctx context.Context, up func(context.Context, chan<- E) error, mayQueue func(E) bool, visit func(*E) error) error {
	return queueSome(ctx, up, mayQueue, func(in *Inbox[E]) error {
		for {
			value := in.receive()
			if value == nil {
				return nil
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

// receive waits for the next value. It returns nil at the end.
func (in *Inbox[E]) receive() *E {
	if value := in.Poll(); value != nil {
		return value
	}
	var open bool
	in.value, open = <-in.values
	if !open {
		return nil
	}
	return &in.value
}

// Next returns the channel that has the next value, for use in a select. Call it anew for each receive.
func (in *Inbox[E]) Next() <-chan E {
	if len(in.ready) > 0 {
		return in.ready
	}
	value := in.Poll()
	if value == nil {
		return in.values
	}
	if in.ready == nil {
		in.ready = make(chan E, 1)
	}
	in.ready <- *value
	return in.ready
}

// Poll returns the next value if one is waiting, and nil otherwise. The pointer is good until the next call.
func (in *Inbox[E]) Poll() *E {
	if len(in.ready) > 0 {
		in.value = <-in.ready
		return &in.value
	}
	if in.taken != nil {
		in.position++
		if in.position < len(*in.taken) {
			return &(*in.taken)[in.position]
		}
		clear(*in.taken)
		*in.taken = (*in.taken)[:0]
		in.spare.Put(in.taken)
	}

	in.mu.Lock()
	defer in.mu.Unlock()
	in.taken, in.position = in.queued, 0
	in.queued = nil
	if in.taken != nil {
		return &(*in.taken)[0]
	}
	var received bool
	select {
	case in.value, received = <-in.values:
	default:
	}
	in.idle = !received
	if in.idle {
		return nil
	}
	return &in.value
}

// Rest takes the values that were queued together with the one just received. The slice is good until the next call.
func (in *Inbox[E]) Rest() []E {
	if in.taken == nil {
		return nil
	}
	rest := (*in.taken)[in.position+1:]
	in.position += len(rest)
	return rest
}

// A Sender sends to a channel, and uses the queue if the channel is that of an [Inbox].
// A source sends its items with one. Events go through a stream.Emitter, which has one inside.
type Sender[E any] struct {
	out   chan<- E
	inbox *Inbox[E]
}

// To returns the sender for out. The context must be the one that came with out, or be derived from it.
func To[E any](ctx context.Context, out chan<- E) Sender[E] {
	if in, ok := ctx.Value(inboxKey{}).(*Inbox[E]); ok && in.values == out {
		return Sender[E]{out, in}
	}
	return Sender[E]{out: out}
}

// Try sends a copy of the value if that needs no waiting, and reports whether it did.
func (s Sender[E]) Try(value *E) bool {
	in := s.inbox
	if in == nil {
		return trySend(s.out, value)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case in.idle:
		sent := trySend(s.out, value)
		in.idle = !sent
		return sent
	case in.mayQueue != nil && !in.mayQueue(*value):
		return false
	case in.queued == nil:
		in.queued = in.spare.Get().(*[]E)
	case len(*in.queued) == Burst:
		return false
	}
	*in.queued = append(*in.queued, *value)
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
