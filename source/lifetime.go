package source

import (
	"math/rand/v2"
	"time"

	"github.com/kubestream/kubestream/internal/call"
)

const (
	// A long watch lasts from longWatch to twice that, as an informer's does.
	longWatch = 5 * time.Minute

	// leastStallForLongWatches leaves room for Kubernetes' bookmarks, which come once a minute.
	leastStallForLongWatches = 75 * time.Second

	// lastBookmarkLead covers the bookmark that a server sends just before the end of any watch.
	lastBookmarkLead = 3 * time.Second

	// usualIdleTimeout is after how much silence nginx and most load balancers cut a response.
	usualIdleTimeout = time.Minute

	// leastIdleTimeout is the least silence at which repeated cuts are blamed on a proxy.
	leastIdleTimeout = 5 * time.Second

	// bufferMemory is how long watches stay brief after the last sign of a proxy that buffers.
	bufferMemory = 10 * time.Minute

	// idleTimeoutMemory is how long watches stay shorter than a proxy's timeout.
	idleTimeoutMemory = time.Hour
)

// lifetimes decides how long to ask a watch to last.
//
// A quiet server must show that it is alive within each stall timeout. A short watch makes
// it do so by ending in time. A long watch saves requests, and relies on bookmarks instead.
// No server promises those, so a long watch whose first bookmark is overdue is replaced by
// a very short one on the same connection, while the stall timer keeps running. Cancelling
// a watch closes an HTTP/1.1 connection, so there every watch is short.
//
// A proxy that holds a response's headers back, as nginx does by default, also keeps the last
// events in its buffer until the response ends. Behind one, watches are briefer still.
type lifetimes struct {
	stall      time.Duration
	heartbeats bool // the last watch had regular bookmarks, over HTTP/2
	exclusive  bool // the last watch had its connection to itself, as with HTTP/1.1

	lastCut     time.Duration // the silence before the last watch that broke off
	idleTimeout time.Duration // the silence at which a proxy cuts watches
	learnedAt   time.Time
	heldAt      time.Time // when the headers of a watch were last held back
}

// A watchPlan is how long a watch should last, and how long it may be silent.
type watchPlan struct {
	timeout  time.Duration // the request's Timeout
	extended time.Duration // if set, how long a backend that gets bookmarks may keep it open
	deadlines
}

func (l *lifetimes) behindProxy() bool {
	return l.idleTimeout > 0 && time.Since(l.learnedAt) < idleTimeoutMemory
}

func (l *lifetimes) buffered() bool {
	return !l.heldAt.IsZero() && time.Since(l.heldAt) < bufferMemory
}

// short is spread among clients, and leaves time for the end of the watch to arrive.
func (l *lifetimes) short() time.Duration {
	limit := l.stall
	if l.behindProxy() {
		limit = min(limit, l.idleTimeout)
	}
	if l.buffered() {
		limit = min(limit, max(2*time.Second, l.stall/8))
	}
	// By default this is 65 to 70 s, which shows whether bookmarks come each minute.
	least := limit * 13 / 16
	if l.exclusive {
		least = limit * 12 / 16 // so that two watches fit between two checks of the store
	}
	return (least + rand.N(limit/16)).Truncate(time.Second)
}

func (l *lifetimes) next() watchPlan {
	plan := watchPlan{timeout: l.short()}
	if l.heartbeats && l.stall >= leastStallForLongWatches && !l.behindProxy() && !l.buffered() {
		plan.extended, plan.patience = (longWatch + rand.N(longWatch)).Truncate(time.Second), l.patience(true)
	}
	return plan
}

func (l *lifetimes) streamingList() watchPlan {
	plan := watchPlan{timeout: l.short(), extended: streamLifetime + rand.N(longWatch)}
	if l.stall >= 2*streamPatience {
		plan.patience = streamPatience
	}
	return plan
}

// check is the watch that replaces a long one whose bookmark is overdue.
func (l *lifetimes) check(silence time.Duration) watchPlan {
	return watchPlan{timeout: l.checkTimeout(), deadlines: deadlines{silence: silence}}
}

func (l *lifetimes) checkTimeout() time.Duration {
	return max(time.Second, (l.stall / 20).Truncate(time.Second))
}

// patience is how long a watch may be silent before it is replaced by a check.
func (l *lifetimes) patience(extended bool) time.Duration {
	if !extended {
		return 0
	}
	return max(time.Millisecond, min(l.short(), l.stall-l.checkTimeout()-max(time.Second, l.stall/8)))
}

// ended takes note of a watch that was due to end at the given time.
func (l *lifetimes) ended(answer call.Answer, due time.Time, held, fruitful bool) {
	switch {
	case held:
		l.heldAt = time.Now()
	case !fruitful: // events that fill a proxy's buffer bring the headers with them
		l.heldAt = time.Time{}
	}
	l.exclusive = answer.Exclusive()
	l.heartbeats = answer.Multiplexed && !answer.Heartbeat.IsZero() &&
		(answer.Extended || due.Sub(answer.Heartbeat) > lastBookmarkLead)
}

// cut takes note of a watch that broke off after some silence. If a proxy seems to cut idle
// responses, later watches end before it does. Cut reports whether this was the usual idle
// timeout, which is so common that it says nothing about the server.
func (l *lifetimes) cut(silence time.Duration) (routine bool) {
	routine = silence >= usualIdleTimeout-time.Second/2 && silence <= usualIdleTimeout+2*time.Second
	if routine || silence >= leastIdleTimeout && (silence-l.lastCut).Abs() <= silence/10 {
		l.idleTimeout, l.learnedAt = silence, time.Now()
	}
	l.lastCut = silence
	return routine
}
