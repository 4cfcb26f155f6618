package derive

import (
	"sync/atomic"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// A Context records what one call of your function reads. Pass it to Get and Lookup.
// It is valid only during that call, and only on its goroutine.
type Context struct {
	inputs *inputSet
	reader reader // nil between calls

	serial      uint64 // tells this call apart from all others of the run
	newest      uint64 // the value of lastNumber when the call began
	held        bool   // the call has read something that is not listed yet
	needsMember bool   // the call needs a member of a merge, which has not listed although the merge is usable

	subject stream.Key // of the object or the group that the call is for

	reads   []*edge // of this call
	earlier []*edge // of the reader's last call; nil where this call has taken one over
	next    int     // the position in earlier of the read that is expected next
}

// lastNumber numbers the inputs and indexes, in the order in which they are made. From gets no Context,
// so only such a number can show that an input was made during the call that reads it.
var lastNumber atomic.Uint64

var errMadeInside = pipe.Mistake("derive: an input or an index was made inside the function that reads it, " +
	"so every call would start a new one; call From, OnDemand and NewIndex outside the function")

// A reader is called again when a topic that it has read changes.
type reader interface{ wake() }

// A topic is something that a call can read, and so depend on: one key of an input, or one value of an index.
type topic struct {
	first    *edge
	lastRead uint64 // the serial of the last call that read it, or 0 if it has changed since
	owner    releaser
}

// A releaser owns a topic: it is a row, a bucket or a watch. Its method release frees it if the topic has no reader.
// That is called only after all calls of a round, since a later call may read the topic again.
type releaser interface{ release() }

// An edge says that a reader has read a topic. The edges of a topic form a list.
type edge struct {
	topic      *topic
	reader     reader
	prev, next *edge
	confirmed  bool // a call that was not held back has made this read
}

// wake makes the readers due. In a batch with many changes to the topic, only the first has to do that.
func (t *topic) wake() {
	if t.lastRead == 0 {
		return
	}
	t.lastRead = 0
	for e := t.first; e != nil; e = e.next {
		e.reader.wake()
	}
}

// unread reports whether the topic has no reader.
func (t *topic) unread() bool { return t.first == nil }

func (t *topic) link(r reader) *edge {
	e := &edge{topic: t, reader: r, next: t.first}
	if t.first != nil {
		t.first.prev = e
	}
	t.first = e
	return e
}

func (e *edge) unlink(r *run) {
	if e.next != nil {
		e.next.prev = e.prev
	}
	if e.prev != nil {
		e.prev.next = e.next
	} else {
		e.topic.first = e.next
	}
	r.releaseLater(e.topic)
}

// begin prepares c for a call of r, whose last call has made these reads.
func (c *Context) begin(r reader, subject stream.Key, earlier []*edge) {
	c.inputs.run.calls++
	*c = Context{inputs: c.inputs, reader: r, subject: subject, serial: c.inputs.run.calls, newest: lastNumber.Load(), reads: c.reads, earlier: earlier}
}

// mayRead reports whether the call may read the input or the index with this number. If not, it ends the run.
func (c *Context) mayRead(number uint64) bool {
	switch {
	case c == nil || c.reader == nil:
		panic("derive: a Context was used outside the call that it was passed to")
	case number > c.newest:
		c.inputs.run.stop(errMadeInside)
	default:
		return true
	}
	return false
}

// lookahead is how many earlier reads a call may leave out, and still reuse the edges of the next ones.
const lookahead = 4

// read records a read. Most calls read nearly what the last one did, in the same order, so its edges are reused.
func (c *Context) read(t *topic) {
	if t.lastRead == c.serial {
		return
	}
	t.lastRead = c.serial
	for i := c.next; i < min(c.next+lookahead, len(c.earlier)); i++ {
		if e := c.earlier[i]; e.topic == t {
			c.reads = append(c.reads, e)
			c.earlier[i] = nil
			c.next = i + 1
			return
		}
	}
	c.reads = append(c.reads, t.link(c.reader))
}

// expected returns the owner of the topic that the call will probably read next, or nil.
func (c *Context) expected() releaser {
	if c.next == len(c.earlier) {
		return nil
	}
	return c.earlier[c.next].topic.owner
}

// holdFor holds the result back until t changes. The call goes on, so that the
// other inputs that it needs can list at the same time.
func (c *Context) holdFor(t *topic) {
	c.read(t)
	c.held = true
}

// holdForMember is holdFor for a wait that may never end, so the first list goes ahead without this result.
func (c *Context) holdForMember(t *topic) {
	c.read(t)
	c.needsMember = true
}

// end forgets what the call no longer reads, and returns the reads that remain. A call that
// is held back may have returned early, so it keeps the reads behind its previous result.
// Otherwise their watches would be closed now and opened again a moment later.
func (c *Context) end() []*edge {
	discarded := c.held || c.needsMember
	for _, e := range c.reads {
		e.confirmed = e.confirmed || !discarded
	}
	for _, e := range c.earlier {
		switch {
		case e == nil:
		case discarded && e.confirmed:
			c.reads = append(c.reads, e)
		default:
			e.unlink(c.inputs.run)
		}
	}
	kept := append(emptied(c.earlier), c.reads...)
	c.reader, c.earlier = nil, nil
	c.reads = emptied(c.reads)
	return kept
}
