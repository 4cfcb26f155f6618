package model_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/kubestream/kubestream/source"
)

var (
	errCut       = errors.New("connection reset")
	errDown      = errors.New("connection refused")
	errHang      = errors.New("never answered")
	errBroken    = errors.New("a field has the wrong type")
	errExpired   = &source.Error{Class: source.Expired, Err: errors.New("too old")}
	errThrottled = &source.Error{Class: source.Busy, RetryAfter: 3 * time.Second, Err: errors.New("too many requests")}
	errInternal  = &source.Error{Class: source.Busy, Err: errors.New("internal error")}
	errForbidden = &source.Error{Class: source.Refused, Err: errors.New("forbidden")}
)

// A mishap befalls one response, after some of its items.
type mishap struct {
	kind  mishapKind
	after int
}

type mishapKind int

const (
	unharmed mishapKind = iota
	cut
	endEarly
	expire
	stall
	lag
	mishapKinds
)

func (k mishapKind) String() string {
	return [...]string{"nothing", "a cut", "an early end", "an expiry", "a stall", "lag"}[k]
}

// A server is a cheap stand-in for an API server, which fails on request.
//
// Its cursors are "version.serial". Clients can order them by version alone, which a
// rewind uses again; the serial tells the model which moment a cursor really came from.
type server struct {
	truth
	bookmarks bool
	hasty     bool // it gives a resuming client its own cursor as the head, so Synced comes before the replay

	timeline  []*moment // by version
	compacted int       // the oldest version that can be read
	poisoned  int       // watches from before this version fail, but not with an expiry
	poison    error     // how they fail
	outage    error
	armed     []mishap // for the next responses
	open      map[*response]struct{}
	lists     int
	changed   chan struct{}
}

func newServer(rng *rand.Rand) *server {
	s := &server{bookmarks: rng.IntN(2) == 0, open: map[*response]struct{}{}}
	s.recoveries = []time.Time{}
	s.append(-1, object{})
	for range rng.IntN(7) {
		s.write(rng)
	}
	return s
}

func (s *server) append(slot int, o object) {
	version := len(s.timeline)
	s.record(strconv.Itoa(version)+"."+strconv.Itoa(len(s.moments)), version, slot, o)
	s.timeline = append(s.timeline, s.head)
}

// change runs do under the lock, and wakes the watches.
func (s *server) change(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

func (s *server) write(rng *rand.Rand) {
	s.change(func() {
		slot := rng.IntN(len(keys)+1) - 1
		if slot < 0 {
			s.append(slot, object{}) // a write to some other collection
			return
		}
		was := s.head.objects[slot]
		is := mutate(rng, was, "u"+strconv.Itoa(len(s.moments)))
		// A watch tells of a recreation in two events or, as a backend may, in one.
		if was.uid != "" && is.uid != "" && was.uid != is.uid && rng.IntN(2) == 0 {
			s.append(slot, object{})
		}
		s.append(slot, is)
	})
}

// shake starts a random fault, and names it.
func (s *server) shake(rng *rand.Rand) (what string) {
	s.change(func() {
		s.shaken = true
		m := mishap{kind: 1 + mishapKind(rng.IntN(int(mishapKinds-1))), after: rng.IntN(4)}
		switch n := rng.IntN(13); {
		case n == 12:
			s.append(-1, object{})
			s.poisoned, s.poison = s.head.version, pick(rng, []error{errInternal, io.EOF, errCut})
			what = "old cursors are refused with " + s.poison.Error()
			s.strike(mishap{kind: cut})
		case n < 3:
			s.armed, what = append(s.armed, m), "the next response meets "+m.kind.String()
		case n < 6:
			s.strike(m)
			what = "the open responses meet " + m.kind.String()
		case n < 9:
			s.outage = pick(rng, []error{errDown, errDown, errHang, errThrottled, errForbidden})
			what = "outage: " + s.outage.Error()
			if errors.Is(s.outage, errHang) {
				s.strike(mishap{kind: stall})
			} else {
				s.strike(mishap{kind: cut})
			}
		case n < 11:
			s.append(-1, object{})
			s.compacted, what = s.head.version, "restart"
			s.strike(mishap{kind: cut})
		default:
			s.timeline = s.timeline[:1+rng.IntN(len(s.timeline))]
			s.head = s.timeline[len(s.timeline)-1]
			s.compacted = min(s.compacted, s.head.version)
			s.poisoned = min(s.poisoned, s.head.version)
			s.rewinds++
			what = "rewind to " + s.head.cursor
		}
	})
	return what
}

func (s *server) strike(m mishap) {
	for r := range s.open {
		if r.mishap.kind == unharmed || m.after == 0 && r.mishap.after > 0 || r.mishap.kind == lag {
			r.mishap = m
		}
	}
}

func (s *server) recover() {
	s.change(func() {
		if s.outage != nil {
			s.outage, s.recoveries = nil, append(s.recoveries, time.Now())
		}
	})
}

// disarm calls off the mishaps that have not happened yet.
func (s *server) disarm() {
	s.change(func() {
		s.armed = nil
		for r := range s.open {
			if r.mishap.after > 0 {
				r.mishap = mishap{}
			}
		}
	})
}

func (s *server) counts() (lists, open int, down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lists, len(s.open), s.outage != nil
}

// locate finds the moment of a cursor. One that a rewind has undone, and whose version
// is in use again, has expired: that is the kind of restore that a client can detect.
func (s *server) locate(cursor string) (*moment, error) {
	m := s.moments[cursor]
	if m == nil || m.version < s.compacted || m.version < len(s.timeline) && s.timeline[m.version] != m {
		return nil, errExpired
	}
	return m, nil
}
