package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/kubestream/kubestream/internal/call"
	"github.com/kubestream/kubestream/internal/scope"
)

const (
	// headPatience is how long the server has for a read of no object.
	headPatience = 20 * time.Second

	// hastyHeadPatience is how long it has at first after such a read went unanswered. The next
	// connection may lead to the same broken replica, and should then be left soon.
	hastyHeadPatience = 5 * time.Second
)

var (
	errRewound  = errors.New("the server went back in time")
	errUnproved = errors.New("the server answers watches, but cannot serve a consistent read")

	// These two end a watch when nothing is known to be wrong.
	errListWanted   = errors.New("a later stage asked for a list")
	errResumeWanted = errors.New("the watch must be authorized again")
)

// progress is what the supervisor knows of the open watch.
type progress struct {
	mu       sync.Mutex
	call     *call.Call
	cursor   string
	provedAt time.Time // when the server last showed that it has its store
}

func (p *progress) watching(c *call.Call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.call = c
}

// moved notes the cursor. A change is proof of the store. A bookmark is not, since the
// server's cache sends those by itself.
func (p *progress) moved(cursor string, proof bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cursor = cursor; proof {
		p.provedAt = time.Now()
	}
}

func (p *progress) proved(at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if at.After(p.provedAt) {
		p.provedAt = at
	}
}

func (p *progress) get() (c *call.Call, cursor string, provedAt time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.call, p.cursor, p.provedAt
}

// supervise runs beside the watch, and ends it if the server fails a check or a later stage
// asks for a list. The function that it returns stops it, and returns its reason, if any.
func (s *Session[T]) supervise() (stop func() error) {
	s.progress.watching(s.watch.dog.call)
	s.progress.moved(s.cursor, true)
	ctx, cancel := context.WithCancel(s.spell)
	verdict := make(chan error, 1)
	go func() {
		err := s.awaitTrouble(ctx)
		if err != nil {
			s.endSpell(err)
		}
		verdict <- err
	}()
	return func() error {
		cancel()
		return <-verdict
	}
}

// awaitTrouble returns nil when ctx ends.
func (s *Session[T]) awaitTrouble(ctx context.Context) error {
	// By default this is 110 to 120 s, so that with headPatience a lost store is found within 150 s.
	interval := s.opts.StallTimeout*3/2 - rand.N(s.opts.StallTimeout/8)
	timer := time.NewTimer(interval)
	defer timer.Stop()
	if s.orderer == nil {
		timer.Stop()
	}
	for throttled := false; ; {
		select {
		case <-ctx.Done():
			return nil
		case reason := <-scope.Of(s.ctx).Relists():
			return &Error{Class: Expired, Err: cmp.Or(reason, errListWanted)}
		case <-timer.C:
		}
		watch, cursor, provedAt := s.progress.get()
		if watch.Answer().Fake {
			continue
		}
		wait := interval - time.Since(provedAt)
		if watch.Answer().Exclusive() {
			wait = max(wait, s.opts.StallTimeout/8) // proveBetweenWatches does the check
		}
		if wait > 0 {
			throttled = false
			timer.Reset(wait)
			continue
		}
		askedAt, err := s.prove(ctx, watch.Answer().Connection, cursor, time.Now().Add(-interval/4))
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			s.progress.proved(askedAt)
			timer.Reset(0)
		case errors.Is(err, errors.ErrUnsupported):
			// The backend has no check, so the timer stays stopped.
		case overloaded(err) && !throttled:
			// One refusal under load is no reason to give up a watch that works.
			throttled = true
			timer.Reset(interval / 2)
		case ClassOf(err) == Refused:
			return errResumeWanted // watching may be allowed all the same; a new watch will tell
		default:
			return unproved(err)
		}
	}
}

// prove asks for the server's version on the connection of the watch. An answer that another
// stream has got there since the given time will do.
func (s *Session[T]) prove(ctx context.Context, beside call.Connection, cursor string, since time.Time) (askedAt time.Time, err error) {
	c := s.newCall()
	c.Beside, c.Since, askedAt = beside, since, time.Now()
	err = s.askHead(newWatchdog(ctx, c, s.opts.StallTimeout, deadlines{patience: headPatience}), cursor)
	shared := c.Answer().AskedAt
	switch {
	case shared.IsZero():
		return askedAt, err
	case errors.Is(err, errRewound):
		return s.prove(ctx, beside, cursor, time.Now().Add(time.Nanosecond)) // the answer may only be older than the cursor
	default:
		return shared, err
	}
}

// proveBetweenWatches checks the store over a connection that cannot do so while a watch is
// open. Another connection might lead to another replica.
func (s *Session[T]) proveBetweenWatches(next watchPlan) error {
	_, _, provedAt := s.progress.get()
	if !s.lifetimes.exclusive || time.Since(provedAt)+next.timeout <= s.opts.StallTimeout*13/8 {
		return nil
	}
	askedAt := time.Now()
	switch _, err := s.checkHead(); {
	case err == nil, overloaded(err): // the next watch will show whether the server refuses that too
		s.progress.proved(askedAt)
		return nil
	default:
		return unproved(err)
	}
}

func unproved(err error) error {
	if overloaded(err) || errors.Is(err, errRewound) {
		return err
	}
	return fmt.Errorf("%w: %w", errUnproved, err)
}

// checkHead is the check before a resume. It reports whether the server answered it.
func (s *Session[T]) checkHead() (serving bool, err error) {
	if s.orderer == nil {
		return false, nil
	}
	patience := headPatience
	if n := s.failures.silentHeads; n > 0 {
		patience = hastyHeadPatience << min(n-1, 10)
	}
	err = s.askHead(s.request(deadlines{patience: patience}), s.cursor)
	switch {
	case silent(err):
		s.failures.silentHeads++
	case errors.Is(err, errors.ErrUnsupported), ClassOf(err) == Refused && !errors.Is(err, call.NoCredentials):
		return false, nil // watching may be allowed all the same; if not, the watch will say so
	}
	return err == nil, err
}

// askHead looks for a store that was restored to before the cursor. A watch would
// not tell: it would wait, and then skip the gap without an error.
func (s *Session[T]) askHead(dog *watchdog, cursor string) error {
	defer dog.stop()
	head, err := s.orderer.Head(dog.ctx)
	if err == nil && s.before(head, cursor) {
		return &Error{Class: Expired, Err: fmt.Errorf("%w, from %s to %s", errRewound, cursor, head)}
	}
	return dog.explain(err)
}
