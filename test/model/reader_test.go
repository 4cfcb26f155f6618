package model_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/store"
)

// A reader takes the events of one run at its own pace, and has them judged.
type reader struct {
	history *history
	name    string
	rng     *rand.Rand
	pace    time.Duration
	store   *store.Store[pod.Summary]
	wake    chan struct{} // ends a pause

	mu sync.Mutex
	*judge
	pause   time.Duration // before the next event
	hurried bool
	dawdled bool                 // it has not always taken its events at once
	staleAt map[string]time.Time // by origin
}

func (h *history) newReader(name string, rng *rand.Rand) *reader {
	r := &reader{
		history: h, name: name, judge: newJudge(h.plan, h.truths), wake: make(chan struct{}, 1), staleAt: map[string]time.Time{},
		rng: rand.New(rand.NewPCG(rng.Uint64(), 0)), pace: pick(rng, []time.Duration{0, 0, time.Millisecond, time.Second}),
	}
	if h.plan.has(stored) {
		r.store = &store.Store[pod.Summary]{}
	}
	return r
}

func (r *reader) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

// hurry makes the reader keep up from now on, or lets it be slow again.
func (r *reader) hurry(on bool) {
	r.locked(func() { r.hurried, r.pause = on, 0 })
	select {
	case <-r.wake:
	default:
	}
	if on {
		r.wake <- struct{}{}
	}
}

func (r *reader) track(p pipeline) pipeline {
	if r.store == nil {
		return p
	}
	return r.store.Track(p)
}

// read starts p, and ends it by Close or by its context.
func (r *reader) read(ctx context.Context, p pipeline) error {
	closes := r.rng.IntN(2) == 0
	streamCtx := ctx
	if closes {
		streamCtx = context.WithoutCancel(ctx)
	}
	s := r.track(p).Start(streamCtx, stream.Options{Progress: !r.plan.has(noProgress)})
	defer s.Close()
	if closes {
		defer context.AfterFunc(ctx, s.Close)()
	}
	for ev := range s.Events() {
		if err := r.handle(ctx, ev); err != nil && ctx.Err() == nil {
			return err
		}
	}
	if closes && s.Err() == nil {
		return context.Cause(ctx)
	}
	return s.Err()
}

func (r *reader) handle(ctx context.Context, ev event) error {
	r.history.note(line{who: r.name, ev: &ev})
	r.mu.Lock()
	err := r.next(ev)
	if err == nil && r.store != nil && !ev.Continues && !r.misled {
		err = r.checkPicture(r.snapshot())
	}
	if err == nil {
		err = r.checkCaughtUp(ev)
	}
	delay := r.pause
	r.pause = 0
	if r.pace > 0 && !r.hurried {
		delay += time.Duration(r.rng.Int64N(int64(r.pace)))
	}
	r.dawdled = r.dawdled || delay > 0
	r.mu.Unlock()

	if err != nil {
		r.history.fail(err)
		return err
	}
	if delay == 0 {
		return nil
	}
	timer := time.NewTimer(delay)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-r.wake:
	case <-ctx.Done():
	}
	return nil
}

// snapshot is the store's view, which may be ahead of the reader's.
func (r *reader) snapshot() picture {
	now, p := r.store.Snapshot(), newPicture()
	for key, summary := range now.All() {
		p.view[key] = object{uid: now.UID(key), state: stateOf(summary)}
	}
	for _, origin := range r.plan.origins {
		if cursor := now.Cursor(origin); cursor != "" {
			p.cursors[origin] = cursor
		}
	}
	return p
}

// checkSkippedNow is for a store that has caught up: it knows exactly which objects cannot be decoded.
func (r *reader) checkSkippedNow(origins []string) error {
	if r.store == nil || !r.health.OK() || r.misled || r.plan.has(checkpoints, saving, addressed) {
		return nil
	}
	now := r.store.Snapshot()
	for _, origin := range origins {
		head, _, _ := r.truths[origin].now()
		for slot, key := range keys {
			key.Origin = origin
			if head.objects[slot].broken != (now.Skipped(key) != nil) {
				return broken(8, "the server has %v for %v, and the store's reason to skip it is %v", head.objects[slot], key, now.Skipped(key))
			}
		}
	}
	return nil
}

// checkEnd judges why a run has ended.
func (r *reader) checkEnd(ctx context.Context, err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch refused := source.ClassOf(err) == source.Refused; {
	case refused && (r.plan.has(keepTrying) || r.everSynced):
		return broken(8, "the stream ended with %v, and should have retried", err)
	case refused:
	case ctx.Err() == nil:
		return broken(8, "the stream ended by itself, with %v", err)
	case !errors.Is(err, context.Cause(ctx)):
		return broken(10, "the stream ended with %v, and not with its context's cause", err)
	}
	return nil
}
