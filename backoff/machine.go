package backoff

import (
	"cmp"
	"errors"
	"time"

	"github.com/kubestream/kubestream/internal/listwatch"
	"github.com/kubestream/kubestream/source"
)

// A phase is what the reconnector does next. Each holds the data for its own step.
//
//	listing ───┐
//	           ├──► live ──► (a wait) ──► resuming, or listing if the cursor is of no use
//	resuming ──┘
//
// A failure in listing or resuming leads to the same wait and the same choice. Any phase can lead to ended.
type phase interface{ isPhase() }

type (
	listing  listwatch.Listing
	resuming listwatch.Resuming
	live     struct{}
	ended    struct{ err error }
)

func (listing) isPhase()  {}
func (resuming) isPhase() {}
func (live) isPhase()     {}
func (ended) isPhase()    {}

// A state is a phase, and what the run remembers through all phases.
type state struct {
	phase phase

	synced       bool  // the run has been live
	viewWasWrong bool  // the view has been found wrong, so lists read past the server's cache
	reported     error // the failure that the reader knows of; nil while there is none
	rejections   int   // watches in a row that the server has rejected
	pace         pace
}

// A move is what happens on the way to the next phase.
type move struct {
	report error // to send to the reader, if it is not nil
	wait   span
}

// mostRejections is after how many rejected watches the cursor is given up for a list.
const mostRejections = 2

func start(savedCursor string) state {
	if savedCursor != "" {
		return state{phase: resuming{}}
	}
	return state{phase: listing{}}
}

// next makes every transition. It depends on nothing but its arguments.
func next(s state, o listwatch.Outcome, opts Options, now time.Time) (state, move) {
	_, wasResuming := s.phase.(resuming)
	s.reported = cmp.Or(o.Reported, s.reported)
	s, m := s.after(o, opts, now)
	if _, lists := s.phase.(listing); lists && wasResuming {
		var turn span
		s.pace, turn = s.pace.beforeRelist(opts)
		m.wait = m.wait.atLeast(turn)
	}
	return s, m
}

func (s state) after(o listwatch.Outcome, opts Options, now time.Time) (state, move) {
	if o.Watch == listwatch.Served {
		s.rejections = 0
	} else if s.rejectsCursor(o) {
		s.rejections++
	}
	if o.End == listwatch.Closed && o.Watch == listwatch.Rejected && (s.rejections > 1 || s.reported != nil) {
		o.End = listwatch.Failed
	}

	switch o.End {
	case listwatch.Live:
		s.phase = live{}
		s.synced, s.reported = true, nil
		s.pace = s.pace.connected(now)
		return s, move{}
	case listwatch.Closed:
		s.phase = s.retry(o)
		// A server that shuts down ends all its watches together.
		return s, move{wait: opts.Lost.span(0).halved()}
	case listwatch.NeedsList:
		s.phase = s.relist(o)
		return s, move{wait: opts.Lost.span(0).halved()}
	case listwatch.Wrong:
		var wait span
		s.pace, wait = s.pace.failed(&source.Error{Class: source.Expired}, opts, now)
		s.viewWasWrong, s.reported = true, o.Err
		s.phase = s.relist(o)
		return s, move{report: o.Err, wait: wait}
	default:
		return s.failed(o, opts, now)
	}
}

func (s state) failed(o listwatch.Outcome, opts Options, now time.Time) (state, move) {
	class := source.ClassOf(o.Err)
	if errors.Is(o.Err, source.ErrDone) {
		return state{phase: ended{}}, move{}
	}
	if !s.synced {
		pace, wait, quiet := s.pace.starting(o.Err, opts, now)
		s.pace = pace
		if quiet {
			s.phase = s.retry(o)
			return s, move{wait: wait}
		}
	}
	if class == source.Fatal || class == source.Refused && !s.synced && !opts.KeepTrying {
		return state{phase: ended{o.Err}}, move{}
	}

	pacedAs := o.Err
	switch {
	case class != source.Lost:
	case o.Watch == listwatch.Served:
		s.pace.lost = 0 // a proxy that cuts every watch after a while is no outage
	case o.Watch == listwatch.Rejected && s.rejections > 0:
		pacedAs = &source.Error{Class: source.Busy} // a server that answers, and then breaks every watch off, is not lost
	}
	var m move
	s.pace, m.wait = s.pace.failed(pacedAs, opts, now)

	// An expired cursor at the end of an outage is the way back, and no new trouble.
	known := listwatch.SameReason(s.reported, o.Err) || s.reported != nil && class == source.Expired && s.pace.expired == 1
	if !known {
		s.reported, m.report = o.Err, o.Err
	}
	s.phase = s.retry(o)
	return s, m
}

// rejectsCursor reports whether an outcome counts against the cursor. A connection that breaks just after a watch
// has gone live may be a coincidence, and the next resume will show whether it was.
func (s state) rejectsCursor(o listwatch.Outcome) bool {
	_, wasLive := s.phase.(live)
	return o.Watch == listwatch.Rejected && !listwatch.Overloaded(o.Err) && (!wasLive || source.ClassOf(o.Err) != source.Lost)
}

// retry resumes if the cursor is still of use, and otherwise lists.
func (s state) retry(o listwatch.Outcome) phase {
	if o.Cursor == "" || source.ClassOf(o.Err) == source.Expired || s.rejectsCursor(o) && s.rejections%mostRejections == 0 {
		return s.relist(o)
	}
	return resuming{Rejected: o.Watch == listwatch.Rejected && !listwatch.Overloaded(o.Err)}
}

func (s state) relist(o listwatch.Outcome) phase {
	list := listing{After: o.Cursor}
	if unfinished, ok := s.phase.(listing); ok && o.Cursor == "" {
		list = unfinished
	}
	list.Rewound = list.Rewound || errors.Is(o.Err, source.ErrRewound)
	list.Uncached = s.viewWasWrong
	return list
}
