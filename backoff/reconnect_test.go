package backoff_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/source"
)

// A script is a backend whose calls have these outcomes in turn. When none is left, the backend is done.
type script struct {
	outcomes []error
	calls    []string
	times    []time.Time
}

// lasts is the outcome of a watch that brings a change each second for a while, and then ends with err.
type lasts struct {
	seconds int
	err     error
}

func (lasts) Error() string { return "lasts" }

func (s *script) next() error {
	if len(s.outcomes) == 0 {
		return source.ErrDone
	}
	outcome := s.outcomes[0]
	s.outcomes = s.outcomes[1:]
	return outcome
}

func (s *script) call(name string) error {
	s.calls, s.times = append(s.calls, name), append(s.times, time.Now())
	return s.next()
}

func (s *script) List(context.Context, source.ListRequest, func(source.Item[int]) error) (source.Page, error) {
	return source.Page{Cursor: "listed"}, s.call("list")
}

func (s *script) Watch(_ context.Context, req source.WatchRequest) (source.Watcher[int], error) {
	err := s.call("watch@" + req.Cursor)
	if life, opens := errors.AsType[lasts](err); opens {
		return &watcher{life}, nil
	}
	return nil, err
}

type watcher struct{ left lasts }

func (*watcher) Close() {}

func (w *watcher) Next() (source.Item[int], error) {
	if w.left.seconds--; w.left.seconds < 0 {
		return source.Item[int]{}, w.left.err
	}
	time.Sleep(time.Second)
	return source.Item[int]{Op: source.Put, Name: "a", Cursor: "changed"}, nil
}

var (
	errLost    = errors.New("lost")
	errBusy    = classed(source.Busy, "busy")
	errExpired = classed(source.Expired, "expired")
	errRefused = classed(source.Refused, "refused")
	errFatal   = classed(source.Fatal, "fatal")
)

func classed(class source.Class, text string) error {
	return &source.Error{Class: class, Err: errors.New(text)}
}

// play runs the reconnector to the end of the script, and returns what it told its reader.
func play(t *testing.T, s *script, opts backoff.Options) (told string, err error) {
	synctest.Test(t, func(t *testing.T) {
		items := make(chan source.Item[int], 1000)
		err = backoff.Reconnect(source.ListWatch(s, source.Options{}), opts)(t.Context(), items)
		close(items)
		var words []string
		for item := range items {
			switch item.Op {
			case source.Watching:
				words = append(words, "watching")
			case source.Failure:
				words = append(words, item.Err.Error())
			}
		}
		told = strings.Join(words, ", ")
	})
	return told, err
}

func TestTheReconnectorResumesWhenItCanAndListsWhenItMust(t *testing.T) {
	done := lasts{1, source.ErrDone}
	for name, c := range map[string]struct {
		outcomes    []error
		keepTrying  bool
		calls, told string
		err         error
	}{
		"a lost watch is resumed from its last cursor": {
			outcomes: []error{nil, lasts{1, errLost}, done},
			calls:    "list watch@listed watch@changed", told: "watching, watch: lost, watching",
		},
		"a watch that ends in good order is no failure": {
			outcomes: []error{nil, lasts{1, io.EOF}, done},
			calls:    "list watch@listed watch@changed", told: "watching, watching",
		},
		"an expired cursor is given up": {
			outcomes: []error{nil, lasts{1, errExpired}, nil, done},
			calls:    "list watch@listed list watch@listed", told: "watching, watch: expired, watching",
		},
		"an expiry that ends an outage is no news": {
			outcomes: []error{nil, lasts{1, errLost}, lasts{0, errExpired}, nil, done},
			calls:    "list watch@listed watch@changed list watch@listed", told: "watching, watch: lost, watching",
		},
		"a list is not repeated because its watch failed": {
			outcomes: []error{nil, errBusy, done},
			calls:    "list watch@listed watch@listed", told: "watch: busy, watching",
		},
		"each new reason is told once": {
			outcomes: []error{errLost, errLost, errBusy, errBusy, nil, errBusy, done},
			calls:    "list list list list list watch@listed watch@listed", told: "list: lost, list: busy, watching",
		},
		"a refusal before the first sync is the end": {
			outcomes: []error{errLost, nil, errRefused},
			calls:    "list list watch@listed", told: "list: lost", err: errRefused,
		},
		"unless the caller keeps trying": {
			outcomes: []error{errRefused, nil, done}, keepTrying: true,
			calls: "list list watch@listed", told: "list: refused, watching",
		},
		"a refusal after the first sync is retried": {
			outcomes: []error{nil, lasts{1, errRefused}, errRefused, done},
			calls:    "list watch@listed watch@changed watch@changed", told: "watching, watch: refused, watching",
		},
		"a fatal error is always the end": {
			outcomes: []error{nil, lasts{1, errFatal}}, keepTrying: true,
			calls: "list watch@listed", told: "watching", err: errFatal,
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := &script{outcomes: c.outcomes}
			told, err := play(t, s, backoff.Options{KeepTrying: c.keepTrying})
			if calls := strings.Join(s.calls, " "); calls != c.calls || told != c.told || !errors.Is(err, c.err) {
				t.Errorf("got  %q, %q, %v\nwant %q, %q, %v", calls, told, err, c.calls, c.told, c.err)
			}
		})
	}
}

func TestEachKindOfFailureHasItsOwnPace(t *testing.T) {
	const s = time.Second
	opts := backoff.Options{Lost: backoff.Policy{Initial: s, Max: 4 * s}, Busy: backoff.Policy{Initial: 10 * s, Max: 40 * s}}
	asks := func(wait time.Duration) error { return &source.Error{Class: source.Busy, RetryAfter: wait} }
	type gap [2]time.Duration
	for name, c := range map[string]struct {
		outcomes []error
		lastGap  gap
	}{
		"lost once":                    {[]error{errLost}, gap{s / 2, s}},
		"lost for long":                {[]error{errLost, errLost, errLost, errLost, errLost}, gap{2 * s, 4 * s}},
		"busy for long":                {[]error{errBusy, errBusy, errBusy, errBusy, errBusy}, gap{20 * s, 40 * s}},
		"busy after an outage":         {[]error{errLost, errLost, errLost, errBusy}, gap{5 * s, 10 * s}},
		"expired once":                 {[]error{errLost, errLost, errLost, errExpired}, gap{s / 2, s}},
		"expired again and again":      {[]error{errExpired, errExpired, errExpired, errExpired}, gap{20 * s, 40 * s}},
		"asked to wait":                {[]error{asks(100 * s)}, gap{100 * s, 150 * s}},
		"asked to wait less than due":  {[]error{asks(s)}, gap{5 * s, 10 * s}},
		"asked to wait for a year":     {[]error{asks(365 * 24 * time.Hour)}, gap{600 * s, 900 * s}},
		"busy again after a short run": {[]error{errBusy, errBusy, nil, lasts{59, errBusy}}, gap{(59 + 20) * s, (59 + 40) * s}},
		"busy again after a long run":  {[]error{errBusy, errBusy, nil, lasts{60, errBusy}}, gap{(60 + 5) * s, (60 + 10) * s}},
	} {
		t.Run(name, func(t *testing.T) {
			backend := &script{outcomes: c.outcomes}
			if _, err := play(t, backend, opts); err != nil {
				t.Fatal(err)
			}
			last := len(backend.times) - 1
			if got := backend.times[last].Sub(backend.times[last-1]); got < c.lastGap[0] || got > c.lastGap[1] {
				t.Errorf("the last call came after %v, want %v", got, c.lastGap)
			}
		})
	}
}

func TestAnOutageIsLoggedAtItsStartAndItsEnd(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	s := &script{outcomes: []error{errLost, errLost, errLost, nil, lasts{1, source.ErrDone}}}
	if _, err := play(t, s, backoff.Options{Logger: zap.New(core)}); err != nil {
		t.Fatal(err)
	}
	var lines []string
	for _, entry := range logs.All() {
		lines = append(lines, fmt.Sprint(entry.Level, " ", entry.Message))
	}
	if got, want := strings.Join(lines, "; "), "warn the view is stale; info reconnected"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCancellingEndsAWaitAtOnceWithTheCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause, start := errors.New("enough"), time.Now()
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, cause)
		defer cancel()
		src := source.ListWatch(&script{outcomes: []error{errLost}}, source.Options{})
		err := backoff.Reconnect(src, backoff.Options{Lost: backoff.Policy{Initial: time.Hour}})(ctx, make(chan source.Item[int], 10))
		if !errors.Is(err, cause) || time.Since(start) != time.Second {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}
