package bench_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/source/kubetest"
)

// recoveryFigures are measurements, by unit.
type recoveryFigures map[string]float64

// A recoveryCase is one fault, played in simulated time to a fleet that is synced and healthy.
type recoveryCase struct {
	name    string
	server  kubetest.Options
	clients int
	play    func(*recoveryRun) recoveryFigures

	// atMost are kubestream's targets. If beatsInformer is set, the informer's figure of that unit is one too.
	atMost        recoveryFigures
	beatsInformer string
}

func recoveryCases() []recoveryCase {
	blackHole := recoverySilence((*kubetest.Server).BlackHole)
	stall := recoverySilence(func(s *kubetest.Server) {
		s.Inject(kubetest.Fault{Effect: kubetest.Stall, Scope: kubetest.OpenConnections})
	})
	within := func(seconds float64) recoveryFigures {
		return recoveryFigures{"worst-s": seconds, "unwarned-clients": 0}
	}
	quiet := recoveryFigures{"requests/min": 1.1, "relists": 0, "warned-clients": 0}
	refusal := func(name string, code int, retryAfter time.Duration) recoveryCase {
		fault := kubetest.Fault{Code: code, RetryAfter: retryAfter}
		return recoveryCase{name: name, clients: 1000, play: recoveryRefusal(fault), beatsInformer: "refused/client"}
	}
	return []recoveryCase{
		{name: "BlackHoleHTTP2", clients: 20, play: blackHole, atMost: within(30)},
		{name: "BlackHoleHTTP1", server: kubetest.Options{HTTP1: true}, clients: 20, play: blackHole, atMost: within(90)},
		{name: "StallWithPings", clients: 20, play: stall, atMost: within(90)},
		{name: "Down60s", clients: 1000, play: recoveryOutage, atMost: recoveryFigures{"median-s": 6, "worst-s": 15, "busiest-second-%": 45}},
		refusal("429For60s", http.StatusTooManyRequests, time.Second),
		refusal("429WithoutRetryAfter", http.StatusTooManyRequests, 0),
		refusal("503For60s", http.StatusServiceUnavailable, 0),
		{name: "Quiet", clients: 5, play: recoveryQuiet, atMost: quiet},
		{name: "QuietNoBookmarks", server: kubetest.Options{BookmarkInterval: -1}, clients: 5, play: recoveryQuiet, atMost: quiet},
	}
}

type recoveryRun struct {
	*kubetest.Server
	t      *testing.T
	fleet  *recoveryFleet
	before int // the number of requests before the fault
}

func (c recoveryCase) measure(t *testing.T, client recoveryClient, clients int) (figures recoveryFigures) {
	synctest.Test(t, func(t *testing.T) {
		c.server.InMemory = true
		server, err := kubetest.NewServer(c.server)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(server.Close)
		r := &recoveryRun{Server: server, t: t, fleet: recoveryStart(t, client, server.Config, clients, time.Minute)}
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

func recoverySilence(silence func(*kubetest.Server)) func(*recoveryRun) recoveryFigures {
	return func(r *recoveryRun) recoveryFigures {
		silence(r.Server)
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
	return recoveryFigures{
		"requests/min":   r.perClient(len(r.requests())) / span.Minutes(),
		"relists":        float64(len(r.relists())),
		"warned-clients": r.fleet.warnings(),
	}
}
