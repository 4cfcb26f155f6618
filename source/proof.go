package source

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// These times are all shares of the stall timeout, and the comments give them for the default of 80 s.
// They are tied by one promise: a server that has lost its store is found within 150 s. A quiet
// watch ends or shows progress at least every 70 s, and only then is a proof asked for. So a proof
// that is 68 s old cannot wait for the next time, and one that is 138 s old still leaves 11 s for the answer.

// watchTimeout is 64 to 67 s. It differs among clients, and is long enough to show whether progress comes each minute.
func watchTimeout(stall time.Duration) time.Duration {
	return (stall*64/80 + rand.N(stall*4/80)).Truncate(time.Second)
}

// proofLife is 68 s.
func proofLife(stall time.Duration) time.Duration { return stall * 68 / 80 }

// proofPatience is how long the server has for the next proof: what is left of 149 s, but from 10 to 20 s.
func proofPatience(stall, age time.Duration) time.Duration {
	return max(min(stall*149/80-age, stall/4), stall/8, time.Second)
}

var errUnproved = errors.New("the server answers watches, but cannot serve a consistent read")

// proveIfDue makes the health check. A server that has lost its store can keep a watch open, and even show progress on it.
func (a *attempt[T]) proveIfDue() error {
	prove, stall, began := a.run.abilities.Prove, a.run.StallTimeout, time.Now()
	if prove == nil && a.run.abilities.Head != nil {
		prove = a.proveByHead
	}
	age := began.Sub(a.run.provedAt)
	if prove == nil || age <= proofLife(stall) {
		return nil
	}
	patience := proofPatience(stall, age)
	ctx, cancel := context.WithTimeoutCause(a.ctx, patience, fmt.Errorf("%w for %v", ErrStalled, patience.Round(time.Second)))
	defer cancel()
	provedAt, err := prove(ctx, a.cursor, began.Add(-proofLife(stall)))
	switch {
	case err == nil:
		// The answer says nothing about the watch, so it only makes up for its own time.
		a.run.silence.Forgive(time.Since(began))
		if provedAt.After(a.run.provedAt) {
			a.run.provedAt = provedAt
		}
		return nil
	case a.ctx.Err() != nil, errors.Is(err, ErrRewound):
		return a.explain(err)
	case ctx.Err() != nil && ClassOf(err) == Lost:
		err = context.Cause(ctx)
	}
	return fmt.Errorf("%w: %w", errUnproved, err)
}

func (a *attempt[T]) proveByHead(ctx context.Context, _ string, _ time.Time) (time.Time, error) {
	askedAt := time.Now()
	_, err := a.readHead(ctx)
	return askedAt, err
}
