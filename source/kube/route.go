package kube

import (
	"io"
	"net"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source"
)

const (
	// heldMemory is how long a proxy is taken to buffer after the last sign of it.
	heldMemory = 10 * time.Minute

	// flushEvidence is how long a response must stay silent after a bookmark, to show that nothing pushed the bookmark through a buffer.
	flushEvidence = 500 * time.Millisecond
)

// A route is what a stream knows of the way to its server. It is safe for concurrent use.
//
// A proxy that holds a response's headers back may also keep the last events in its buffer until the
// response ends, as nginx does by default. Over HTTP/2, nginx holds the headers back even with buffering
// off. So a bookmark that came through by itself counts for more than late headers.
type route struct {
	run     *source.Run // for its logger; may be nil
	warning sync.Once

	mu      sync.Mutex
	heldAt  time.Time // when the headers of a short watch last came only with its end
	flushes bool      // a bookmark has arrived with nothing behind it to push it through a buffer
	watches []openWatch
}

// An openWatch is a watch that the stream follows, and not a probe.
type openWatch struct {
	opening    *opening
	connection func() net.Conn // nil if the client does not tell
}

// buffers is [source.Abilities.Buffered]. Headers that are late may also be waiting in the server's queue. The first probe tells which.
func (r *route) buffers() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	held := !r.heldAt.IsZero() && time.Since(r.heldAt) < heldMemory
	late := slices.ContainsFunc(r.watches, func(w openWatch) bool { return !w.opening.finished() })
	return !r.flushes && (held || late)
}

// noteHeaders records whether a proxy has held the headers of a short watch back.
func (r *route) noteHeaders(held bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.heldAt = time.Time{}
	if held {
		r.heldAt = time.Now()
	}
}

// noteBuffering records that a proxy has held events back.
func (r *route) noteBuffering() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.heldAt, r.flushes = time.Now(), false
}

func (r *route) noteFlush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.flushes = true
}

func (r *route) addWatch(w openWatch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watches = append(r.watches, w)
}

func (r *route) removeWatch(o *opening) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watches = slices.DeleteFunc(r.watches, func(w openWatch) bool { return w.opening == o })
}

// watchesOver reports whether a watch uses this connection. Without a watch, any connection will do.
func (r *route) watchesOver(conn net.Conn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.watches) == 0 || slices.ContainsFunc(r.watches, func(w openWatch) bool { return w.connection() == conn })
}

// A watchTiming tells a route what the timing of one watch shows. It belongs to that watch.
type watchTiming struct {
	route  *route
	length time.Duration // how long the server was asked to keep the watch open
	short  bool          // it may reach its end without any event

	began, headersAt time.Time
	hadEvent         bool
	afterBookmark    bool      // the last event was a bookmark, and nothing had arrived behind it
	waitingSince     time.Time // for the event after such a bookmark
}

func (r *route) newTiming(opts metav1.ListOptions) watchTiming {
	t := watchTiming{route: r, began: time.Now()}
	if opts.TimeoutSeconds != nil {
		t.length = time.Duration(*opts.TimeoutSeconds) * time.Second
	}
	return t
}

// beginWait is called before the watch waits for an event.
func (t *watchTiming) beginWait() {
	if t.afterBookmark {
		t.waitingSince = time.Now()
	}
}

// endWait is called with the result of that wait.
func (t *watchTiming) endWait(err error) {
	if t.afterBookmark && time.Since(t.waitingSince) >= flushEvidence {
		t.route.noteFlush()
	}
	switch {
	case t.hadEvent || !t.short:
	case err == nil && t.heldToItsEnd():
		t.route.noteBuffering()
		t.route.warning.Do(func() {
			loggerOf(t.route.run).Warn("a proxy seems to buffer responses, which delays changes by several seconds")
		})
	case err == io.EOF: //nolint:errorlint // a wrapped one is a broken connection, not the end of the body
		t.route.noteHeaders(t.heldToItsEnd())
	}
	t.hadEvent, t.afterBookmark = true, false
}

// heldToItsEnd reports whether the headers came when the watch was due to end, and were followed by more at once.
// After a wait in the server's queue they can be as late, but the watch then has all its time before it.
func (t *watchTiming) heldToItsEnd() bool {
	waited := t.headersAt.Sub(t.began)
	return waited >= t.length*9/10 && waited <= t.length*3/2 && time.Since(t.headersAt) < t.length/10
}
