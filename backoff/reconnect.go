package backoff

import (
	"cmp"
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/kubestream/kubestream/internal/listwatch"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/source"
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
// The feed ends only with its context, with a Fatal error, with a Refused error
// before the first sync, or when a finite backend is done.
func Reconnect[T any](src source.Source[T], opts Options) source.Feed[T] {
	pipe.NotNil("backoff.Reconnect", src.Backend == nil)
	return Resume(src, "", opts)
}

// Resume is [Reconnect] for a reader that already has the objects as they were at cursor. The feed
// starts with the changes since then, and lists only if it must. Most programs use a checkpoint, which does this for them.
func Resume[T any](src source.Source[T], cursor string, opts Options) source.Feed[T] {
	pipe.NotNil("backoff.Resume", src.Backend == nil)
	opts.Logger = cmp.Or(opts.Logger, zap.NewNop())
	var warnedOfRefusal sync.Once // a merge runs a refused member again and again
	return func(ctx context.Context, out chan<- source.Item[T]) error {
		session, err := listwatch.NewSession(ctx, src, cursor, out)
		if err != nil {
			return err
		}
		defer session.Close()

		meters := scope.Of(ctx).Meters()
		current := start(cursor)
		for {
			outcome := step(session, current.phase)
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			before := current
			var move move
			current, move = next(current, outcome, opts, time.Now())
			if end, ok := current.phase.(ended); ok {
				if source.ClassOf(end.err) == source.Refused {
					warnedOfRefusal.Do(func() { opts.Logger.Warn("the server has refused the stream", zap.Error(end.err)) })
				}
				return end.err
			}
			if _, listed := before.phase.(listing); listed && before.synced && outcome.End == listwatch.Live {
				meters.Add(scope.Relisted, 1)
			}

			delay := move.wait.draw()
			switch {
			case move.report != nil:
				opts.Logger.Warn("the view is stale", zap.Error(move.report), zap.Duration("retryIn", delay))
				err = session.Report(move.report)
			case outcome.Err != nil:
				opts.Logger.Debug("still failing", zap.Error(outcome.Err), zap.Duration("retryIn", delay))
			case before.reported != nil && current.reported == nil:
				opts.Logger.Info("reconnected", zap.NamedError("after", before.reported))
			}
			if err == nil && delay > 0 {
				err = pipe.Sleep(ctx, delay)
			}
			if err != nil {
				return err
			}
			if current.reported != nil {
				meters.Add(scope.Reconnects, 1)
			}
		}
	}
}

// step does what a phase stands for.
func step(session *listwatch.Session, p phase) listwatch.Outcome {
	switch p := p.(type) {
	case listing:
		return session.List(listwatch.Listing(p))
	case resuming:
		return session.Resume(listwatch.Resuming(p))
	default:
		return session.Follow()
	}
}
