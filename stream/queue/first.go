package queue

import (
	"context"
	"fmt"
)

// UntilHandled waits until the first lists have been handled: every input has synced, and
// the handler has returned once for each key that was due at that moment. A run that failed
// counts too, so one bad object cannot keep a program unready for ever.
//
// It may be called before [Queue.Run]. It fails if ctx ends or the queue stops first.
func (q *Queue) UntilHandled(ctx context.Context) error {
	var reason error
	select {
	case <-q.firstDone:
	case <-q.ended.Done():
		reason = context.Cause(q.ended)
	case <-ctx.Done():
		reason = context.Cause(ctx)
	}
	select {
	case <-q.firstDone:
		return nil
	default:
		return fmt.Errorf("queue %q has not handled its first lists: %w", q.stats.Name, reason)
	}
}

// markFirst changes the keys that UntilHandled waits for. No worker has started yet.
func (q *Queue) markFirst() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for key, req := range q.due {
		req.first = true
		q.due[key] = req
	}
	q.firstLeft = len(q.due)
	if q.firstLeft == 0 {
		close(q.firstDone)
	}
}

func (q *Queue) handledFirst() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.firstLeft--
	if q.firstLeft == 0 {
		close(q.firstDone)
	}
}
