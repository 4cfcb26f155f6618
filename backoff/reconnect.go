package backoff

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/kubestream/kubestream/internal/call"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/source"
)

const (
	// startUpGrace is for how long a new stream quietly retries a failure that is common while
	// a server or a CRD is starting.
	startUpGrace = 3 * time.Second

	// refusalRetry is the pace of those retries, if the server names none.
	refusalRetry = time.Second
)

// Options adjust [Reconnect].
type Options struct {
	// Lost paces the retries while the server does not answer. They cost it nothing,
	// so the defaults are short, 500 ms to 8 s, and its return is soon noticed.
	Lost Policy

	// Busy paces the retries while the server answers with errors. If it says that it is
	// overloaded, the defaults are 3 s to 1 min, which send it fewer requests than an informer
	// would. After other errors they are 1 s to 1 min, and each delay is used twice.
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
//	start                  ├──► watching ──(a routine end)──► start
//	 ▲ └─────► resuming ───┘
//	 └── waiting ◄── a failure in any of the three
//
// The session decides whether a resume is worth trying, and changes its own strategy when
// a step keeps failing.
//
// The feed ends only with its context, with a Fatal error, with a Refused error
// before the first sync, or when a finite backend is done.
func Reconnect[T any](src source.Source[T], opts Options) source.Feed[T] {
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

		m := &machine[T]{ctx: ctx, out: out, opts: opts, session: session, meters: scope.Of(ctx).Meters(), pace: newPace(opts)}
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
	pace    *pace

	err          error         // why the machine has ended
	delay        time.Duration // how long it is waiting
	synced       bool
	reported     error     // the failure that the reader knows of; nil while there is none
	graceStarted time.Time // when the first start-up failure was retried quietly
}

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
	m.pace.connected()
	m.synced, m.reported = true, nil
	return watching
}

func (m *machine[T]) failed(err error) state {
	class := source.ClassOf(err)
	switch {
	case m.ctx.Err() != nil, errors.Is(err, source.ErrDone), class == source.Fatal:
		m.err = err
		return ended
	case m.stillStarting(err):
		m.opts.Logger.Debug("the server may be starting", zap.Error(err), zap.Duration("retryIn", m.delay))
		return waiting
	case class == source.Refused && !m.synced && !m.opts.KeepTrying:
		m.err = err
		return ended
	}
	m.delay = m.pace.failed(err)

	// An expired cursor at the end of an outage is the way back, and no new trouble.
	if m.reported != nil && (reason(m.reported) == reason(err) || class == source.Expired && m.pace.expired == 1) {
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

// stillStarting reports whether err gets a quiet retry, and if so sets the delay. That is so for
// a few seconds before the first sync: after a refusal from a server that may not have loaded
// its roles yet, and after a request to come back soon, which the first watch of a new CRD gets.
func (m *machine[T]) stillStarting(err error) bool {
	switch asked := retryAfter(err); {
	case m.synced:
		return false
	case source.ClassOf(err) == source.Refused && errors.Is(err, call.Unconfirmed) && !m.opts.KeepTrying:
		m.delay = Policy{Initial: refusalRetry}.Delay(0)
	case source.ClassOf(err) == source.Busy && asked > 0 && asked <= startUpGrace && m.pace.defaults:
		m.delay = withJitter(asked)
	default:
		return false
	}
	if m.graceStarted.IsZero() {
		m.graceStarted = time.Now()
	}
	return time.Since(m.graceStarted) < startUpGrace
}

// reason identifies a failure. It leaves out the verb that the session puts first, and
// numbers such as versions, so that one outage does not look like many.
func reason(err error) string {
	_, text, _ := strings.Cut(err.Error(), ": ")
	return numbers.ReplaceAllString(cmp.Or(text, err.Error()), "")
}

var numbers = regexp.MustCompile(`[0-9]+`)
