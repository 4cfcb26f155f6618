package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

const (
	// minInterval refuses an interval such as 60, which is 60 ns and would list without pause.
	minInterval = 100 * time.Millisecond

	// mostFailures is how many audits must fail in a row for the stream to go Stale.
	mostFailures = 3
)

// Periodic passes events on, and audits their view against b about every interval, give or
// take a quarter. Each audit is one to three full lists, most of them from etcd. The least interval is 100 ms.
// The events of in must come from b alone, so audit each input before merging.
//
// If the view is wrong, or has been behind at the same cursor for two audits, the stream
// goes Stale with the report as its reason, lists again, and emits the difference. From then on
// all its lists read past the server's cache. If three audits fail in a row, or if in has no
// source that can list again, the stream stays Stale until an audit succeeds.
func Periodic[T any](in stream.Pipeline[T], b source.Backend[T], interval time.Duration, opts Options[T]) stream.Pipeline[T] {
	opts.Logger = cmp.Or(opts.Logger, zap.NewNop())
	return func(ctx context.Context, out chan<- stream.Event[T]) error {
		if b == nil {
			return errNoBackend
		}
		if interval < minInterval {
			return pipe.AsMistake(fmt.Errorf("the audit interval is %v, and must be at least %v", interval, minInterval))
		}
		a := &auditor[T]{backend: b, opts: opts, interval: interval, to: stream.NewEmitter(ctx, out)}
		return pipe.Connect(scope.Audited(ctx, &a.sources), in, func(events <-chan stream.Event[T]) error { return a.run(ctx, events) })
	}
}

// An auditor is one run of Periodic. While its reader holds it up, it starts no audit: the view is then late, but not wrong.
type auditor[T any] struct {
	backend  source.Backend[T]
	opts     Options[T]
	interval time.Duration
	sources  scope.Relister
	to       *stream.Emitter[T]

	view   stream.View[T]    // without the origin
	first  []stream.Event[T] // the events that take holds back
	origin *string           // nil while it does
	resets int

	stuckAt  string // the cursor at which the last audit found the view behind
	finding  error  // why a repair was requested, until the source has taken the request
	failures int    // in a row
	alarm    error  // why the auditor itself keeps the stream Stale
}

// A result is that of an audit of the view as it was at this cursor, after this many resets.
type result struct {
	cursor string
	resets int
	report Report
	err    error
}

func (a *auditor[T]) run(ctx context.Context, events <-chan stream.Event[T]) error {
	var audits sync.WaitGroup
	defer audits.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	pause := func() time.Duration { return a.interval*3/4 + rand.N(a.interval/2) }
	timer := time.NewTimer(pause())
	defer timer.Stop()
	results := make(chan result, 1)
	for {
		due, finished := timer.C, results
		if !a.view.Settled() {
			due, finished = nil, nil
		}
		var err error
		select {
		case ev, open := <-events:
			if !open {
				return a.passFirst()
			}
			err = a.take(ev)
		case <-due:
			if !a.view.Health().OK() {
				timer.Reset(pause())
				continue
			}
			view, resets := a.view.Clone(), a.resets
			audits.Go(func() { results <- a.audit(ctx, view, resets) })
		case found := <-finished:
			timer.Reset(pause())
			if ctx.Err() == nil {
				err = a.setAlarm(a.judge(found))
			}
		}
		if err != nil {
			return err
		}
	}
}

var errMerged = pipe.Mistake("a merge cannot be audited, because its inputs have separate cursors: audit each input before merging")

// take holds the first events back, until a marker has said something of the health. That shows whether the input is a merge.
func (a *auditor[T]) take(ev stream.Event[T]) error {
	if a.origin != nil {
		return a.pass(ev)
	}
	a.first = append(a.first, ev)
	if ev.Continues || ev.Health.Equal(stream.Health{}) {
		return nil
	}
	return a.passFirst()
}

func (a *auditor[T]) passFirst() error {
	if len(a.first) == 0 {
		return nil
	}
	first, origin := a.first, a.first[0].Key.Origin
	a.first, a.origin = nil, &origin
	if isMerged(first) {
		return errMerged
	}
	for _, held := range first {
		if err := a.pass(held); err != nil {
			return err
		}
	}
	return nil
}

// isMerged reports whether the first events show that events may come from several origins.
func isMerged[T any](batch []stream.Event[T]) bool {
	last := &batch[len(batch)-1]
	for member := range last.Health.Members() {
		if member != last.Key.Origin {
			return true
		}
	}
	// A merge whose members come and go has a health of its own, even while it has no member.
	plain := stream.Health{Synced: last.Health.Synced, Err: last.Health.Err}
	if last.Key.Origin == "" && !last.Health.Equal(plain) {
		return true
	}
	return slices.ContainsFunc(batch, func(ev stream.Event[T]) bool { return ev.Key.Origin != last.Key.Origin })
}

func (a *auditor[T]) pass(ev stream.Event[T]) error {
	if ev.Key.Origin != *a.origin {
		return errMerged
	}
	own := ev
	own.Key.Origin = ""
	alone := a.view.Settled() && !ev.Continues
	a.view.Apply(own)
	if ev.Type == stream.Synced && ev.Cause == stream.Reset {
		a.resets++
	}
	if ev.Type == stream.Stale && a.finding != nil && errors.Is(ev.Err, a.finding) {
		// The source is stale itself now, and stays so until it has repaired the view.
		a.alarm, a.finding = nil, nil
		if alone {
			return nil // the reader has heard this already
		}
	}

	if a.alarm == nil || !ev.Type.IsMarker() {
		return a.to.Send(ev)
	}
	// The input knows nothing of the alarm, so its markers must not end it.
	ev.Health.Err = cmp.Or(ev.Health.Err, a.alarm)
	if ev.Type != stream.Synced {
		return a.to.Send(ev)
	}
	stale := ev
	stale.Type, stale.Cause, stale.Err, ev.Continues = stream.Stale, 0, a.alarm, true
	if err := a.to.Send(ev); err != nil {
		return err
	}
	return a.to.Send(stale)
}

// audit runs on a goroutine of its own, so that events keep flowing.
func (a *auditor[T]) audit(ctx context.Context, view *stream.View[T], resets int) result {
	found := result{cursor: view.Cursor(""), resets: resets}
	found.report, found.err = compare(ctx, a.backend, view, a.opts)
	if found.err == nil && a.opts.Report != nil {
		a.opts.Report(found.report)
	}
	return found
}

// judge asks for a repair if one is needed, and returns the reason to keep the stream Stale, if there is one.
func (a *auditor[T]) judge(found result) (alarm error) {
	log, report := a.opts.Logger, zap.Stringer("report", found.report)
	if found.err != nil {
		log.Warn("the audit failed", zap.Error(found.err))
		a.failures++
		if a.failures != mostFailures {
			return a.alarm
		}
		a.sources.Relist(nil) // the watch may be open to a server that has lost its storage
		return fmt.Errorf("%d audits in a row have failed: %w", mostFailures, found.err)
	}
	a.failures = 0

	stuck := found.report.Behind > 0 && a.view.Cursor("") == found.cursor
	frozen := stuck && a.stuckAt == found.cursor
	a.stuckAt = ""
	if stuck {
		a.stuckAt = found.cursor
	}
	switch {
	case a.resets != found.resets: // the audited view was of a history that has been undone
	case found.report.Verdict == Mismatch || frozen:
		log.Warn("the audit found the view wrong", report)
		if a.finding == nil {
			a.finding = fmt.Errorf("audit: %s", found.report)
		}
		a.sources.Relist(a.finding)
		return a.finding
	case a.finding != nil && found.report.Verdict == Inconclusive:
		return a.alarm
	}
	a.finding = nil
	log.Info("audited", report)
	return nil
}

// setAlarm sends Stale when an alarm begins, and Synced when it ends.
func (a *auditor[T]) setAlarm(alarm error) error {
	changed := (alarm == nil) != (a.alarm == nil)
	a.alarm = alarm
	if !changed || !a.view.Health().OK() {
		return nil // if the input is stale itself, its own Synced comes later
	}
	ev := stream.Event[T]{Type: stream.Synced, Cause: stream.Resumed, Key: stream.Key{Origin: *a.origin}, Cursor: a.view.Cursor("")}
	ev.Health = stream.Health{Synced: true, Err: alarm}
	if alarm != nil {
		ev.Type, ev.Cause, ev.Err = stream.Stale, 0, alarm
	}
	return a.to.Send(ev)
}
