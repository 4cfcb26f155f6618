package queue_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"k8s.io/client-go/util/workqueue"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/queue"
)

var errBoom = errors.New("boom")

// results gives these results in turn, and then succeeds.
func results(errs ...error) behaviour {
	return func(_ context.Context, _ string, run int) error {
		if run <= len(errs) {
			return errs[run-1]
		}
		return nil
	}
}

func TestBackoffDoublesAndSuccessResetsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := synced(t, queue.Options{}, results(errBoom, errBoom, errBoom, nil, errBoom))
		r.in.change(stream.Added, "a")
		r.expectStats(queue.Stats{Runs: 1, Retries: 1, Delayed: 1})
		r.expect(time.Second, "a@0s a@5ms a@15ms a@35ms")
		r.in.change(stream.Modified, "a")
		r.expect(time.Hour, "a@1s a@1.005s")
		r.expectStats(queue.Stats{Runs: 6, Retries: 4})
	})
}

func TestBackoffStopsGrowingAtAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := synced(t, queue.Options{}, func(context.Context, string, int) error { return errBoom })
		r.in.change(stream.Added, "a")
		time.Sleep(time.Hour)
		before := r.Stats().Runs
		time.Sleep(time.Hour)
		if runs := r.Stats().Runs - before; runs != 60 {
			t.Errorf("%d runs in the second hour", runs)
		}
	})
}

func slowRetries() queue.Options {
	return queue.Options{RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[stream.Key](10*time.Second, time.Hour)}
}

func TestBackoffIsPerKeyAndNeverDelaysAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := synced(t, slowRetries(), results(errBoom, errBoom, errBoom))
		r.in.change(stream.Added, "a")
		r.expect(time.Second, "a@0s")
		r.in.change(stream.Modified, "a")
		r.in.change(stream.Added, "b")
		r.expect(time.Hour, "a@1s b@1s b@11s a@21s")
	})
}

func TestAHandlerCanAskToRunLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		later := fmt.Errorf("wrapped: %w", queue.After(time.Second))
		r := synced(t, slowRetries(), results(errBoom, later, queue.After(0), errBoom))
		r.in.change(stream.Added, "a")
		r.expect(time.Hour, "a@0s a@10s a@11s a@11s a@21s")
		r.expectStats(queue.Stats{Runs: 5, Retries: 2})
	})
}

func TestAKeyGivenUpRunsOnlyWhenItChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.ErrorLevel)
		opts := slowRetries()
		opts.Logger = zap.New(core)
		r := synced(t, opts, results(errBoom, errors.Join(queue.GiveUp(errBoom)), errBoom, queue.GiveUp(nil)))
		r.in.change(stream.Added, "a")
		r.expect(time.Minute, "a@0s a@10s")
		r.in.change(stream.Modified, "a")
		r.expect(time.Hour, "a@1m0s a@1m10s")
		r.expectStats(queue.Stats{Runs: 4, Retries: 2, GivenUp: 1})
		if all := logs.All(); len(all) != 1 || fmt.Sprint(all[0].ContextMap()) != "map[error:boom key:a queue:test]" {
			t.Errorf("logged %v", all)
		}
	})
}

func TestAFailureJoinedWithAVerdictIsStillRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := synced(t, slowRetries(), results(errors.Join(queue.GiveUp(errBoom), errBoom), errors.Join(queue.After(time.Minute), errBoom)))
		r.in.change(stream.Added, "a")
		r.expect(time.Hour, "a@0s a@10s a@30s")
	})
}

func replace(r *rig, name string) {
	r.in.change(stream.Deleted, name)
	r.in.change(stream.Added, name)
}

func TestASuccessorInheritsNoTimer(t *testing.T) {
	for _, result := range []error{errBoom, queue.After(time.Minute)} {
		synctest.Test(t, func(t *testing.T) {
			r := synced(t, slowRetries(), results(result))
			r.in.change(stream.Added, "a")
			r.expect(time.Second, "a@0s")
			replace(r, "a")
			r.expect(time.Hour, "a@1s a@1s")
		})
	}
}

func TestASuccessorInheritsNothingFromARunThatOverlapsItsArrival(t *testing.T) {
	for _, result := range []error{errBoom, queue.After(2 * time.Second), queue.GiveUp(errBoom)} {
		synctest.Test(t, func(t *testing.T) {
			next := results(errBoom, result, errBoom)
			r := synced(t, slowRetries(), func(ctx context.Context, name string, run int) error {
				time.Sleep(time.Second)
				return next(ctx, name, run)
			})
			r.in.change(stream.Added, "a")
			r.expect(11*time.Second, "a@0s a@11s")
			replace(r, "a")
			r.expect(time.Hour, "a@12s a@23s")
		})
	}
}
