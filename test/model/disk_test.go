package model_test

import (
	"context"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// A disk is what outlasts a process: a checkpoint's storage, and the reader's own ledger of every change that it has handled.
// With each save it notes the view that the reader had finished with.
type disk struct {
	mu      sync.Mutex
	reader  *reader // nil for an inner checkpoint
	data    []byte  // as the process sees it
	durable []byte
	saved   picture
	partial []event // the part of a batch that the reader had finished too
	ledger  map[stream.Key]object
	crashed bool // nothing that the process still does will last
}

func (d *disk) boot(r *reader) {
	d.reader, d.data, d.crashed = r, d.durable, false
	if d.ledger == nil {
		d.ledger = map[stream.Key]object{}
	}
}

func (d *disk) Load(context.Context) ([]byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.data == nil {
		return nil, fs.ErrNotExist
	}
	return d.data, nil
}

func (d *disk) Save(ctx context.Context, data []byte) error {
	d.mu.Lock()
	d.data = data
	if d.reader != nil && !d.crashed {
		r := d.reader
		r.locked(func() {
			d.durable, d.saved = data, picture{maps.Clone(r.view), maps.Clone(r.cursors)}
			d.partial = slices.Concat(r.interrupted, r.batch)
		})
	}
	d.mu.Unlock()
	_ = pipe.Sleep(ctx, time.Millisecond)
	return nil
}

// enter is an idempotent handler.
func (d *disk) enter(ev event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.crashed:
	case ev.Type == stream.Deleted:
		delete(d.ledger, ev.Key)
	case ev.Type.IsChange():
		d.ledger[ev.Key] = object{uid: ev.UID, state: stateOf(ev.Object)}
	}
}

// checkLedger is for a process that has caught up. Whatever a crash has left in the ledger must have been put right.
func (d *disk) checkLedger(view map[stream.Key]object) error {
	if !maps.Equal(d.ledger, view) {
		return broken(1, "the changes of all processes add up to %v, and the view is %v", d.ledger, view)
	}
	return nil
}

func (d *disk) crash() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.crashed = true
}
