package backoff

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
	"time"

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
	listing  source.Listing
	resuming source.Resuming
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

	synced     bool  // the run has been live
	distrust   bool  // the view has been found wrong, so lists read past the server's cache
	reported   error // the failure that the reader knows of; nil while there is none
	rejections int   // watches in a row that the server has rejected
	pace       pace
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
		return state{phase: resuming{Cursor: savedCursor, Behind: true}}
	}
	return state{phase: listing{}}
}

// next makes every transition. It depends on nothing but its arguments.
func next(s state, o source.Outcome, opts Options, now time.Time) (state, move) {
	_, wasResuming := s.phase.(resuming)
	s, m := s.after(o, opts, now)
	if _, lists := s.phase.(listing); lists && wasResuming {
		var turn span
		s.pace, turn = s.pace.beforeRelist(opts)
		m.wait = m.wait.atLeast(turn)
	}
	return s, m
}

func (s state) after(o source.Outcome, opts Options, now time.Time) (state, move) {
	if o.Watch == source.Served {
		s.rejections = 0
	} else if s.rejectsCursor(o) {
		s.rejections++
	}
	if o.End == source.Closed && o.Watch == source.Rejected && (s.rejections > 1 || s.reported != nil) {
		o.End = source.Failed
	}

	switch o.End {
	case source.Live:
		s.phase, s.synced, s.reported, s.pace = live{}, true, nil, s.pace.connected(now)
		return s, move{}
	case source.Closed:
		s.phase = s.retry(o)
		// A server that shuts down ends all its watches together.
		return s, move{wait: opts.Lost.span(0).halved()}
	case source.NeedsList:
		s.phase = s.relist(o)
		return s, move{wait: opts.Lost.span(0).halved()}
	case source.Wrong:
		var wait span
		s.pace, wait = s.pace.failed(&source.Error{Class: source.Expired}, opts, now)
		s.distrust, s.reported = true, o.Err
		s.phase = s.relist(o)
		return s, move{report: o.Err, wait: wait}
	default:
		return s.failed(o, opts, now)
	}
}

func (s state) failed(o source.Outcome, opts Options, now time.Time) (state, move) {
	class := source.ClassOf(o.Err)
	if errors.Is(o.Err, source.ErrDone) {
		return state{phase: ended{}}, move{}
	}
	if !s.synced {
		var (
			wait  span
			quiet bool
		)
		if s.pace, wait, quiet = s.pace.starting(o.Err, opts, now); quiet {
			s.phase = s.retry(o)
			return s, move{wait: wait}
		}
	}
	if class == source.Fatal || class == source.Refused && !s.synced && !opts.KeepTrying {
		return state{phase: ended{o.Err}}, move{}
	}

	pacedAs := o.Err
	switch resume, wasResuming := s.phase.(resuming); {
	case wasResuming && !resume.WatchFirst && o.Watch != 0 && overloaded(o.Err):
		s.pace.overloaded++ // the attempt also asked for the head, and the server's load is counted in requests
	case class != source.Lost:
	case o.Watch == source.Served:
		s.pace.lost = 0 // a proxy that cuts every watch after a while is no outage
	case o.Watch == source.Rejected && s.rejections > 0:
		pacedAs = &source.Error{Class: source.Busy} // a server that answers, and then breaks every watch off, is not lost
	}
	var m move
	s.pace, m.wait = s.pace.failed(pacedAs, opts, now)

	// An expired cursor at the end of an outage is the way back, and no new trouble.
	known := s.reported != nil && (reason(s.reported) == reason(o.Err) || class == source.Expired && s.pace.expired == 1)
	if !known {
		s.reported, m.report = o.Err, o.Err
	}
	s.phase = s.retry(o)
	return s, m
}

// rejectsCursor reports whether an outcome counts against the cursor. A connection that breaks just after a watch
// has gone live may be a coincidence, and the next resume will show whether it was.
func (s state) rejectsCursor(o source.Outcome) bool {
	_, wasLive := s.phase.(live)
	return o.Watch == source.Rejected && !overloaded(o.Err) && (!wasLive || source.ClassOf(o.Err) != source.Lost)
}

// retry resumes if the cursor is still of use, and otherwise lists.
func (s state) retry(o source.Outcome) phase {
	if o.Cursor == "" || source.ClassOf(o.Err) == source.Expired || s.rejectsCursor(o) && s.rejections%mostRejections == 0 {
		return s.relist(o)
	}
	_, wasListing := s.phase.(listing)
	return resuming{
		Cursor:   o.Cursor,
		Behind:   !s.synced || s.reported != nil || wasListing,
		Rejected: o.Watch == source.Rejected && !overloaded(o.Err),
		// A server that sheds watches should not have to answer other requests before each one.
		WatchFirst: o.Watch != 0 && overloaded(o.Err),
	}
}

func (s state) relist(o source.Outcome) phase {
	list := listing{After: o.Cursor}
	if unfinished, ok := s.phase.(listing); ok && o.Cursor == "" {
		list = unfinished
	}
	list.Rewound, list.Uncached = list.Rewound || errors.Is(o.Err, source.ErrRewound), s.distrust
	return list
}

// reason identifies a failure. It leaves out the verb that the session puts first, and
// numbers such as versions, so that one outage does not look like many.
func reason(err error) string {
	_, text, _ := strings.Cut(err.Error(), ": ")
	return numbers.ReplaceAllString(cmp.Or(text, err.Error()), "")
}

var numbers = regexp.MustCompile(`[0-9]+`)
