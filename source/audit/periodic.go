package audit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// minInterval keeps a slip of the unit from listing without pause.
const minInterval = 100 * time.Millisecond

// Periodic passes events on, and audits their view against b about every interval,
// give or take a quarter. In must come from b alone, so audit before merging.
//
// If the view is wrong, or has been behind at the same cursor for two audits, the
// stream goes Stale with the report as its reason, lists again, and emits the
// difference. Each audit costs the server two lists. The least interval is 100 ms.
//
// A view that began at a cursor, as with a checkpoint, need not hold every object. If
// that may be all that is wrong, it is completed by a list, with no Stale and no report.
func Periodic[T any](in stream.Pipeline[T], b source.Backend[T], interval time.Duration, opts Options[T]) stream.Pipeline[T] {
	opts.Logger = cmp.Or(opts.Logger, zap.NewNop())
	return func(ctx context.Context, out chan<- stream.Event[T]) error {
		if b == nil {
			return errNoBackend
		}
		if interval < minInterval {
			return fmt.Errorf("the audit interval is %v, and must be at least %v", interval, minInterval)
		}
		ctx = scope.Audited(ctx)
		a := &auditor[T]{backend: b, opts: opts, link: scope.Of(ctx), objects: map[stream.Key]Object[T]{}}
		ctx, stop := context.WithCancel(ctx)
		var audits sync.WaitGroup
		audits.Go(func() {
			for pipe.Sleep(ctx, interval*3/4+rand.N(interval/2)) == nil {
				a.audit(ctx)
			}
		})
		if connected, ok := b.(source.Disconnecter); ok {
			defer connected.Disconnect()
		}
		defer audits.Wait()
		defer stop()
		return in.Each(ctx, func(ev stream.Event[T]) error {
			a.apply(&ev)
			a.setHeld(true)
			defer a.setHeld(false)
			return stream.Send(ctx, out, ev)
		})
	}
}

type auditor[T any] struct {
	backend source.Backend[T]
	opts    Options[T]
	link    scope.Link
	stuckAt string // the cursor at which the last audit found the view behind

	mu      sync.Mutex
	objects map[stream.Key]Object[T]
	cursor  string
	healthy bool
	inBatch bool
	held    bool // by the reader, which makes the view late but not wrong
	lists   int
}

func (a *auditor[T]) apply(ev *stream.Event[T]) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.cursor, a.inBatch = ev.Cursor, ev.Continues
	switch {
	case ev.Type == stream.Deleted:
		delete(a.objects, ev.Key)
	case ev.Type.IsChange():
		a.objects[ev.Key] = Object[T]{UID: ev.UID, State: ev.Object}
	case ev.Type.IsMarker():
		a.healthy = ev.Health.OK()
		if ev.Type == stream.Synced && ev.Cause != stream.Resumed {
			a.lists++
		}
	}
}

func (a *auditor[T]) setHeld(held bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.held = held
}

func (a *auditor[T]) audit(ctx context.Context) {
	a.mu.Lock()
	if !a.healthy || a.inBatch {
		a.mu.Unlock()
		return
	}
	view, lists := View[T]{Cursor: a.cursor, Objects: maps.Clone(a.objects)}, a.lists
	a.mu.Unlock()

	report, err := compare(ctx, a.backend, view, a.opts)
	if err != nil {
		if ctx.Err() == nil {
			a.opts.Logger.Warn("the audit failed", zap.Error(err))
		}
		return
	}
	if lists == 0 && report.mayOnlyLack() {
		a.opts.Logger.Info("listing, to complete a view that began at a cursor", zap.Stringer("report", report))
		a.link.Relist(nil)
		return
	}
	if a.opts.Report != nil {
		a.opts.Report(report)
	}

	a.mu.Lock()
	relisted := a.lists != lists
	stuck := report.Behind > 0 && a.cursor == view.Cursor && !a.held
	a.mu.Unlock()
	frozen := stuck && a.stuckAt == view.Cursor
	if a.stuckAt = ""; stuck {
		a.stuckAt = view.Cursor
	}
	if relisted || report.Verdict != Mismatch && !frozen {
		a.opts.Logger.Info("audited", zap.Stringer("report", report))
		return
	}
	a.opts.Logger.Warn("the audit found the view wrong", zap.Stringer("report", report))
	a.link.Relist(fmt.Errorf("audit: %s", report))
}
