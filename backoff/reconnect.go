package backoff

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"go.uber.org/zap"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/source"
)

const (
	// sustainedHealth resets the delays. Any success would not do: a server that lists
	// and then fails every watch would be listed again and again at the shortest delay.
	sustainedHealth = time.Minute

	// maxRetryAfter bounds what a server may ask for, so that one wrong header cannot park a stream for good.
	maxRetryAfter = 10 * time.Minute
)

// Options adjust [Reconnect].
type Options struct {
	// Lost paces the retries while the server does not answer. They cost it nothing,
	// so the defaults are short, 500 ms to 8 s, and its return is soon noticed.
	Lost Policy

	// Busy paces the retries while it answers with errors. The defaults, 3 s to 1 min,
	// send it fewer requests than an informer would.
	Busy Policy

	// KeepTrying retries errors such as 403 and 404 even before the first sync, when
	// they would end the stream. Use it to wait for a CRD or for a role binding.
	KeepTrying bool

	// Logger gets a warning for each new failure, and a note on recovery. The default is silence.
	Logger *zap.Logger
}

// Reconnect runs src through its failures. It reports each new reason as a Failure,
// waits, and resumes from the cursor if it can or lists if it must.
//
//	   ┌─────► listing ────┐
//	start                  ├──► watching ──(ended in good order)──► start
//	 ▲ └─────► resuming ───┘
//	 └── waiting ◄── a failure in any of the three
//
// The feed ends only with its context, with a Fatal error, with a Refused error
// before the first sync, or when a finite backend is done.
func Reconnect[T any](src source.Source[T], opts Options) source.Feed[T] {
	opts.Busy = opts.Busy.or(Policy{Initial: 3 * time.Second, Max: time.Minute})
	opts.Logger = cmp.Or(opts.Logger, zap.NewNop())
	return func(ctx context.Context, out chan<- source.Item[T]) error {
		if src == nil {
			return errors.New("backoff: the source is nil")
		}
		session, err := src(ctx, out)
		if err != nil {
			return err
		}
		defer session.Close()

		m := &machine[T]{ctx: ctx, out: out, opts: opts, session: session, meters: scope.MetersOf(ctx)}
		for now := m.start(); now != ended; {
			now = m.step(now)
		}
		if errors.Is(m.err, source.ErrDone) {
			return nil
		}
		return m.err
	}
}

type state int

const (
	listing state = iota
	resuming
	watching
	waiting
	ended
)

type machine[T any] struct {
	ctx     context.Context
	out     chan<- source.Item[T]
	opts    Options
	session *source.Session[T]
	meters  scope.Meters

	err          error         // why the machine has ended
	delay        time.Duration // how long it is waiting
	synced       bool
	reported     error // the failure that the reader knows of; nil while there is none
	healthySince time.Time
	streak       streak
}

// streak counts the failures since the last sustained health.
type streak struct{ lost, busy, expired int }

func (m *machine[T]) start() state {
	if m.session.Resumable() {
		return resuming
	}
	return listing
}

func (m *machine[T]) step(now state) state {
	switch now {
	case listing:
		synced := m.synced
		err := m.session.List()
		if err == nil && synced {
			m.meters.Add(scope.Relisted, 1)
		}
		return m.connected(err)
	case resuming:
		return m.connected(m.session.Resume())
	case watching:
		if err := m.session.Watch(); err != nil {
			return m.failed(err)
		}
		// A server that shuts down ends all its watches together.
		m.delay = m.opts.Lost.Delay(0) / 2
		return waiting
	default:
		if m.err = pipe.Sleep(m.ctx, m.delay); m.err != nil {
			return ended
		}
		if m.reported != nil {
			m.meters.Add(scope.Reconnects, 1)
		}
		return m.start()
	}
}

func (m *machine[T]) connected(err error) state {
	if err != nil {
		return m.failed(err)
	}
	if m.reported != nil {
		m.opts.Logger.Info("reconnected", zap.NamedError("after", m.reported))
	}
	if m.healthySince.IsZero() {
		m.healthySince = time.Now()
	}
	m.synced, m.reported = true, nil
	return watching
}

func (m *machine[T]) failed(err error) state {
	class := source.ClassOf(err)
	if m.ctx.Err() != nil || errors.Is(err, source.ErrDone) || class == source.Fatal ||
		class == source.Refused && !m.synced && !m.opts.KeepTrying {
		m.err = err
		return ended
	}

	if !m.healthySince.IsZero() && time.Since(m.healthySince) >= sustainedHealth {
		m.streak = streak{}
	}
	m.healthySince = time.Time{}
	m.delay = max(m.nextDelay(class), askedFor(err))

	// An expired cursor at the end of an outage is the way back, and no new trouble.
	if m.reported != nil && (reason(m.reported) == reason(err) || class == source.Expired && m.streak.expired == 1) {
		m.opts.Logger.Debug("still failing", zap.Error(err), zap.Duration("retryIn", m.delay))
		return waiting
	}
	m.opts.Logger.Warn("the view is stale", zap.Error(err), zap.Duration("retryIn", m.delay))
	m.reported = err
	if m.err = pipe.Send(m.ctx, m.out, source.Item[T]{Op: source.Failure, Err: err}); m.err != nil {
		return ended
	}
	return waiting
}

func (m *machine[T]) nextDelay(class source.Class) time.Duration {
	switch class {
	case source.Lost:
		m.streak.lost++
		return m.opts.Lost.Delay(m.streak.lost - 1)
	case source.Expired:
		// One expiry is routine after a restart. Only more of them are a sign of trouble.
		if m.streak.expired++; m.streak.expired == 1 {
			return m.opts.Lost.Delay(0)
		}
	}
	m.streak.busy++
	return m.opts.Busy.Delay(m.streak.busy - 1)
}

// reason is a failure without the verb that the session puts before it. Attempts differ
// in their first request, and that must not make one outage look like many.
func reason(err error) string { return cmp.Or(errors.Unwrap(err), err).Error() }

// askedFor adds jitter to the server's Retry-After, which all its clients were told alike.
func askedFor(err error) time.Duration {
	classed, ok := errors.AsType[*source.Error](err)
	if !ok || classed.RetryAfter <= 0 {
		return 0
	}
	wait := min(classed.RetryAfter, maxRetryAfter)
	return wait + rand.N(wait/2+1)
}
