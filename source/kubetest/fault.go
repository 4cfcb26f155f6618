package kubetest

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Effect is what a [Fault] does to a request.
type Effect int

const (
	// Refuse answers with the HTTP status Code, and carries no write out. It spares open requests.
	Refuse Effect = iota
	// Hang sends no headers until the fault is lifted. It spares open requests.
	Hang
	// Stall sends the headers and After objects, then nothing until the fault is
	// lifted: no bookmark, and no end at the timeout. Pings are still answered.
	Stall
	// End ends the response cleanly after After objects.
	End
	// Abort breaks the response off after After objects: it resets the HTTP/2
	// stream, or closes the HTTP/1.1 connection.
	Abort
	// ErrorEvent ends a watch after After objects, with an ERROR event of code Code.
	ErrorEvent
	// Drop makes the watch cache miss writes, while its version and its bookmarks go
	// on. Watches and most lists lack those writes until the server restarts. If the
	// fault has a Scope, a Match or Times, the cache stays right, and only the
	// watches that the fault hits lose the writes.
	Drop
	// Lag serves requests from a replica that stopped Behind versions before the
	// fault was injected, and catches up when it is lifted. Reads at version "0"
	// see the old state, reads that need a newer version get 504 after three
	// seconds, and watches get no newer events. Consistent reads and writes stay
	// current, so a controller's view then lacks its own writes.
	Lag
	// LoseStore serves requests from a replica that has lost etcd. Its watches stay open
	// and get bookmarks, but no newer events. Requests that need etcd hang until the
	// fault is lifted, and get 504 after a minute. With the scope OpenConnections, a
	// client that connects again reaches a healthy replica.
	LoseStore
	// Boot answers 403 to every new request, /readyz included, like a server that
	// is listening but has not loaded its roles yet.
	Boot
	// HoldHeaders sends the headers of a watch only with its first event or its end, as some proxies do.
	HoldHeaders
	// Buffer sends nothing of a response until a few KiB of it have gathered or it ends, as nginx does by default.
	Buffer
	// CutAfter breaks each response off after Duration.
	CutAfter
	// CutIdle breaks a response off once it has been silent for Duration, like a proxy's read timeout.
	CutIdle
	// Slow sends each response at BytesPerSecond, counted before compression.
	Slow
	// LoopPages makes the continue token of a list's last page lead back to its first.
	LoopPages
	// LoseResponse carries a write out, and then breaks the request off without an
	// answer. It spares open requests.
	LoseResponse
)

// Scope says whether a [Fault] hits present or future requests.
type Scope int

const (
	// AllRequests are those open now and those to come.
	AllRequests Scope = iota
	// NewRequests are only those to come.
	NewRequests
	// OpenRequests are only those open now. Such a fault needs no lifting,
	// unless it is to stop stalling, dropping or lagging.
	OpenRequests
	// OpenConnections are all requests, now and later, on the connections that
	// are open now. A client escapes by connecting again.
	OpenConnections
)

// Fault is a way to fail and the requests to fail. The zero value answers every
// request with 500. A request for /readyz is hit only by Boot, or if Match accepts it.
type Fault struct {
	// Effect is what happens to a request. The default is Refuse.
	Effect Effect
	// Code is the status for Refuse and ErrorEvent. The default is 500.
	Code int
	// RetryAfter goes with Code, rounded up to seconds.
	RetryAfter time.Duration
	// After is how many list items or watch events pass before Stall, End, Abort
	// or ErrorEvent. Bookmarks do not count. On a watch that is already open, the
	// count starts after the writes made so far.
	After int
	// MidFrame lets half of the next item, event or bookmark pass as well, for
	// Stall, End and Abort.
	MidFrame bool
	// Behind is how many versions Lag goes back, at most to the last compaction.
	Behind int
	// Duration is the limit for CutAfter and CutIdle. On a request that is already open, it starts now.
	Duration time.Duration
	// BytesPerSecond is the speed for Slow.
	BytesPerSecond int

	// Scope chooses between open and new requests. The default is both.
	Scope Scope
	// Verb, Resource and Namespace, if set, must equal the request's. The verb
	// Write equals all that write.
	Verb      Verb
	Resource  string
	Namespace string
	// Match, if set, must accept the request too. It must not call the server.
	// For instance, Code 410 for requests whose Query has "continue" expires
	// every continue token.
	Match func(Request) bool
	// Times is how many requests the fault hits. Zero means all, until it is lifted.
	Times int
}

// injected is a Fault at work, under Server.mu.
type injected struct {
	Fault
	hits     int
	lifted   bool
	version  uint64 // where a lagging replica stopped
	lastConn uint64 // the newest connection at the time of injection
}

// hit is a fault that has taken hold of one request.
type hit struct {
	*injected
	at int // how many objects the response may send first
}

// Inject starts a fault and returns a function that lifts it. Lifting releases
// the requests that hang, stall or lag; a request that is due to be cut still is.
//
// Faults combine. A request that one fault refuses does not count against the
// Times of those injected later.
func (s *Server) Inject(fault Fault) (lift func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := &injected{Fault: fault, lastConn: s.network.lastConn.Load()}
	f.Code = cmp.Or(f.Code, http.StatusInternalServerError)
	if f.Effect == Boot {
		f.Code = http.StatusForbidden
	}
	f.version = s.cacheVersion() - min(uint64(max(f.Behind, 0)), s.cacheVersion()-s.compacted)
	if f.Scope != NewRequests && !slices.Contains([]Effect{Refuse, Hang, Boot, LoseResponse}, f.Effect) {
		for _, x := range s.open {
			// A request whose client is gone must not use up Times.
			if !x.ending && !x.conn.closed.Load() && x.r.Context().Err() == nil && f.attach(x) {
				x.wake()
			}
		}
	}
	if f.Scope != OpenRequests || f.lags() {
		s.faults = append(s.faults, f)
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		f.lifted = true
		s.faults = slices.DeleteFunc(s.faults, func(other *injected) bool { return other == f })
		s.wakeAll()
	}
}

// attachFaults applies the faults to a new request. The caller holds s.mu.
func (s *Server) attachFaults(x *exchange) {
	for _, f := range s.faults {
		if f.Scope != OpenRequests && f.attach(x) && f.Effect == Refuse {
			return
		}
	}
}

func (f *injected) attach(x *exchange) bool {
	switch {
	case f.Times > 0 && f.hits >= f.Times,
		f.Scope == OpenConnections && x.conn.id > f.lastConn,
		f.breaksCache(),
		(f.Effect == ErrorEvent || f.Effect == Drop) && x.Verb != Watch,
		x.Path == readyPath && f.Effect != Boot && f.Match == nil,
		(f.Effect == LoseResponse || f.Verb == Write) && !x.Verb.writes(),
		f.Verb != "" && f.Verb != Write && f.Verb != x.Verb,
		f.Resource != "" && f.Resource != x.Resource,
		f.Namespace != "" && f.Namespace != x.Namespace,
		f.Match != nil && !f.Match(x.Request):
		return false
	}
	f.hits++
	x.hits = append(x.hits, hit{f, x.due() + f.After})
	if f.Effect == CutAfter || f.Effect == CutIdle {
		x.armCut(f)
	}
	return true
}

// breaksCache reports whether the fault acts on the watch cache, and not on requests.
func (f *injected) breaksCache() bool {
	return f.Effect == Drop && f.Scope == AllRequests && f.Match == nil && f.Times == 0
}

// keepsFromCache reports whether the fault makes the watch cache miss a write.
func (f *injected) keepsFromCache(t *table, key string) bool {
	return f.breaksCache() && (f.Resource == "" || f.Resource == t.Name) &&
		(f.Namespace == "" || strings.HasPrefix(key, keyOf(f.Namespace, "")))
}

// lags reports whether the fault keeps a replica at an old version.
func (f *injected) lags() bool { return f.Effect == Lag || f.Effect == LoseStore }

// due is how many objects the response will have sent when it has caught up as
// far as its faults allow. Counting from there keeps a fault's place among the
// writes independent of scheduling. The caller holds s.mu.
func (x *exchange) due() int {
	n := x.sent
	if x.watcher != nil {
		n += x.watcher.ready(x.horizon())
	}
	for _, h := range x.hits {
		if h.Effect == Stall && !h.lifted {
			n = min(n, max(h.at, x.sent))
		}
	}
	return n
}

// under returns a fault with this effect that still holds the request, or nil.
// The caller holds s.mu.
func (x *exchange) under(effect Effect) *injected {
	for _, h := range x.hits {
		if h.Effect == effect && !h.lifted {
			return h.injected
		}
	}
	return nil
}

// hitBy is like under, but ignores lifting, since the request has counted against Times.
func (x *exchange) hitBy(effects ...Effect) *injected {
	for _, h := range x.hits {
		if slices.Contains(effects, h.Effect) {
			return h.injected
		}
	}
	return nil
}

// horizon is the newest version that the replica serving x knows. The caller holds s.mu.
func (x *exchange) horizon() uint64 {
	if f := cmp.Or(x.under(Lag), x.under(LoseStore)); f != nil {
		return f.version
	}
	return x.s.cacheVersion()
}

// interruption returns the fault that stops the response here, or nil. A cut
// beats a stall. The caller holds s.mu.
func (x *exchange) interruption(midFrame bool) *injected {
	var stall *injected
	for _, h := range x.hits {
		// Inside a frame, the frame's own object is already counted.
		at := h.at
		if midFrame && x.inObject {
			at++
		}
		if at > x.sent || (h.MidFrame && h.Effect != ErrorEvent && !midFrame) {
			continue
		}
		switch {
		case h.Effect == End, h.Effect == Abort, h.Effect == ErrorEvent && !midFrame:
			return h.injected
		case h.Effect == Stall && !h.lifted:
			stall = h.injected
		}
	}
	return stall
}

func (s *Server) wakeAll() {
	for _, x := range s.open {
		x.wake()
	}
}
