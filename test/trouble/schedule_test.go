package trouble_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/kubestream/kubestream/source/kubetest"
)

// A schedule is a server, a calm time, and then up to three mishaps that may overlap.
type schedule struct {
	server   kubetest.Options
	calm     time.Duration
	writeGap time.Duration // the longest time between two writes
	mishaps  []mishap
}

// A mishap is a fault, or something that happens to the server as a whole.
type mishap struct {
	start, length time.Duration
	event         serverEvent // zero for a fault
	fault         kubetest.Fault
	kind          string // of the requests that the fault hits; empty for all
}

type serverEvent string

const (
	down         serverEvent = "down"
	restart      serverEvent = "restart"
	disconnect   serverEvent = "disconnect"
	blackHole    serverEvent = "black hole"
	compaction   serverEvent = "compaction"
	restore      serverEvent = "restore"
	quietRestore serverEvent = "quiet restore"
)

var effects = map[kubetest.Effect]string{
	kubetest.Refuse: "refuse", kubetest.Hang: "hang", kubetest.Stall: "stall", kubetest.End: "end", kubetest.Abort: "abort",
	kubetest.ErrorEvent: "error event", kubetest.Drop: "drop", kubetest.Lag: "lag", kubetest.LoseStore: "lose store",
	kubetest.Boot: "boot", kubetest.HoldHeaders: "hold headers", kubetest.Buffer: "buffer", kubetest.CutAfter: "cut after",
	kubetest.CutIdle: "cut idle", kubetest.Slow: "slow", kubetest.LoopPages: "loop pages", kubetest.LoseResponse: "lose response",
}

var requestKinds = map[string]func(kubetest.Request) bool{
	"one key":        func(r kubetest.Request) bool { return r.Query.Has("fieldSelector") },
	"whole list":     func(r kubetest.Request) bool { return isWholeList(r.Query) },
	"streaming list": func(r kubetest.Request) bool { return r.Query.Has("sendInitialEvents") },
	"plain watch":    func(r kubetest.Request) bool { return r.Verb == kubetest.Watch && !r.Query.Has("sendInitialEvents") },
	"short watch":    func(r kubetest.Request) bool { return len(r.Query.Get("timeoutSeconds")) == 1 },
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func upTo(rng *rand.Rand, d time.Duration) time.Duration { return time.Duration(rng.Int64N(int64(d))) }

func drawSchedule(rng *rand.Rand) schedule {
	s := schedule{
		server: kubetest.Options{
			InMemory:         true,
			HTTP1:            rng.IntN(4) == 0,
			BookmarkInterval: pick(rng, 0, 0, 61*time.Second, -1),
			StreamingLists:   pick(rng, kubetest.StreamingListsOn, kubetest.StreamingListsOn, kubetest.StreamingListsOff),
		},
		calm:     10*time.Second + upTo(rng, 20*time.Minute),
		writeGap: pick(rng, 20*time.Second, time.Minute, 5*time.Minute),
	}
	for range 1 + rng.IntN(3) {
		s.mishaps = append(s.mishaps, drawMishap(rng))
	}
	return s
}

func drawMishap(rng *rand.Rand) mishap {
	m := mishap{start: upTo(rng, 3*time.Minute), length: upTo(rng, pick(rng, time.Minute, 10*time.Minute))}
	if rng.IntN(6) == 0 {
		m.event = pick(rng, down, restart, disconnect, blackHole, compaction, restore, quietRestore)
		return m
	}
	m.fault = kubetest.Fault{
		// Refusals are what a server in trouble gives most.
		Effect:         pick(rng, kubetest.Refuse, kubetest.Effect(rng.IntN(len(effects))), kubetest.Effect(rng.IntN(len(effects)))),
		Code:           pick(rng, 429, 429, 429, 500, 503, 504, 401, 403, 404, 410),
		After:          pick(rng, 0, 0, 1, 3),
		MidFrame:       rng.IntN(4) == 0,
		Behind:         rng.IntN(3),
		Duration:       pick(rng, 10*time.Second, 45*time.Second, time.Minute),
		BytesPerSecond: pick(rng, 300, 5000),
		Verb:           pick(rng, "", "", kubetest.List, kubetest.Watch),
		Scope:          pick(rng, kubetest.AllRequests, kubetest.NewRequests, kubetest.OpenRequests, kubetest.OpenConnections),
		Times:          pick(rng, 0, 0, 0, 1, 3),
	}
	if m.fault.Code == http.StatusTooManyRequests {
		m.fault.RetryAfter = pick(rng, 0, time.Second, 8*time.Second)
	}
	if rng.IntN(4) == 0 {
		// The two clients' open watches may be of different kinds, so such a fault hits only new requests.
		m.kind = pick(rng, "one key", "whole list", "streaming list", "plain watch", "short watch")
		m.fault.Verb, m.fault.Scope = "", kubetest.NewRequests
	}
	return m
}

func (m mishap) String() string {
	when := fmt.Sprintf("from %v for %v: ", m.start.Round(time.Second), m.length.Round(time.Second))
	if m.event != "" {
		return when + string(m.event)
	}
	return fmt.Sprintf("%s%s %q %+v", when, effects[m.fault.Effect], m.kind, m.fault)
}

func (s schedule) has(effects ...kubetest.Effect) bool {
	return slices.ContainsFunc(s.mishaps, func(m mishap) bool { return m.event == "" && slices.Contains(effects, m.fault.Effect) })
}

func (s schedule) hasEvent(event serverEvent) bool {
	return slices.ContainsFunc(s.mishaps, func(m mishap) bool { return m.event == event })
}

// hidesItsFaults reports whether the server may be wrong in a way that the contract says no stream can see.
func (s schedule) hidesItsFaults() bool {
	forbidsChecks := slices.ContainsFunc(s.mishaps, func(m mishap) bool {
		refuses := m.fault.Effect == kubetest.Refuse && slices.Contains([]int{401, 403, 404}, m.fault.Code)
		return m.event == "" && (refuses || m.fault.Effect == kubetest.Boot)
	})
	cacheIsMute := s.server.StreamingLists == kubetest.StreamingListsOff || s.server.BookmarkInterval < 0
	// A replica that has lost etcd for its watches, and not for its lists, is only a frozen cache.
	freezesCache := s.has(kubetest.Lag) || slices.ContainsFunc(s.mishaps, func(m mishap) bool {
		return m.fault.Effect == kubetest.LoseStore && hitsOnlySomeRequests(m)
	})
	// The checks read the same cache as the watch. If they do not, only the watch's bookmarks can show that it is frozen.
	freezesWatchAlone := slices.ContainsFunc(s.mishaps, func(m mishap) bool {
		return (m.fault.Effect == kubetest.Lag || m.fault.Effect == kubetest.LoseStore) && hitsOnlySomeRequests(m)
	})
	// After one restore, the next undoes so little that the writes after it soon hide it.
	restores := slices.DeleteFunc(slices.Clone(s.mishaps), func(m mishap) bool { return m.event != restore && m.event != quietRestore })
	return s.has(kubetest.Drop) || len(restores) > 1 || freezesCache && cacheIsMute || freezesWatchAlone ||
		forbidsChecks && (s.has(kubetest.Lag, kubetest.LoseStore) || s.hasEvent(quietRestore) || s.hasEvent(restore))
}

func hitsOnlySomeRequests(m mishap) bool {
	return m.kind != "" || m.fault.Verb != "" || m.fault.Times > 0 || m.fault.Scope == kubetest.OpenRequests || m.fault.Scope == kubetest.NewRequests
}
