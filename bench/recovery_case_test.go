package bench_test

import (
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/source/kubetest"
)

// recoveryFigures are measurements, by unit.
type recoveryFigures map[string]float64

// A recoveryCase is one fault, played in simulated time to a fleet of clients.
type recoveryCase struct {
	name    string
	server  kubetest.Options
	clients int
	play    func(*recoveryRun) recoveryFigures

	// sample is how many clients the test runs; the default is three. The benchmark runs them all.
	// Delays are random, so the median or the busiest second of a few clients can exceed its limit by chance.
	sample int

	// atStart, if set, is called before the clients start, and the figures are those of their first sync.
	// Otherwise they are synced and healthy when play is called.
	atStart func(*recoveryRun)

	// atMost are kubestream's limits. If beatsInformer is set, the informer's figure of that unit is one too.
	atMost        recoveryFigures
	beatsInformer string

	// shedding is set if the server asks for fewer requests. Only then may kubestream recover later than an informer.
	shedding bool
}

func recoveryCases() []recoveryCase {
	within := func(seconds float64) recoveryFigures {
		return recoveryFigures{"worst-s": seconds, "unwarned-clients": 0}
	}
	refusal := func(name string, fault kubetest.Fault) recoveryCase {
		return recoveryCase{name: name, clients: 400, sample: 25, play: recoveryRefusal(fault), beatsInformer: "refused/client", shedding: true}
	}
	lasting := func(name string, fault kubetest.Fault) recoveryCase {
		return recoveryCase{name: name, clients: 200, sample: 25, play: recoveryRefusal(fault)}
	}
	failing := func(name string, fault kubetest.Fault) recoveryCase {
		c := lasting(name, fault)
		c.atMost = recoveryFigures{"refused/client": 15}
		return c
	}
	once := func(name string, fault func(*recoveryRun)) recoveryCase {
		return recoveryCase{name: name, clients: 20, play: recoveryAfter(fault)}
	}
	inject := func(fault kubetest.Fault) func(*recoveryRun) {
		return func(r *recoveryRun) { r.Inject(fault) }
	}
	cursorRefused := func(name string, effect kubetest.Effect) recoveryCase {
		return once(name, func(r *recoveryRun) {
			cursor := r.Version()
			r.Inject(kubetest.Fault{Effect: effect, Match: func(req kubetest.Request) bool {
				return req.Verb == kubetest.Watch && !req.Query.Has("sendInitialEvents") && req.Query.Get("resourceVersion") == cursor
			}})
			r.Disconnect()
		})
	}
	proxy := func(name string, fault kubetest.Fault) recoveryCase {
		return once(name, func(r *recoveryRun) {
			r.Inject(fault)
			time.Sleep(5*time.Minute + 300*time.Millisecond)
		})
	}
	start := func(name string, lists kubetest.StreamingLists, fault func(*recoveryRun)) recoveryCase {
		return recoveryCase{name: name, clients: 20, server: kubetest.Options{StreamingLists: lists}, atStart: fault}
	}
	healthy := func(*recoveryRun) {}
	blackHole := recoveryAfter(func(r *recoveryRun) { r.BlackHole() })
	onOpen := func(effect kubetest.Effect) func(*recoveryRun) {
		return inject(kubetest.Fault{Effect: effect, Scope: kubetest.OpenConnections})
	}
	return []recoveryCase{
		{name: "BlackHoleHTTP2", clients: 20, play: blackHole, atMost: within(30)},
		{name: "BlackHoleHTTP1", server: kubetest.Options{HTTP1: true}, clients: 20, play: blackHole, atMost: within(90)},
		{name: "StallWithPings", clients: 20, play: recoveryAfter(onOpen(kubetest.Stall)), atMost: within(90)},
		{name: "LostStore", clients: 20, play: recoveryAfter(onOpen(kubetest.LoseStore)), atMost: within(150)},
		{
			name: "Down60s", clients: 1000, sample: 500, play: recoveryOutage,
			atMost: recoveryFigures{"median-s": 16, "worst-s": 30, "busiest-second-%": 12},
		},

		once("Disconnect", func(r *recoveryRun) { r.Disconnect() }),
		once("WatchEnds", inject(kubetest.Fault{Effect: kubetest.End, Scope: kubetest.OpenRequests})),
		once("CutInsideAFrame", inject(kubetest.Fault{Effect: kubetest.Abort, MidFrame: true, Scope: kubetest.OpenRequests})),
		once("ErrorEvent410", inject(kubetest.Fault{Effect: kubetest.ErrorEvent, Code: http.StatusGone, Scope: kubetest.OpenRequests})),
		once("ErrorEvent500", inject(kubetest.Fault{Effect: kubetest.ErrorEvent, Scope: kubetest.OpenRequests})),
		once("Compaction", func(r *recoveryRun) { r.Compact(); r.Disconnect() }),
		once("Restore", func(r *recoveryRun) { r.rewind(r.Rewind) }),
		// No client can recover before the server restarts, so this is the time until it says so.
		{name: "QuietRestore", clients: 20, atMost: recoveryFigures{"worst-s": 150}, play: func(r *recoveryRun) recoveryFigures {
			r.rewind(r.RewindQuietly)
			return r.fleet.delaysOfWarnings()
		}},
		cursorRefused("CursorGetsEmpty200", kubetest.End),
		cursorRefused("CursorGetsError500", kubetest.ErrorEvent),
		cursorRefused("CursorGets500", kubetest.Refuse),
		proxy("ProxyCutsAfter10s", kubetest.Fault{Effect: kubetest.CutAfter, Duration: 10 * time.Second}),
		proxy("ProxyCutsIdle60s", kubetest.Fault{Effect: kubetest.CutIdle, Duration: time.Minute}),

		failing("401For60s", kubetest.Fault{Code: http.StatusUnauthorized}),
		failing("403For60s", kubetest.Fault{Code: http.StatusForbidden}),
		failing("500For60s", kubetest.Fault{}),
		{name: "HangFor60s", clients: 200, sample: 200, play: recoveryRefusal(kubetest.Fault{Effect: kubetest.Hang})},
		lasting("LagFor60s", kubetest.Fault{Effect: kubetest.Lag, Behind: 1}),
		lasting("EmptyWatchesFor60s", kubetest.Fault{Effect: kubetest.End, Verb: kubetest.Watch}),
		refusal("429For60s", kubetest.Fault{Code: http.StatusTooManyRequests, RetryAfter: time.Second}),
		refusal("429WithoutRetryAfter", kubetest.Fault{Code: http.StatusTooManyRequests}),
		refusal("429ForWatches", kubetest.Fault{Code: http.StatusTooManyRequests, Verb: kubetest.Watch}),
		refusal("503For60s", kubetest.Fault{Code: http.StatusServiceUnavailable}),

		start("StartWhileBooting", kubetest.StreamingListsOn, func(r *recoveryRun) {
			time.AfterFunc(2*time.Second, r.Inject(kubetest.Fault{Effect: kubetest.Boot}))
		}),
		start("StartOnANewCRD", kubetest.StreamingListsOn, func(r *recoveryRun) {
			time.AfterFunc(time.Second/2, r.Inject(kubetest.Fault{Code: http.StatusTooManyRequests, RetryAfter: time.Second, Verb: kubetest.Watch}))
		}),
		start("StartWithHeldHeaders", kubetest.StreamingListsOff, inject(kubetest.Fault{Effect: kubetest.HoldHeaders})),
		start("StartBehindABuffer", kubetest.StreamingListsOn, inject(kubetest.Fault{Effect: kubetest.Buffer})),
		start("StartOnASlowLink", kubetest.StreamingListsOn, inject(kubetest.Fault{Effect: kubetest.Slow, BytesPerSecond: 20})),
		start("StartWithLoopingPages", kubetest.StreamingListsOff, inject(kubetest.Fault{Effect: kubetest.LoopPages, Times: 1})),
		start("StartWithStreamingOff", kubetest.StreamingListsOff, healthy),
		start("StartWithOldEtcd", kubetest.StreamingListsFail, healthy),
		start("StartWithNoClosingBookmark", kubetest.StreamingListsUnfinished, healthy),
		start("StartWithLaggingCache", kubetest.StreamingListsLag, healthy),
		start("StartWithEmptyStreamingList", kubetest.StreamingListsEmpty, healthy),

		{name: "Quiet", clients: 5, play: recoveryQuiet, atMost: recoveryFigures{"watches/min": 0.2, "requests/min": 0.75, "relists": 0, "warned-clients": 0}},
		{
			name: "QuietNoBookmarks", server: kubetest.Options{BookmarkInterval: -1}, clients: 5, play: recoveryQuiet,
			atMost: recoveryFigures{"watches/min": 1, "requests/min": 1.5, "relists": 0, "warned-clients": 0},
		},
	}
}

type recoveryRun struct {
	*kubetest.Server
	t      *testing.T
	fleet  *recoveryFleet
	backup string // the version before any write
	before int    // the number of requests before the fault
}

func (c recoveryCase) measure(t *testing.T, client recoveryClient, clients int) (figures recoveryFigures) {
	synctest.Test(t, func(t *testing.T) {
		c.server.InMemory = true
		server, err := kubetest.NewServer(c.server)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(server.Close)
		r := &recoveryRun{Server: server, t: t}
		if c.atStart != nil {
			r.put("after")
			c.atStart(r)
			r.fleet = recoveryStart(t, client, server.Config, clients, 0)
			figures = r.fleet.delaysSince(time.Now())
			return
		}
		r.backup = server.Version()
		r.fleet = recoveryStart(t, client, server.Config, clients, time.Minute)
		time.Sleep(5 * time.Second)
		// An event just before the fault is the worst case for a client that waits for silence.
		r.put("before")
		if len(r.fleet.await("before")) < clients {
			t.Fatal("the clients did not sync")
		}
		r.before = len(server.Requests())
		figures = c.play(r)
	})
	return figures
}

func (r *recoveryRun) put(name string) {
	if _, err := r.Put(recoveryPod(name)); err != nil {
		r.t.Fatal(err)
	}
}

func (r *recoveryRun) requests() []kubetest.Request { return r.Requests()[r.before:] }

func (r *recoveryRun) perClient(n int) float64 { return float64(n) / float64(r.fleet.size) }

// relists returns when lists began. A list with a limit of one only asks for the server's version.
func (r *recoveryRun) relists() (times []time.Time) {
	for _, req := range r.requests() {
		if req.Query.Has("sendInitialEvents") || req.Verb == kubetest.List && req.Query.Get("limit") != "1" {
			times = append(times, req.Time)
		}
	}
	return times
}

// rewind restores a backup that is so old that one more write does not bring the clients' version back.
func (r *recoveryRun) rewind(restore func(version string) error) {
	r.put("lost")
	r.fleet.await("lost")
	if err := restore(r.backup); err != nil {
		r.t.Fatal(err)
	}
}

// recoveryAfter measures the first write after a fault that nobody lifts.
func recoveryAfter(fault func(*recoveryRun)) func(*recoveryRun) recoveryFigures {
	return func(r *recoveryRun) recoveryFigures {
		fault(r)
		r.put("after")
		figures := r.fleet.delaysSince(time.Now())
		figures["unwarned-clients"] = float64(r.fleet.size) - r.fleet.warnings()
		figures["requests/client"] = r.perClient(len(r.requests()))
		return figures
	}
}

func recoveryOutage(r *recoveryRun) recoveryFigures {
	r.Down()
	r.put("after")
	r.Expire()
	time.Sleep(time.Minute)
	if err := r.Up(); err != nil {
		r.t.Fatal(err)
	}
	figures := r.fleet.delaysSince(time.Now())
	figures["requests/client"] = r.perClient(len(r.requests()))

	relists, busiest := r.relists(), 0
	for first, last := 0, 0; last < len(relists); last++ {
		for relists[last].Sub(relists[first]) >= time.Second {
			first++
		}
		busiest = max(busiest, last-first+1)
	}
	figures["busiest-second-%"] = 100 * r.perClient(busiest)
	return figures
}

// recoveryRefusal is the outage with a server that answers, but only with an error.
func recoveryRefusal(fault kubetest.Fault) func(*recoveryRun) recoveryFigures {
	return func(r *recoveryRun) recoveryFigures {
		lift := r.Inject(fault)
		r.Disconnect()
		r.put("after")
		r.Expire()
		time.Sleep(time.Minute)
		refused := len(r.requests())
		lift()
		figures := r.fleet.delaysSince(time.Now())
		figures["refused/client"] = r.perClient(refused)
		return figures
	}
}

func recoveryQuiet(r *recoveryRun) recoveryFigures {
	const span = 6 * time.Hour
	time.Sleep(span)
	watches := slices.DeleteFunc(r.requests(), func(req kubetest.Request) bool { return req.Verb != kubetest.Watch })
	return recoveryFigures{
		"watches/min":    r.perClient(len(watches)) / span.Minutes(),
		"requests/min":   r.perClient(len(r.requests())) / span.Minutes(),
		"relists":        float64(len(r.relists())),
		"warned-clients": r.fleet.warnings(),
	}
}
