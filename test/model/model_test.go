package model_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream/pod"
)

var (
	histories = flag.Int("histories", 3000, "how many histories to run")
	firstSeed = flag.Uint64("from", 1, "the seed of the first history")
	oneSeed   = flag.Uint64("seed", 0, "run only the history with this seed, many times")
)

// replays is how often -seed runs its history: a seed fixes the script, but not the scheduler or the jitter.
const replays = 300

// mostFailures lets a long run find more than one rare fault.
const mostFailures = 5

func TestEveryHistoryKeepsTheContract(t *testing.T) { explore(t, *histories, simulate) }

// explore runs count histories on all cores, and stops after a few have failed.
func explore(t *testing.T, count int, play func(*rand.Rand) error) {
	if testing.Short() {
		count = (count + 9) / 10
	}
	if *oneSeed != 0 {
		count = min(count, replays)
	}
	// A history keeps almost nothing, so by default the collector would run every few of them.
	usual := debug.SetGCPercent(1000)
	t.Cleanup(func() { debug.SetGCPercent(usual) })
	var started, passed, failed atomic.Int64
	began, name := time.Now(), t.Name()
	t.Cleanup(func() { t.Logf("%d histories passed in %v", passed.Load(), time.Since(began).Round(time.Millisecond)) })
	for range runtime.GOMAXPROCS(0) {
		t.Run("worker", func(t *testing.T) {
			t.Parallel()
			for n := started.Add(1); n <= int64(count); n = started.Add(1) {
				seed := *firstSeed + uint64(n) - 1
				if *oneSeed != 0 {
					seed = *oneSeed
				}
				if err := inBubble(t, seed, play); err != nil {
					t.Errorf("seed %d: %v\nagain: go test ./test/model -run %s -seed %d", seed, err, name, seed)
					if failed.Add(1) >= mostFailures {
						started.Store(int64(count))
					}
					continue
				}
				if done := passed.Add(1); done%100_000 == 0 {
					t.Logf("%d so far", done)
				}
			}
		})
	}
}

func inBubble(t *testing.T, seed uint64, play func(*rand.Rand) error) (err error) {
	defer func() {
		// This is how synctest reports a goroutine that is left behind.
		if reason := recover(); reason != nil && err == nil {
			err = broken(10, "%v", reason)
		}
	}()
	synctest.Test(t, func(*testing.T) { err = play(rand.New(rand.NewPCG(seed, seed))) })
	return err
}

// simulate plays one history against cheap servers.
func simulate(rng *rand.Rand) error { return simulateWith(rng, func(*server) {}) }

func simulateWith(rng *rand.Rand, adjust func(*server)) error {
	h := newHistory(rng, newPlanOf(rng, 4))
	var servers []*server
	bookmarks := map[string]bool{}
	for _, origin := range h.plan.origins {
		s := newServer(rng)
		adjust(s)
		servers, h.truths[origin], bookmarks[origin] = append(servers, s), &s.truth, s.bookmarks
	}
	h.open = func(index int) source.Backend[pod.Summary] { return &backend{server: servers[index]} }
	h.exact = func(origin string) bool { return bookmarks[origin] }

	faulty := rng.IntN(8) > 0
	shake := func(index int) {
		h.note(line{who: "server", what: fmt.Sprintf("%q: %s", h.plan.origins[index], servers[index].shake(rng))})
	}
	if faulty && rng.IntN(3) == 0 {
		shake(0)
	}
	h.start()
	for steps := 10 + rng.IntN(40); steps > 0 && !h.fail(nil); steps-- {
		index := rng.IntN(len(servers))
		switch n := rng.IntN(1000); {
		case n < 1:
			flood(h, servers[index])
		case n < 400:
			for range 1 + rng.IntN(3) {
				servers[index].write(rng)
			}
		case n < 520 && faulty:
			shake(index)
		case n < 600:
			servers[index].recover()
		case n < 690:
			h.disturb()
		case n < 705:
			probeFaults(h, servers)
		case n < 760:
			synctest.Wait()
		default:
			h.sleep(time.Duration(rng.Int64N(int64(pick(rng, []time.Duration{50 * time.Millisecond, time.Second, 3 * time.Second, stallTimeout})))))
			h.checkAge()
		}
	}

	for _, s := range servers {
		s.recover()
		s.disarm()
	}
	h.converge()
	if h.plan.resumes() {
		resumeWithoutList(h, servers)
	}
	for index, s := range servers {
		if h.plan.paths[h.plan.origins[index]].has(audited) && !h.fail(nil) {
			loseWrites(h, s)
		}
	}
	h.stop()
	for _, s := range servers {
		if _, open, _ := s.counts(); open > 0 {
			h.fail(broken(10, "%d requests are still open", open))
		}
	}
	return h.verdict()
}

// flood fills every queue between a server and a paused reader.
func flood(h *history, s *server) {
	r := h.process.readers[0]
	r.locked(func() { r.pause = 3 * stallTimeout })
	writes := 500
	if h.plan.has(broadcast, relay) {
		writes = 2000
	}
	for range writes {
		s.write(h.rng)
	}
	h.sleep(2 * stallTimeout)
}

// probeFaults looks at the stream while outages last: it must not claim to be healthy.
func probeFaults(h *history, servers []*server) {
	for _, s := range servers {
		s.disarm()
	}
	h.note(line{who: "all", what: "probe"})
	healthy, _ := h.probe(3 * stallTimeout)
	for index, s := range servers {
		if _, _, down := s.counts(); down && healthy && h.attached[index] {
			h.fail(broken(7, "the stream is healthy, and the server of %q is down", h.plan.origins[index]))
		}
	}
}

// resumeWithoutList restarts a process that has caught up, whose cursors must then serve.
func resumeWithoutList(h *history, servers []*server) {
	lists := func() (sum int) {
		for _, s := range servers {
			n, _, _ := s.counts()
			sum += n
		}
		return sum
	}
	for _, s := range servers {
		if head, _, _ := s.now(); head.hasBroken() {
			return // only a list can tell whether the next program decodes it
		}
	}
	before := lists()
	h.restart("restarts with valid cursors")
	if healthy, _ := h.probe(stallTimeout / 2); !healthy || lists() != before {
		h.fail(fmt.Errorf("after a clean restart: healthy=%t, with %d lists", healthy, lists()-before))
	}
}

// loseWrites makes a watch drop events. An audit anywhere after it must repair the view.
func loseWrites(h *history, s *server) {
	h.note(line{who: "server", what: "writes are lost"})
	for _, r := range h.process.readers {
		r.locked(func() { r.misled = true })
	}
	h.dropping.Store(true)
	for range 3 {
		s.write(h.rng)
	}
	synctest.Wait()
	h.dropping.Store(false)
	for began := time.Now(); !h.fail(nil); {
		if healthy, _ := h.probe(3 * stallTimeout); healthy {
			return
		}
		if time.Since(began) > patience {
			h.fail(broken(7, "the lost writes have not been repaired after %v", patience))
		}
	}
}

// An audit needs one cursor, so this is the one kind of graph that cannot be right.
func TestEveryGraphThatAuditsAMergeIsRefusedBeforeItsFirstEvent(t *testing.T) {
	explore(t, 200, func(rng *rand.Rand) error {
		p := &plan{paths: map[string]*path{}, present: map[string]bool{}}
		p.graph = p.add(audited, p.grow(rng, 2+rng.IntN(2)))
		h := newHistory(rng, p)
		h.open = func(int) source.Backend[pod.Summary] { return &backend{server: newServer(rng)} }
		err := h.build(p.graph, nil).Each(context.Background(), func(event) error { return errors.New("an event came") })
		if err == nil || !strings.Contains(err.Error(), "before merging") && (!p.has(distinct, coarse) || !strings.Contains(err.Error(), "audit first")) {
			return fmt.Errorf("%v ended with %w", p, err)
		}
		return nil
	})
}
