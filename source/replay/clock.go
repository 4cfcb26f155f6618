package replay

import (
	"slices"
	"sync"
	"time"

	"github.com/kubestream/kubestream/stream"
)

// A Clock tells when the events of a recording happened. Only the lines of the kubestream
// command have a time. The zero Clock is ready for [Options].
type Clock struct {
	mu      sync.Mutex
	pending []moment // the player reads ahead of the events that have been delivered
	now     time.Time
}

// A moment is a Synced line, a Stale line, or the other lines of one batch, whose kind is zero.
type moment struct {
	kind   stream.Type
	cursor string
	time   time.Time
}

// At returns the recorded time of the event with this type and cursor, or the zero time if
// there is none. Call it for each event of the stream, in order.
func (c *Clock) At(kind stream.Type, cursor string) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.pending, func(m moment) bool {
		switch kind {
		case stream.Stale:
			return m.kind == kind
		case stream.Synced:
			return m.kind == kind && m.cursor == cursor
		default:
			// The first lists of several namespaces are played as one, with the cursor of the last.
			return m.cursor == cursor && (m.kind == 0 || m.kind == stream.Synced && kind != stream.Progress)
		}
	})
	if i >= 0 {
		c.now = c.pending[i].time
		if c.pending[i].kind == kind {
			i++
		}
		c.pending = c.pending[i:]
	}
	return c.now
}

func (c *Clock) note(m moment) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := len(c.pending); m.kind != 0 || n == 0 || c.pending[n-1] != m {
		c.pending = append(c.pending, m)
	}
}
