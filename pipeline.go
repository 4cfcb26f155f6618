package kubestream

import (
	"cmp"
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/dedup"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/internal/option"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/audit"
	"github.com/kubestream/kubestream/stream"
)

// Options are the usual settings of a pipeline. For more settings, assemble the stages yourself.
type Options[T any] struct {
	// Logger gets messages about failures, recoveries, fallbacks and audits. The default is silence.
	Logger *zap.Logger

	// StallTimeout is how long the server may be silent before the stream goes Stale
	// and reconnects. The default is 80 s, and the least is 2 s.
	StallTimeout time.Duration

	// KeepTrying retries errors such as 403 and 404 even before the first sync, when
	// they would end the stream. Use it to wait for a CRD or for a role binding.
	KeepTrying bool

	// Lost and Busy set the delays between retries: Lost while the server does not answer,
	// and Busy while it answers with errors. The defaults are those of [backoff.Options].
	Lost, Busy backoff.Policy

	// PagedLists turns streaming lists off, so that every list is read in pages.
	PagedLists bool

	// PageSize is the number of objects in one page of a list. The default is 500.
	PageSize int

	// AuditInterval, if set, is roughly how often the view is checked against the server,
	// and repaired if it is wrong. See [audit.Periodic].
	AuditInterval time.Duration

	// Checkpoint, if set, saves this pipeline's objects, so that it can go on after the process restarts. Only the checkpoint's
	// Run can run such a pipeline, so use this with [Pipeline], not with [Watch] or [ReadyPods].
	Checkpoint checkpoint.Any
}

// Pipeline returns the pipeline that lists and watches b, reconnects after failures, and emits what has
// changed. Nothing happens until it is run, as by [stream.Pipeline.Start]. The options may be left out.
func Pipeline[T any](b source.Backend[T], options ...Options[T]) stream.Pipeline[T] {
	pipe.NotNil("kubestream.Pipeline", b == nil)
	opts, err := option.One(options)
	if err != nil {
		return func(context.Context, chan<- stream.Event[T]) error { return err }
	}
	log := cmp.Or(opts.Logger, zap.NewNop())

	// These are the three stages that every stream has, on the backend b, which speaks the server's protocol.
	// Without a checkpoint, start is empty, and the stream begins with a list.
	stages := func(start checkpoint.Start[T]) stream.Pipeline[T] {
		// The source lists and watches until one of those fails, and judges whether the view is stale.
		// Package source has only its types. The code that runs it is in internal/listwatch.
		listWatch := source.ListWatch(b, source.Options{
			StallTimeout: opts.StallTimeout, PagedLists: opts.PagedLists, PageSize: opts.PageSize, Logger: log,
		})
		// Backoff decides whether to resume or to list after a failure, and when.
		feed := backoff.Resume(listWatch, start.Cursor, backoff.Options{
			Lost: opts.Lost, Busy: opts.Busy, KeepTrying: opts.KeepTrying, Logger: log,
		})
		// Dedup compares what the server says with what the reader has, and emits the difference.
		return dedup.ByState(start.Before(feed))
	}

	events := checkpoint.Wrap(opts.Checkpoint, b, stages)
	if opts.AuditInterval != 0 {
		events = audit.Periodic(events, b, opts.AuditInterval, audit.Options[T]{Logger: log})
	}
	return events
}
