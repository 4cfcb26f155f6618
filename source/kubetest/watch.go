package kubetest

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sort"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// watchBuffer is how many bytes of new events may wait for a slow reader.
	watchBuffer = 4 << 20
	// defaultTimeout ends a watch that has no timeoutSeconds.
	defaultTimeout = 30 * time.Minute
	// lastBookmarkLead is how long before the timeout the last bookmark comes.
	lastBookmarkLead = 2 * time.Second
)

// event is a change as one watch sees it.
type event struct {
	typ     watch.EventType
	object  *object
	version uint64
	cost    int // its share of watchBuffer
}

// watcher is the state of an open watch, under Server.mu.
type watcher struct {
	query    *query
	position uint64 // the client knows everything up to here
	queue    []event
	buffered int
	overflow bool // events were lost, so the watch ends after the queue
}

// ready counts the queued events up to a version.
func (w *watcher) ready(horizon uint64) int {
	return sort.Search(len(w.queue), func(i int) bool { return w.queue[i].version > horizon })
}

func (w *watcher) eventFor(c change) (event, bool) {
	was, is := w.query.matches(c.before), w.query.matches(c.after)
	e := event{typ: watch.Added, object: c.after, version: c.version}
	switch {
	case was && is:
		e.typ = watch.Modified
	case was:
		// Leaving a selector looks like a deletion: the old state, the new version.
		e.typ, e.object = watch.Deleted, c.before
	}
	return e, (was || is) && c.version > w.position
}

// offer queues a new write. The caller holds s.mu.
func (x *exchange) offer(c change) {
	w := x.watcher
	e, ok := w.eventFor(c)
	if !ok || w.overflow || x.under(Drop) != nil {
		return
	}
	e.cost = len(e.object.data)
	w.queue = append(w.queue, e)
	w.buffered += e.cost
	w.overflow = w.buffered > watchBuffer
	x.wake()
}

func (x *exchange) watch(q *query) error {
	version, err := parseVersion(q.ResourceVersion)
	if err != nil {
		return err
	}
	timeout := defaultTimeout
	if t := q.TimeoutSeconds; t != nil && *t != 0 {
		timeout = time.Duration(max(-1, min(*t, 1<<31))) * time.Second
	}
	deadline := time.Now().Add(timeout)
	streaming := q.SendInitialEvents != nil && *q.SendInitialEvents
	initial, version, err := x.subscribe(q, version, streaming)
	if errors.Is(err, errCut) {
		return err
	}
	// From here on errors are events, as they are on the real server.
	x.writeOK(x.codec.watchContentType(), x.s.opts.GzipStreamingLists && streaming && q.AllowWatchBookmarks)
	if err != nil {
		return err
	}
	if support := x.s.opts.StreamingLists; streaming && (support == StreamingListsEmpty || support == StreamingListsEndless) {
		return x.sendOnlyBookmarks(version, deadline)
	}
	for _, o := range initial {
		if !time.Now().Before(deadline) {
			return nil
		}
		if !q.matches(o) {
			continue
		}
		frame, err := x.codec.change(event{typ: watch.Added, object: o, version: o.version})
		if err != nil {
			return err
		}
		if err := x.send(frame, true); err != nil {
			return err
		}
	}
	if streaming && q.AllowWatchBookmarks && x.s.opts.StreamingLists != StreamingListsUnfinished {
		frame, err := x.codec.bookmark(version, true)
		if err != nil {
			return err
		}
		if err := x.send(frame, false); err != nil {
			return err
		}
	}
	return x.follow(deadline, q.AllowWatchBookmarks && x.s.opts.BookmarkInterval > 0)
}

// sendOnlyBookmarks is the body of a streaming list that is empty or endless.
func (x *exchange) sendOnlyBookmarks(version uint64, deadline time.Time) error {
	endless := x.s.opts.StreamingLists == StreamingListsEndless
	if !endless {
		version = 0
	}
	frame, err := x.codec.bookmark(version, !endless)
	for err == nil && time.Now().Before(deadline) {
		err = x.send(frame, false)
		if err == nil && !endless {
			return x.follow(deadline, false)
		}
		x.flush()
		err = cmp.Or(err, x.sleep(time.After(time.Second/10)))
	}
	return err
}

// subscribe starts queueing events. It returns the objects to send before them,
// and the version that they follow.
func (x *exchange) subscribe(q *query, version uint64, streaming bool) ([]*object, uint64, error) {
	if streaming {
		if x.s.opts.StreamingLists == StreamingListsFail && x.Query.Has("sendInitialEvents") {
			return nil, 0, apierrors.NewInternalError(errors.New("the storage does not support the progress requests that streaming lists need"))
		}
		if x.s.opts.StreamingLists == StreamingListsLag && x.Query.Has("sendInitialEvents") {
			return nil, 0, x.awaitVersion(math.MaxInt64 - uint64(x.logIndex))
		}
		if err := x.awaitVersion(version); err != nil {
			return nil, 0, err
		}
	}
	if err := x.lockOpen(); err != nil {
		return nil, 0, err
	}
	defer x.s.mu.Unlock()
	var initial []*object
	switch {
	case streaming || (version == 0 && q.SendInitialEvents == nil):
		version = x.readVersion(q.ResourceVersion)
		initial = x.table.cache.snapshot(version)
	case version == 0:
		version = x.readVersion(q.ResourceVersion)
	case version < x.s.watchFloor:
		return nil, 0, apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d (%d)", version, x.s.watchFloor))
	}
	x.watcher = &watcher{query: q, position: version}
	if x.under(Drop) == nil {
		for _, c := range x.table.cache.since(version) {
			if e, ok := x.watcher.eventFor(c); ok {
				x.watcher.queue = append(x.watcher.queue, e)
			}
		}
	}
	return initial, version, nil
}

// follow sends events and bookmarks until the watch ends.
func (x *exchange) follow(deadline time.Time, bookmarks bool) error {
	nextBookmark := func() time.Time {
		if !bookmarks {
			return deadline
		}
		now := time.Now()
		next := now.Add(x.s.opts.BookmarkInterval)
		if last := deadline.Add(-lastBookmarkLead); last.After(now) && last.Before(next) {
			return last
		}
		return next
	}
	bookmarkAt := nextBookmark()
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	for {
		if err := x.checkpoint(false); err != nil {
			return err
		}
		now := time.Now()
		if !now.Before(deadline) {
			return nil
		}
		bookmarkDue := !now.Before(bookmarkAt)
		e, over := x.next(bookmarkDue)
		if over {
			return nil
		}
		if bookmarkDue && e.object == nil {
			bookmarkAt = nextBookmark()
		}
		var err error
		if e.typ == "" {
			x.flush()
			timer.Reset(min(time.Until(bookmarkAt), time.Until(deadline)))
			err = x.sleep(timer.C)
		} else {
			err = x.deliver(e)
		}
		if err != nil {
			return err
		}
	}
}

// next takes the event to send now. Its type is empty if there is none.
func (x *exchange) next(bookmarkDue bool) (e event, over bool) {
	x.s.mu.Lock()
	defer x.s.mu.Unlock()
	w, horizon := x.watcher, x.horizon()
	switch {
	case x.interruption(false) != nil:
		// A fault arrived since the checkpoint, and must come before later writes.
		x.wake()
		return e, false
	case w.ready(horizon) > 0:
		e, w.queue[0] = w.queue[0], event{}
		w.queue = w.queue[1:]
		w.buffered -= e.cost
	case w.overflow || x.table.removed:
		return e, true
	case bookmarkDue && horizon >= w.position:
		e = event{typ: watch.Bookmark, version: horizon}
	default:
		return e, false
	}
	w.position = e.version
	x.begin(e.object != nil)
	return e, false
}

func (x *exchange) deliver(e event) (err error) {
	var frame []byte
	if e.typ == watch.Bookmark {
		frame, err = x.codec.bookmark(e.version, false)
	} else {
		frame, err = x.codec.change(e)
	}
	if err != nil {
		return err
	}
	return x.finish(frame)
}
