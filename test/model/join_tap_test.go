package model_test

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/kubestream/kubestream/stream"
)

// A mirror is the oracle's copy of what a join has been sent by one input.
type mirror struct {
	factSet               // as of the last batch of a run that had synced
	health  stream.Health // Err is also set between two runs
	failure error         // the last reason
	lists   int           // the number of runs that have synced
	runs    int
	running int
}

// A tap stands between one run of an input and its join. It reads the input without
// delay, and holds each batch, and the input's end, until the history lets it through.
type tap struct {
	name     string
	ctx      context.Context
	onDemand bool
	waiting  []delivery
	through  chan delivery
	note     func(delivery) // tells the oracle
}

// A delivery without a batch is the end of the input.
type delivery struct {
	batch []stream.Event[fact]
	err   error
}

// addTap needs the lock.
func (h *joinHistory) addTap(ctx context.Context, name string, note func(delivery)) *tap {
	t := &tap{name: name, ctx: ctx, through: make(chan delivery), note: note}
	h.taps = append(h.taps, t)
	return t
}

func (h *joinHistory) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

func (h *joinHistory) tapped(name string, m *mirror, onDemand bool, p stream.Pipeline[fact]) stream.Pipeline[fact] {
	return func(ctx context.Context, out chan<- stream.Event[fact]) error {
		ctx, cancel := context.WithCancel(ctx)
		var (
			t      *tap
			reader sync.WaitGroup
		)
		h.locked(func() {
			t = h.addTap(ctx, name, m.follow(onDemand))
			t.onDemand, m.runs, m.running = onDemand, m.runs+1, m.running+1
		})
		defer h.locked(func() { m.running-- })
		defer reader.Wait()
		defer cancel()
		reader.Go(func() {
			err := p.Batches(ctx, func(batch []stream.Event[fact]) error {
				h.locked(func() { t.waiting = append(t.waiting, delivery{batch: batch}) })
				return nil
			})
			h.locked(func() { t.waiting = append(t.waiting, delivery{err: err}) })
		})
		for {
			select {
			case d := <-t.through:
				if d.batch == nil {
					return d.err
				}
				for _, ev := range d.batch {
					if err := stream.Send(ctx, out, ev); err != nil {
						return err
					}
				}
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
}

// delayed lets the history choose when a join starts. It puts no stage after the join.
func (h *joinHistory) delayed(name string, started func(), join stream.Pipeline[fact]) stream.Pipeline[fact] {
	return func(ctx context.Context, out chan<- stream.Event[fact]) error {
		var t *tap
		h.locked(func() {
			t = h.addTap(ctx, name, func(delivery) { started() })
			t.waiting = []delivery{{}}
		})
		select {
		case <-t.through:
			return join(ctx, out)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// follow returns the function that folds one run into m.
func (m *mirror) follow(onDemand bool) func(delivery) {
	objects, skipped, synced := map[stream.Key]identifiedFact{}, map[stream.Key]bool{}, false
	return func(d delivery) {
		health := m.health
		if d.batch == nil {
			health = stream.Health{Err: d.err}
		}
		for _, ev := range d.batch {
			switch {
			case ev.Type == stream.Deleted:
				delete(objects, ev.Key)
			case ev.Type.IsChange():
				objects[ev.Key] = identifiedFact{ev.UID, ev.Object}
			case ev.Type == stream.Skipped:
				skipped[ev.Key] = true
			case ev.Type == stream.Unskipped:
				delete(skipped, ev.Key)
			case ev.Type.IsMarker():
				health = ev.Health
			}
			if ev.Key.Origin == "" {
				m.cursor = cmp.Or(ev.Cursor, m.cursor)
			}
		}
		if !synced && health.Synced {
			synced, m.listed, m.lists = true, true, m.lists+1
		}
		if synced {
			m.objects, m.skipped = maps.Clone(objects), maps.Clone(skipped)
		}
		if synced || health.Err != nil || !onDemand {
			m.health, m.failure = health, cmp.Or(health.Err, m.failure)
		}
	}
}

func (d delivery) hasSkipped() bool {
	return slices.ContainsFunc(d.batch, func(ev stream.Event[fact]) bool { return ev.Type == stream.Skipped || ev.Type == stream.Unskipped })
}
