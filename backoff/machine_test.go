package backoff

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/kubestream/kubestream/internal/listwatch"
	"github.com/kubestream/kubestream/source"
)

func TestEveryTransition(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	class := func(c source.Class, text string) error { return &source.Error{Class: c, Err: errors.New(text)} }
	var (
		lost    = errors.New("lost")
		busy    = class(source.Busy, "busy")
		expired = class(source.Expired, "expired")
		refused = class(source.Refused, "refused")
		fatal   = class(source.Fatal, "fatal")
		wrong   = errors.New("wrong")
		shed    = &source.Error{Class: source.Busy, Overloaded: true, Err: errors.New("shed")}
		booting = &source.Error{Class: source.Refused, Unconfirmed: true, Err: errors.New("booting")}
		rewound = &source.Error{Class: source.Expired, Err: source.ErrRewound}

		now     = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
		fresh   = start("")
		healthy = state{phase: live{}, synced: true}
		stale   = state{phase: resuming{}, synced: true, reported: lost}
	)
	with := func(s state, change func(*state)) state {
		change(&s)
		return s
	}
	downFor := func(outage time.Duration) state {
		return with(stale, func(s *state) { s.pace.downSince, s.pace.downUntil = now.Add(-outage), now })
	}
	failed := func(err error, cursor string, watch listwatch.WatchResult) listwatch.Outcome {
		return listwatch.Outcome{End: listwatch.Failed, Err: err, Cursor: cursor, Watch: watch}
	}
	for name, c := range map[string]struct {
		from    state
		outcome listwatch.Outcome
		opts    Options
		to      phase
		report  error
		wait    time.Duration // at most
	}{
		"a list goes live":   {from: fresh, outcome: listwatch.Outcome{End: listwatch.Live, Cursor: "7"}, to: live{}},
		"a resume goes live": {from: stale, outcome: listwatch.Outcome{End: listwatch.Live, Cursor: "9"}, to: live{}},
		"a routine end is resumed in silence": {
			from: healthy, outcome: listwatch.Outcome{End: listwatch.Closed, Cursor: "9", Watch: listwatch.Served}, to: resuming{}, wait: 250 * ms,
		},
		"a routine end without a cursor is listed": {
			from: healthy, outcome: listwatch.Outcome{End: listwatch.Closed, Watch: listwatch.Served}, to: listing{}, wait: 250 * ms,
		},
		"a routine end does not let a stale stream skip the replay": {
			from: stale, outcome: listwatch.Outcome{End: listwatch.Closed, Cursor: "9", Watch: listwatch.Served}, to: resuming{}, wait: 250 * ms,
		},
		"a list is made on request": {
			from: healthy, outcome: listwatch.Outcome{End: listwatch.NeedsList, Cursor: "9"}, to: listing{After: "9"}, wait: 250 * ms,
		},
		"a wrong view is listed from the store": {
			from: healthy, outcome: listwatch.Outcome{End: listwatch.Wrong, Err: wrong, Cursor: "9"}, to: listing{After: "9", Uncached: true}, report: wrong, wait: 500 * ms,
		},
		"and so is every later list": {
			from: with(healthy, func(s *state) { s.viewWasWrong = true }), outcome: failed(expired, "9", listwatch.Served),
			to: listing{After: "9", Uncached: true}, report: expired, wait: 500 * ms,
		},
		"a lost watch is resumed": {
			from: healthy, outcome: failed(lost, "9", listwatch.Served), to: resuming{}, report: lost, wait: 500 * ms,
		},
		"a known reason is not reported again": {
			from: with(stale, func(s *state) { s.pace.lost = 2 }), outcome: failed(lost, "7", 0), to: resuming{}, wait: 2 * s,
		},
		"a new reason is": {from: stale, outcome: failed(busy, "7", 0), to: resuming{}, report: busy, wait: s},
		"an expiry at the end of an outage is no news": {
			from: stale, outcome: failed(expired, "7", listwatch.Unanswered), to: listing{After: "7"}, wait: 500 * ms,
		},
		"the relists after an outage are spread over a third of it": {
			from: downFor(30 * s), outcome: failed(expired, "7", listwatch.Unanswered), to: listing{After: "7"}, wait: 10 * s,
		},
		"but over no more than 20 s": {
			from: downFor(time.Hour), outcome: listwatch.Outcome{End: listwatch.NeedsList, Cursor: "7"}, to: listing{After: "7"}, wait: 20 * s,
		},
		"a resume after an outage is not put off": {
			from: downFor(time.Hour), outcome: failed(busy, "7", 0), to: resuming{}, report: busy, wait: s,
		},
		"a server that went back is listed as a reset": {
			from: healthy, outcome: failed(rewound, "9", listwatch.Served), to: listing{After: "9", Rewound: true}, report: rewound, wait: 500 * ms,
		},
		"a failed list remembers the reset": {
			from: with(stale, func(s *state) { s.phase = listing{After: "9", Rewound: true} }), outcome: failed(lost, "", 0),
			to: listing{After: "9", Rewound: true}, wait: 500 * ms,
		},
		"a list is not repeated because its watch failed": {
			from: fresh, outcome: failed(lost, "7", listwatch.Unanswered), to: resuming{}, report: lost, wait: 500 * ms,
		},
		"a rejected cursor is tried once more": {
			from: stale, outcome: failed(lost, "7", listwatch.Rejected), to: resuming{Rejected: true}, wait: s,
		},
		"and is then given up": {
			from: with(stale, func(s *state) { s.rejections = 1 }), outcome: failed(lost, "7", listwatch.Rejected), to: listing{After: "7"}, wait: s,
		},
		"but not for an overloaded server": {
			from: with(stale, func(s *state) { s.rejections = 1 }), outcome: failed(shed, "7", listwatch.Rejected),
			to: resuming{}, report: shed, wait: 3 * s,
		},
		"one empty watch is no failure": {
			from: healthy, outcome: listwatch.Outcome{End: listwatch.Closed, Err: busy, Cursor: "9", Watch: listwatch.Rejected},
			to: resuming{Rejected: true}, wait: 250 * ms,
		},
		"two are": {
			from: with(healthy, func(s *state) { s.rejections = 1 }), outcome: listwatch.Outcome{End: listwatch.Closed, Err: busy, Cursor: "9", Watch: listwatch.Rejected},
			to: listing{After: "9"}, report: busy, wait: s,
		},
		"a refusal before the first sync is the end": {from: fresh, outcome: failed(refused, "", 0), to: ended{refused}},
		"unless the caller keeps trying": {
			from: fresh, outcome: failed(refused, "", 0), opts: Options{KeepTrying: true}, to: listing{}, report: refused, wait: s,
		},
		"a server that may be starting is retried in silence": {from: fresh, outcome: failed(booting, "", 0), to: listing{}, wait: s},
		"for three seconds": {
			from: with(fresh, func(s *state) { s.pace.graceStarted = now.Add(-startUpGrace) }), outcome: failed(booting, "", 0), to: ended{booting},
		},
		"a refusal after the first sync is retried": {
			from: healthy, outcome: failed(refused, "9", listwatch.Unanswered), to: resuming{}, report: refused, wait: s,
		},
		"a fatal error is the end":       {from: healthy, outcome: failed(fatal, "9", listwatch.Served), to: ended{fatal}},
		"a finite backend ends in peace": {from: healthy, outcome: failed(source.ErrDone, "9", listwatch.Served), to: ended{}},
	} {
		t.Run(name, func(t *testing.T) {
			to, move := next(c.from, c.outcome, c.opts, now)
			show := func(p phase, report error, wait time.Duration) string {
				return fmt.Sprintf("%T%+v, reporting %v, within %v", p, p, report, wait)
			}
			if to.phase != c.to || !errors.Is(move.report, c.report) || move.wait.most != c.wait {
				t.Errorf("got  %s\nwant %s", show(to.phase, move.report, move.wait.most), show(c.to, c.report, c.wait))
			}
		})
	}
}
