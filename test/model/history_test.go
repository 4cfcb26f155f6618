package model_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

// patience is well above the longest backoff.
const patience = 10 * time.Minute

var errStopped = errors.New("the process is stopping")

// A history is one seeded trial: a plan, the processes that run it one after another, and their verdict.
type history struct {
	rng    *rand.Rand
	plan   *plan
	truths map[string]*truth
	open   func(index int) source.Backend[pod.Summary]
	exact  func(origin string) bool // whether its server tells of every version

	memberList memory.Collection[int]
	on         []bool      // by switch
	attached   []bool      // by server
	dropping   atomic.Bool // the wrapped backends lose events
	disk       disk
	filter     func(state) bool // the changing filter of this process
	process    *process
	began      time.Time

	mu      sync.Mutex
	lines   []line
	failure error
}

// A line of the trace is formatted only if the history fails.
type line struct {
	at        time.Time
	who, what string
	ev        *event
}

func newHistory(rng *rand.Rand, p *plan) *history {
	h := &history{rng: rng, plan: p, truths: map[string]*truth{}, attached: make([]bool, len(p.origins)), began: time.Now()}
	h.on = make([]bool, p.switches)
	for number := range h.on {
		if rng.IntN(4) > 0 {
			h.toggle(number)
		}
	}
	h.noteAttached()
	return h
}

func (h *history) note(l line) {
	h.mu.Lock()
	defer h.mu.Unlock()
	l.at = time.Now()
	if h.failure == nil {
		h.lines = append(h.lines, l)
	}
}

// fail keeps the first failure, and reports whether there has been one.
func (h *history) fail(err error) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failure == nil {
		h.failure = err
	}
	return h.failure != nil
}

func (h *history) verdict() error {
	if !h.fail(nil) {
		return nil
	}
	const shown = 60
	var trace strings.Builder
	for _, l := range h.lines[max(0, len(h.lines)-shown):] {
		if ev := l.ev; ev != nil {
			l.what = fmt.Sprintf("%v %s at %q continues=%t", *ev, ev.UID, ev.Cursor, ev.Continues)
			if ev.Type.IsMarker() {
				l.what += fmt.Sprintf(" %+v", ev.Health)
			}
		}
		fmt.Fprintf(&trace, "\n%9.3fs %-7s %s", l.at.Sub(h.began).Seconds(), l.who, l.what)
	}
	return fmt.Errorf("%w\nplan: %v%s", h.failure, h.plan, &trace)
}

// toggle attaches or detaches an input of a MergeEach.
func (h *history) toggle(number int) {
	h.on[number] = !h.on[number]
	if h.on[number] {
		h.memberList.Put("", switchName(number), number)
	} else {
		h.memberList.Delete("", switchName(number))
	}
	h.noteAttached()
}

func (h *history) noteAttached() {
	for _, path := range h.plan.paths {
		h.attached[path.index] = !slices.ContainsFunc(path.switches, func(number int) bool { return !h.on[number] })
	}
}

// A process is one run of the plan.
type process struct {
	ctx     context.Context
	stop    context.CancelCauseFunc
	group   sync.WaitGroup
	readers []*reader
	shared  stream.Broadcast[pod.Summary]
	ended   chan struct{} // closed when the first reader's stream has
}

func (h *history) start() {
	p := &process{ended: make(chan struct{})}
	p.ctx, p.stop = context.WithCancelCause(context.Background())
	h.process = p
	h.filter = pick(h.rng, filters)
	r := h.newReader("reader", h.rng)
	r.filter = h.filter
	p.readers = []*reader{r}

	var savers []saver
	if h.plan.has(checkpoints) {
		savers = []saver{checkpoint.New(&h.disk, checkpoint.Options[pod.Summary]{ChangesOnly: h.plan.has(changesOnly)})}
		h.disk.boot(r)
		if h.plan.has(changesOnly) {
			r.inherit(h.disk.saved, h.disk.partial)
		}
	}
	events := h.build(h.plan.graph, savers)
	run := func() error { return r.read(p.ctx, events) }
	switch {
	case savers != nil:
		run = func() error {
			return savers[0].Run(p.ctx, r.track(events), func(ev event) error {
				h.disk.enter(ev)
				return r.handle(p.ctx, ev)
			})
		}
	case h.plan.has(broadcast):
		p.group.Go(func() { _ = p.shared.Run(p.ctx, events) }) // the subscribers get its error
		run = func() error { return r.read(p.ctx, p.shared.Subscribe()) }
	}
	p.group.Go(func() {
		defer close(p.ended)
		h.fail(r.checkEnd(p.ctx, run()))
	})
}

func (h *history) subscribe() {
	p := h.process
	r := h.newReader(fmt.Sprint("late", len(p.readers)), h.rng)
	p.readers = append(p.readers, r)
	p.group.Go(func() { h.fail(r.checkEnd(p.ctx, r.read(p.ctx, p.shared.Subscribe()))) })
}

func (h *history) stop() {
	before := time.Now()
	h.process.stop(errStopped)
	h.process.group.Wait()
	if took := time.Since(before); took > 20*time.Millisecond { // each disk takes a little
		h.fail(broken(10, "stopping took %v", took))
	}
}

func (h *history) restart(why string) {
	h.note(line{who: "process", what: why})
	h.stop()
	h.start()
}

// sleep lets time pass. A process that was refused before it had synced is then started again.
func (h *history) sleep(d time.Duration) {
	time.Sleep(d)
	select {
	case <-h.process.ended:
		h.restart("starts again")
	default:
	}
}

// disturb does something to the process or its inputs that the plan allows.
func (h *history) disturb() {
	readers := h.process.readers
	switch n := h.rng.IntN(6); {
	case n < 2 && h.plan.has(checkpoints):
		h.restart("restarts")
	case n < 3 && h.plan.has(checkpoints):
		h.disk.crash()
		h.restart("crashes")
	case n < 2 && h.plan.has(broadcast) && len(readers) < 3:
		h.subscribe()
	case n < 5 && h.plan.has(mergeEach):
		h.disturbMemberList()
	default:
		r, pause := pick(h.rng, readers), time.Duration(h.rng.Int64N(int64(3*stallTimeout)))
		r.locked(func() { r.pause = pause })
	}
}

func (h *history) disturbMemberList() {
	if h.rng.IntN(6) == 0 {
		// Its changes then come as one list.
		h.memberList.Fail(errCut)
		defer h.memberList.Fail(nil)
		defer h.memberList.Compact()
	}
	for range 1 + h.rng.IntN(2) {
		number := h.rng.IntN(len(h.on))
		h.toggle(number)
		h.note(line{who: "member list", what: fmt.Sprintf("%s attached=%t", switchName(number), h.on[number])})
	}
}

// probe gives the readers time to notice any stall. Then each must have the present, or know that it has not.
func (h *history) probe(wait time.Duration) (healthy bool, alarms int) {
	h.sleep(0)
	p, began := h.process, time.Now()
	for _, r := range p.readers {
		r.hurry(true)
	}
	time.Sleep(wait)
	// A stream that has only just resumed may still be catching up, as behind a debounce.
	const catchingUp = time.Second
	for before := -1; before != p.alarms(); {
		before = p.alarms()
		time.Sleep(catchingUp)
		synctest.Wait()
		if waited := time.Since(began); waited > wait+patience {
			h.fail(broken(7, "the health is still changing after %v", waited))
			break
		}
	}
	select {
	case <-p.ended:
		return false, 0
	default:
	}

	var origins []string
	for index, origin := range h.plan.origins {
		if h.attached[index] {
			origins = append(origins, origin)
		}
	}
	healthy = true
	for _, r := range p.readers {
		r.locked(func() {
			h.fail(r.checkCurrent(origins, func(origin string) bool { return !h.plan.has(noProgress) && h.exact(origin) }))
			h.fail(r.checkSkippedNow(origins))
			if h.plan.has(checkpoints) && r.health.OK() {
				h.fail(h.disk.checkLedger(r.view))
			}
			healthy = healthy && r.health.OK()
		})
		r.hurry(false)
	}
	return healthy, p.alarms()
}

// alarms counts the Synced and Stale events of all readers.
func (p *process) alarms() (sum int) {
	for _, r := range p.readers {
		r.locked(func() { sum += r.alarms })
	}
	return sum
}

// converge is the end of every history, once the faults are over: the stream recovers, and then keeps quiet.
func (h *history) converge() {
	const wait = 2 * stallTimeout
	h.note(line{who: "all", what: "the faults are over"})
	if h.plan.has(audited) {
		h.sleep(2 * time.Minute) // an audit that hangs fails only after this long
	}
	healthy, alarms := h.probe(wait)
	for began := time.Now(); !healthy && !h.fail(nil); healthy, alarms = h.probe(wait) {
		if time.Since(began) > patience {
			h.fail(broken(7, "the stream has not recovered after %v", patience))
		}
	}
	if healthy, later := h.probe(wait); !healthy || later != alarms {
		h.fail(broken(7, "a quiet server caused Stale or Synced"))
	}
}
