package listwatch

import (
	"math/rand/v2"
	"sync/atomic"
	"time"
)

const (
	// shortestWatch is the least that Kubernetes can be asked for.
	shortestWatch = time.Second

	// bookmarkedWatch is the shortest watch in which Kubernetes may send a bookmark.
	bookmarkedWatch = 3 * time.Second

	// idle is how long a watch must bring nothing before its Progress shows that nothing is left to send.
	idle = shortestWatch * 9 / 10

	// lull is the gap between bytes after which a replay may be over, so that a probe is worth its cost.
	lull = 200 * time.Millisecond

	// listCheckWait is how long a list waits for the health check that could refute it.
	listCheckWait = 500 * time.Millisecond

	// restoreConfirmation is how long a store must stay behind the cursor to count as restored, if the
	// backend is not sure. kine, the store of k3s, answers from a revision that it polls each second.
	restoreConfirmation = 2 * time.Second

	// blindReplay is how long a feed that does not know the server's head waits for its replay to end.
	blindReplay = 5 * time.Second

	// lateRefusal is how long after the start of a watch an error may still be a refusal of the cursor.
	lateRefusal = 5 * time.Second

	// outageMemory is for how long watches that keep failing in one way are blamed on the server, once it has failed another request too.
	outageMemory = 30 * time.Second

	// A long watch is renewed with at least ten minutes to spare. So if the server starts to
	// refuse new requests, it outlasts the watch of an informer, which has ten minutes at most.
	longWatch   = 30 * time.Minute
	renewAfter  = 15 * time.Minute
	watchJitter = 5 * time.Minute

	// longestStall keeps the times below from overflowing.
	longestStall = 365 * 24 * time.Hour
)

// timing has the times that follow from the stall timeout. The comments give them for the default of 80 s.
type timing struct{ stall time.Duration }

// share returns the time that is so many seconds by default.
func (t timing) share(seconds int) time.Duration { return t.stall / 80 * time.Duration(seconds) }

// oldest is the age at which a view is stale. It is 147 s, so that the reader knows within 150 s.
func (t timing) oldest() time.Duration { return t.share(147) }

// proofDue is the age at which the server must prove itself again: 126 s. That is a little more
// than two bookmarks take, and leaves the check time to wait in an overloaded server's queue.
func (t timing) proofDue() time.Duration {
	const leastMargin = 8 * time.Second
	return max(min(t.share(126), t.oldest()-leastMargin), t.oldest()/3)
}

// drainDue is the age at which a watch must show that it has nothing left to send: 72 s.
// That is later than any bookmark, and leaves a probe time to end before the stall timeout.
func (t timing) drainDue(probing bool) time.Duration {
	if !probing {
		return t.share(72)
	}
	return t.stall - shortestWatch - max(t.share(7), shortestWatch/2)
}

// watchTimeout is 64 to 67 s. It differs among clients, so that they do not renew together.
func (t timing) watchTimeout() time.Duration {
	return (t.share(64) + rand.N(t.share(4))).Truncate(time.Second)
}

// bookmarkedProbe is the length of a probe that should bring a bookmark.
func (t timing) bookmarkedProbe() time.Duration {
	return min(bookmarkedWatch, (t.stall * 3 / 4).Truncate(time.Second))
}

// pollGap is the time between two probes behind a proxy that buffers: 5 s.
func (t timing) pollGap() time.Duration { return min(t.share(5), 5*time.Second) }

// patience is how long the server has for a health check: 25 s. After a check that got no answer,
// the next has only 6 s at first. It may have reached the same broken replica, and should leave it soon.
func (t timing) patience(unanswered int) time.Duration {
	const least = 6 * time.Second
	usual := max(t.share(25), least)
	if unanswered == 0 {
		return usual
	}
	return min(least<<min(unanswered-1, 10), usual)
}

// A retry paces a request that the feed can do without for a while. The zero retry is due.
type retry struct {
	at       time.Time
	failures int
	err      error // of the last attempt
}

// failed sets the next attempt. The delay doubles up to a minute, from 1 s, or from 5 s under overload.
func (r *retry) failed(err error, t timing, now time.Time) {
	first := time.Second
	if Overloaded(err) {
		first = 5 * time.Second
	}
	bound := min(first<<min(r.failures, 10), t.share(60), time.Minute)
	asked := RetryAfter(err)
	r.at = now.Add(max(bound/2, asked) + rand.N(max(bound, asked)/2))
	r.failures++
	r.err = err
}

// traffic notes when bytes arrive from the server. It is safe for concurrent use.
type traffic struct {
	epoch      time.Time
	last       atomic.Int64 // since the epoch
	burstStart atomic.Int64 // the first arrival after the latest idle time
}

// arrived notes an arrival, and returns the present time.
func (t *traffic) arrived() time.Time {
	now := time.Since(t.epoch)
	if now-time.Duration(t.last.Swap(int64(now))) >= idle {
		t.burstStart.Store(int64(now))
	}
	return t.epoch.Add(now)
}

func (t *traffic) lastArrival() time.Time { return t.epoch.Add(time.Duration(t.last.Load())) }

// justWoke reports whether the latest bytes came after an idle time, and not behind a backlog.
func (t *traffic) justWoke() bool { return time.Duration(t.last.Load()-t.burstStart.Load()) < lull }

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
