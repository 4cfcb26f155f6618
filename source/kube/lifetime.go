package kube

import (
	"math/rand/v2"
	"time"
)

const (
	// A long watch lasts from longWatch to twice that, as an informer's does.
	longWatch = 5 * time.Minute

	// Kubernetes sends a bookmark every minute, give or take a second or two.
	bookmarkInterval = time.Minute
	longestBeat      = bookmarkInterval + 4*time.Second

	// lastBookmarkLead covers the bookmark that a server sends just before the end of any watch.
	lastBookmarkLead = 3 * time.Second

	// usualIdleTimeout is after how much silence nginx and most load balancers cut a response.
	usualIdleTimeout = time.Minute

	// leastIdleTimeout is the least silence at which repeated cuts are blamed on a proxy.
	leastIdleTimeout = 5 * time.Second

	// heldMemory is how long watches stay brief after the last sign of a proxy that buffers.
	heldMemory = 10 * time.Minute

	// idleTimeoutMemory is how long watches stay shorter than a proxy's timeout.
	idleTimeoutMemory = time.Hour
)

// A route is what the streams of a server have learned about the proxies in front of it.
//
// A proxy that holds a response's headers back may also keep the last events in its buffer until the
// response ends, as nginx does by default. Watches must then be brief. Over HTTP/2, nginx holds the headers
// back even with buffering off, so a bookmark that came through by itself counts for more than late headers.
type route struct {
	heldAt  time.Time // when the headers of a watch were last held back
	flushes bool      // a bookmark has arrived with nothing behind it to push it through a buffer

	idleTimeout time.Duration // the silence at which a proxy cuts watches
	learnedAt   time.Time
}

func (r route) buffers() bool {
	return !r.flushes && !r.heldAt.IsZero() && time.Since(r.heldAt) < heldMemory
}

func (r route) cutsIdle() bool {
	return r.idleTimeout > 0 && time.Since(r.learnedAt) < idleTimeoutMemory
}

// A lifetime is how long the server is asked to keep a watch open.
//
// A quiet server must show that it is alive within each stall timeout. A watch of the length that the stream
// asks for makes it do so by ending in time. A long watch saves requests, and relies on bookmarks instead.
// No server promises those, so a long watch whose first bookmark is overdue is replaced by a very short one,
// while the stall timer keeps running. That would close an HTTP/1.1 connection, so there no watch is long.
type lifetime struct {
	length time.Duration
	long   bool
}

// nextLifetime chooses for a watch that the stream wants to last for timeout.
func (r *httpRun[T]) nextLifetime(timeout time.Duration) lifetime {
	if !r.forStream() || timeout <= time.Second {
		return lifetime{length: timeout}
	}
	length, route := timeout, r.route()
	if route.cutsIdle() {
		length = min(length, route.idleTimeout*8/10+rand.N(route.idleTimeout/10))
	}
	if route.buffers() {
		length = min(length, timeout/8)
	}
	switch {
	case r.overdue:
		length = min(length, checkLength(r.run.StallTimeout))
	case r.heartbeats && length == timeout && timeout >= longestBeat:
		return lifetime{length: (longWatch + rand.N(longWatch)).Truncate(time.Second), long: true}
	}
	return lifetime{length: max(time.Second, length.Truncate(time.Second))}
}

// checkLength is the lifetime of the watch that replaces a long one whose bookmark is overdue.
func checkLength(stall time.Duration) time.Duration {
	return max(time.Second, (stall / 20).Truncate(time.Second))
}

// bookmarkPatience is how long a long watch may be silent before its first bookmark.
// It leaves the watch that replaces it time to end before the stall timeout.
func bookmarkPatience(stall time.Duration) time.Duration {
	return max(time.Millisecond, stall-checkLength(stall)-max(time.Second, stall/8))
}

// noteCut takes note of a watch that broke off after some silence. If a proxy seems to cut idle
// responses, later watches end before it does. It reports whether this was the usual idle
// timeout, which is so common that it says nothing about the server.
func (r *httpRun[T]) noteCut(silence time.Duration) (routine bool) {
	if silence >= leastIdleTimeout && (silence-r.lastCut).Abs() <= silence/10 {
		r.learn(func(route *route) { route.idleTimeout, route.learnedAt = silence, time.Now() })
	}
	r.lastCut = silence
	return silence >= usualIdleTimeout-time.Second/2 && silence <= usualIdleTimeout+2*time.Second
}
