package model_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/derive"
	"github.com/kubestream/kubestream/stream/pod"
)

var joinHistories = flag.Int("join-histories", 150, "how many histories of joins to run")

func TestEveryJoinEqualsItsFunctionComputedFromScratch(t *testing.T) {
	explore(t, *joinHistories, simulateJoin)
}

var errKilled = errors.New("the pipeline has failed")

// A joinHistory runs a random graph of joins on servers that fail, and chooses the order
// in which the joins get the batches of their inputs.
type joinHistory struct {
	rng     *rand.Rand
	plan    *joinPlan
	servers []*server
	exact   bool // batches go in one at a time, and the oracle sees every moment

	mu      sync.Mutex
	taps    []*tap
	oracles []*joinOracle // one for each run of a join
	top     *joinOracle
	steps   []string
	failure error
}

func simulateJoin(rng *rand.Rand) error {
	h := &joinHistory{rng: rng, exact: rng.IntN(4) > 0}
	h.plan = newJoinPlan(rng, 0, !h.exact)
	for range joinServers {
		s := newServer(rng)
		h.servers = append(h.servers, s)
		if rng.IntN(6) == 0 {
			s.shake(rng)
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		// A join ends if an input is refused at the start. It is then run again.
		for join := h.join(h.plan); pipe.Sleep(ctx, time.Second) == nil; {
			_ = join.Each(ctx, func(stream.Event[fact]) error { return nil })
		}
	})
	time.Sleep(time.Second)

	for steps := 20 + rng.IntN(60); steps > 0 && h.verdict() == nil; steps-- {
		switch n, s := rng.IntN(100), pick(rng, h.servers); {
		case n < 35:
			for range 1 + rng.IntN(3) {
				s.write(rng)
			}
		case n < 45:
			s.shake(rng)
		case n < 55:
			s.recover()
		case n < 65:
			time.Sleep(time.Duration(rng.Int64N(int64(pick(rng, []time.Duration{time.Second, stallTimeout})))))
		default:
			h.deliver(1+rng.IntN(12), true)
		}
	}
	h.converge()
	cancel()
	running.Wait()
	for _, s := range h.servers {
		if _, open, _ := s.counts(); open > 0 {
			return fmt.Errorf("%d requests are still open", open)
		}
	}
	return h.verdict()
}

// converge ends the faults, and waits until every result is there and healthy.
func (h *joinHistory) converge() {
	for _, s := range h.servers {
		s.recover()
		s.disarm()
	}
	for range 100 {
		time.Sleep(stallTimeout / 2)
		h.deliver(10_000, false)
		done := false
		h.locked(func() {
			failed := false
			for key := range h.top.demanded {
				failed = failed || h.top.watches[key] == nil || !h.top.watches[key].listed
			}
			done = h.failure != nil || !h.top.ended && !h.top.held && !failed && h.top.output.Health().OK()
		})
		if done {
			return
		}
	}
	h.locked(func() { h.fail(errors.New("the join did not recover")) })
}

// deliver lets batches through, and judges every join that is running.
func (h *joinHistory) deliver(count int, faulty bool) {
	for ; count > 0 && h.verdict() == nil; count-- {
		synctest.Wait()
		t, d := h.choose(faulty)
		if t == nil {
			return
		}
		for more := true; t != nil && more; {
			select {
			case t.through <- d:
			case <-t.ctx.Done():
			}
			more = !h.exact && h.rng.IntN(3) > 0
			if more {
				t, d = h.choose(faulty)
			}
		}
		synctest.Wait()
		h.locked(func() {
			h.oracles = slices.DeleteFunc(h.oracles, func(o *joinOracle) bool { return o.ended })
			for _, o := range h.oracles {
				// The oracle does not tell a skipped object from an absent one, but Get does.
				h.fail(o.judge(h.exact, !d.hasSkipped()))
			}
		})
	}
}

// choose takes one of the deliveries that are waiting, and tells the oracle of it.
func (h *joinHistory) choose(faulty bool) (*tap, delivery) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.taps = slices.DeleteFunc(h.taps, func(t *tap) bool { return t.ctx.Err() != nil })
	ready := slices.DeleteFunc(slices.Clone(h.taps), func(t *tap) bool { return len(t.waiting) == 0 })
	if len(ready) == 0 {
		return nil, delivery{}
	}
	t := pick(h.rng, ready)
	d := t.waiting[0]
	t.waiting = t.waiting[1:]
	if faulty && t.onDemand && h.rng.IntN(15) == 0 {
		d = delivery{err: errKilled}
	}
	if d.batch == nil {
		h.taps = slices.DeleteFunc(h.taps, func(other *tap) bool { return other == t })
	}
	t.note(d)
	h.steps = append(h.steps, fmt.Sprint(t.name, ": ", d.batch, d.err))
	return t, d
}

// fail needs the lock.
func (h *joinHistory) fail(err error) {
	if err != nil && h.failure == nil {
		h.failure = fmt.Errorf("%w\nexact=%t, %v\n%s", err, h.exact, h.plan, strings.Join(h.steps[max(0, len(h.steps)-30):], "\n"))
	}
}

func (h *joinHistory) verdict() (err error) {
	h.locked(func() { err = h.failure })
	return err
}

// join returns a pipeline whose every run is judged by the checker and by a new oracle.
func (h *joinHistory) join(plan *joinPlan) stream.Pipeline[fact] {
	return func(ctx context.Context, out chan<- stream.Event[fact]) error {
		o := &joinOracle{plan: plan, watches: map[stream.Key]*mirror{}, adopted: map[int]bool{len(plan.levels) - 1: true}}
		join := h.build(o)
		h.locked(func() {
			h.oracles = append(h.oracles, o)
			if plan == h.plan {
				h.top = o
			}
		})
		err := sourcetest.Check(join).Each(ctx, func(ev stream.Event[fact]) error {
			h.locked(func() { o.output.Apply(ev) })
			return stream.Send(ctx, out, ev)
		})
		h.locked(func() {
			o.ended = true
			if ctx.Err() == nil && (source.ClassOf(err) != source.Refused || h.exact && o.output.Health().Synced) {
				h.fail(fmt.Errorf("the join has ended: %w", err))
			}
		})
		return err
	}
}

func (h *joinHistory) build(o *joinOracle) (last stream.Pipeline[fact]) {
	b := &builtJoin{onDemand: derive.OnDemand(func(key stream.Key) stream.Pipeline[fact] {
		m := &mirror{}
		h.locked(func() { o.watches[key] = m })
		// The namespaces are on different servers, so that some reads fail while others work.
		all := h.facts(strings.Index("mn", key.Namespace), key.Name == "p")
		return h.tapped("watch of "+key.String(), m, true, all)
	})}
	for n, s := range o.plan.sources {
		o.sources = append(o.sources, &mirror{})
		b.add(h.tapped(fmt.Sprint("source ", n), o.sources[n], false, h.source(s)))
	}
	for n := range o.plan.levels {
		o.levels, o.called = append(o.levels, &oracleLevel{}), append(o.called, map[stream.Key]int{})
		last = b.level(&o.plan.levels[n], func(key stream.Key) { h.locked(func() { o.called[n][key]++ }) })
		b.add(h.delayed(fmt.Sprint("start of level ", n), func() { o.adopted[n] = true }, last))
	}
	return last
}

func (h *joinHistory) source(s joinSource) stream.Pipeline[fact] {
	one, other := h.facts(s.server, s.keepTrying), h.facts((s.server+1)%joinServers, s.keepTrying)
	switch s.shape {
	case "merge":
		return stream.Merge(map[string]stream.Pipeline[fact]{"a": one, "b": other})
	case "mergeEach":
		memberList := stream.Filter(one, func(f fact) bool { return f.ref == "p" })
		return stream.MergeEach(memberList, func(stream.Key) stream.Pipeline[fact] { return other })
	case "join":
		return h.join(s.join)
	default:
		return one
	}
}

func (h *joinHistory) facts(server int, keepTrying bool) stream.Pipeline[fact] {
	return func(ctx context.Context, out chan<- stream.Event[fact]) error {
		facts := source.Project[pod.Summary](&backend{server: h.servers[server]}, factOf)
		return kubestream.Pipeline(facts, kubestream.Options[fact]{StallTimeout: stallTimeout, KeepTrying: keepTrying})(ctx, out)
	}
}
