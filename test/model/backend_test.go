package model_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream/pod"
)

type item = source.Item[pod.Summary]

// A backend is one client of a server. A rewind breaks the connection that its runs keep.
type backend struct {
	*server
	connected bool
	epoch     int // the server's rewinds when it connected
}

func (b *backend) disconnect() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.connected = false
}

func (b *backend) meet(run *source.Run) {
	if run.Abilities().Head == nil {
		run.AtEnd(b.disconnect)
	}
	run.Use(source.Abilities{Compare: compareCursors, Head: b.askHead, Failed: func(error) { b.disconnect() }})
}

// request runs serve under the server's lock, unless the server cannot be reached.
func (b *backend) request(ctx context.Context, serve func() error) error {
	b.mu.Lock()
	if !b.connected {
		b.connected, b.epoch = true, b.rewinds
	}
	err := cmp.Or(ctx.Err(), b.outage)
	switch {
	case err != nil:
	case b.epoch != b.rewinds:
		err = errCut
	default:
		err = serve()
	}
	b.mu.Unlock()
	if errors.Is(err, errHang) {
		<-ctx.Done()
		return ctx.Err()
	}
	return err
}

func (b *backend) askHead(ctx context.Context, cursor string) (head string, err error) {
	err = b.request(ctx, func() error {
		head = b.head.cursor
		if b.hasty && b.rewinds == 0 {
			head = cursor
		}
		return nil
	})
	return head, err
}

func (*backend) Describe() source.Description {
	return source.Description{Server: "the model's", Query: "pods"}
}

func compareCursors(a, b string) (int, error) {
	a, _, _ = strings.Cut(a, ".")
	b, _, _ = strings.Cut(b, ".")
	x, errX := strconv.Atoi(a)
	y, errY := strconv.Atoi(b)
	return cmp.Compare(x, y), cmp.Or(errX, errY)
}

func (b *backend) List(ctx context.Context, req source.ListRequest, visit func(item) error) (source.Page, error) {
	b.meet(req.Run)
	if req.Run == nil {
		b = &backend{server: b.server}
	}
	var (
		r    *response
		page source.Page
	)
	err := b.request(ctx, func() (err error) {
		at := b.head
		if req.Cursor == "" {
			b.lists++
		} else if at, err = b.locate(req.Cursor); err != nil || at.version > b.head.version {
			return errExpired
		}
		page.Cursor = at.cursor
		r = b.respond(ctx, append(listOf(at), item{Op: source.ListEnd}), at, 0)
		return nil
	})
	if err != nil {
		return page, err
	}
	defer r.Close()
	for {
		next, err := r.Next()
		switch {
		case errors.Is(err, io.EOF):
			return page, io.ErrUnexpectedEOF
		case err != nil || next.Op == source.ListEnd:
			return page, err
		case next.Op == source.Put:
			if err := visit(next); err != nil {
				return page, err
			}
		}
	}
}

func (b *backend) Watch(ctx context.Context, req source.WatchRequest) (w source.Watcher[pod.Summary], err error) {
	b.meet(req.Run)
	err = b.request(ctx, func() error {
		from, err := b.locate(req.Cursor)
		if err == nil && from.version < b.poisoned {
			err = b.poison
		}
		if err != nil {
			// As in Kubernetes, the refusal comes only once the watch is open.
			r := b.respond(ctx, nil, b.head, req.Timeout)
			w, r.mishap, r.refusal = r, mishap{}, err
			return nil
		}
		r := b.respond(ctx, nil, from, req.Timeout)
		if b.hasty {
			r.mishap = mishap{kind: lag} // or the replay would be over before the head is known
		}
		w = r
		return nil
	})
	return w, err
}

// listOf is in no useful order, and its items have a cursor that must not be used.
func listOf(at *moment) []item {
	items := make([]item, 0, len(keys)+1)
	for i := range keys {
		if slot := (3*i + at.version) % len(keys); at.objects[slot].uid != "" {
			items = append(items, itemOf(source.Put, slot, at.objects[slot], "0.0"))
		}
	}
	return items
}

func itemOf(op source.Op, slot int, o object, cursor string) item {
	it := item{Op: op, Namespace: keys[slot].Namespace, Name: keys[slot].Name, UID: o.uid, Cursor: cursor}
	if o.broken {
		it.Err = errBroken
	} else {
		it.Object = o.summary()
	}
	return it
}

// A response yields its listed items, and then the writes after its version.
type response struct {
	server  *server
	ctx     context.Context
	listed  []item
	version int
	epoch   int
	timer   *time.Timer
	ends    time.Time // zero for a list
	mishap  mishap
	refusal error
}

func (b *backend) respond(ctx context.Context, listed []item, at *moment, timeout time.Duration) *response {
	r := &response{server: b.server, ctx: ctx, listed: listed, version: at.version, epoch: b.epoch}
	if timeout > 0 {
		r.ends, r.timer = time.Now().Add(timeout), time.NewTimer(timeout)
	}
	if len(b.armed) > 0 {
		r.mishap, b.armed = b.armed[0], b.armed[1:]
	}
	b.open[r] = struct{}{}
	return r
}

func (r *response) Close() {
	r.server.mu.Lock()
	defer r.server.mu.Unlock()
	delete(r.server.open, r)
	if r.timer != nil {
		r.timer.Stop()
	}
}

func (r *response) Next() (item, error) {
	if r.refusal != nil {
		return item{}, r.refusal
	}
	for r.ctx.Err() == nil {
		next, trouble, changed := r.poll()
		switch {
		case trouble == cut:
			return item{}, errCut
		case trouble == endEarly:
			return item{}, io.EOF
		case trouble == expire:
			return item{}, errExpired
		case trouble == stall:
			<-r.ctx.Done()
		case trouble == lag:
			// A replica that is behind sends an old bookmark, and catches up in time.
			return item{Op: source.Progress, Cursor: "0.0"}, pipe.Sleep(r.ctx, stallTimeout/4)
		case next.Op != 0:
			return next, nil
		default:
			select {
			case <-changed:
			case <-r.timer.C:
			case <-r.ctx.Done():
			}
		}
	}
	return item{}, r.ctx.Err()
}

func (r *response) poll() (next item, trouble mishapKind, changed <-chan struct{}) {
	s := r.server
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case r.epoch != s.rewinds:
		return next, cut, nil
	case r.mishap.kind != unharmed && r.mishap.after == 0:
		trouble = r.mishap.kind
		if trouble == lag {
			r.mishap = mishap{}
		}
		return next, trouble, nil
	case len(r.listed) > 0:
		next, r.listed = r.listed[0], r.listed[1:]
	case !time.Now().Before(r.ends):
		return next, endEarly, nil
	}
	// A watch from a version that the server has not reached waits for it, without a word.
	for next.Op == 0 && r.version < s.head.version {
		r.version++
		switch m := s.timeline[r.version]; {
		case m.written >= 0 && m.objects[m.written].uid != "":
			next = itemOf(source.Put, m.written, m.objects[m.written], m.cursor)
		case m.written >= 0:
			next = itemOf(source.Delete, m.written, m.before.objects[m.written], m.cursor)
		case s.bookmarks:
			next = item{Op: source.Progress, Cursor: m.cursor}
		}
	}
	if next.Op != 0 {
		r.mishap.after = max(0, r.mishap.after-1)
	} else if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return next, unharmed, s.changed
}
