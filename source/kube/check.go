package kube

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source"
)

// longestBookmarkGap allows for a server that sends its bookmark of each minute a little late.
const longestBookmarkGap = 70 * time.Second

var errCacheBehind = &source.Error{Class: source.Busy, Err: errors.New("its watch cache has stopped following etcd")}

// A checker makes the health checks of one run, through either client.
//
// A watch comes from the server's watch cache, which follows etcd. The server has everything
// only while it can read etcd, etcd has not gone back, and the cache keeps up. One request
// each time shows all three on a well server:
//
//   - Usually it reads etcd's version. The cache has kept up if the cursor reaches that
//     version, or at least if the bookmarks are moving.
//   - The cache of a quiet resource may stand still for ten minutes. It is then asked for etcd's
//     version, which makes it fetch that. From then on, the one request asks the cache for the
//     next version after its own, which it can only get from an etcd that is well.
//
// Only since 1.31 does a cache fetch a version on request, and only with a recent etcd. A streaming
// list needs the same, so the cache is asked only once such a list has worked.
//
// The stream makes one check or one list at a time, so only what the watches write has a lock.
type checker struct {
	selection *selection
	resource  string // others may be in another etcd, or even on another server behind this one
	readPage  func(context.Context, pageRequest) (metav1.ListMeta, error)
	mayWatch  func(context.Context) error
	shared    func() *sharedReads
	placeOf   func(net.Conn) place

	clusterScoped atomic.Bool // the resource is known to have no namespaces
	bookmarks     bookmarkLog

	cacheFetches bool      // the cache fetches etcd's version on request
	cacheAt      time.Time // when the cache last had all that etcd had
	store        reading   // the latest of etcd's version
	unreached    reading   // the oldest of etcd's version that the cursor has not reached
	fetched      reading   // the version that the cache has last fetched on request
	lacked       string    // a version that the cache has failed to fetch, since the last list or head
	undone       string    // a version that a restore has undone, until the cache is known to be rid of it
}

// A place is where a check has gone. Another connection may lead to another replica.
type place uint8

const (
	besideWatch  place = iota // over the connection of the watch
	besideProbes              // where the probes go, since the watch has a connection to itself
	elsewhere
)

// A bookmarkLog is what the bookmarks of a run's watches have shown.
type bookmarkLog struct {
	mu sync.Mutex
	lastBookmark
}

type lastBookmark struct {
	version    string // or that of the list, before the first bookmark
	at         time.Time
	seen       bool      // a watch has had one
	stood      bool      // it had the same version as the one before
	movedAfter time.Time // the cache has moved since this time
}

func (l *bookmarkLog) note(version string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seen, l.stood = true, !older(l.version, version)
	if !l.stood {
		l.movedAfter = l.at
	}
	l.version, l.at = version, time.Now()
}

func (l *bookmarkLog) last() lastBookmark {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastBookmark
}

// listed starts over from a list, which has shown the present state.
func (c *checker) listed(version string) {
	c.cacheAt, c.lacked = time.Now(), ""
	c.store, c.unreached, c.fetched = reading{}, reading{}, reading{}
	c.bookmarks.mu.Lock()
	defer c.bookmarks.mu.Unlock()
	c.bookmarks.lastBookmark = lastBookmark{version: version, at: c.cacheAt, seen: c.bookmarks.seen}
}

// head is [source.Abilities.Head].
func (c *checker) head(ctx context.Context, cursor string) (string, error) {
	head := c.readVersion(ctx, consistently)
	switch {
	case forbidden(head.err):
		return "", nil // watching may be allowed all the same; if not, the watch will say so
	case head.err != nil:
		return "", head.err
	case older(head.version, cursor):
		c.undone = cursor
		return "", rewound(cursor)
	}
	c.undone, c.lacked, c.unreached = "", "", head
	return head.version, nil
}

// lags is [source.Abilities.Lags]. Before 1.31 the cache of a quiet resource often seems to lag.
//
// Without a cache, etcd replays the watch and the server filters it, so it may be silent for long before it has caught up.
func (c *checker) lags(ctx context.Context, head string) (bool, error) {
	if c.uncached() {
		return true, nil
	}
	cached := c.readVersion(ctx, fromCache)
	return older(cached.version, head), cached.err
}

// uncached reports whether the resource seems to have no watch cache. Only a cache sends bookmarks, but
// a short watch often gets none. So until one is overdue, it assumes the server's default: all but Events are cached.
func (c *checker) uncached() bool {
	last := c.bookmarks.last()
	overdue := !last.at.IsZero() && time.Since(last.at) > longestBookmarkGap
	return !last.seen && (overdue || c.resource == "events" || c.resource == "events.events.k8s.io")
}

// prove is [source.Abilities.Prove].
func (c *checker) prove(ctx context.Context, cursor string, since time.Time) (time.Time, error) {
	err := c.proveStore(ctx, cursor, since)
	if err == nil {
		err = c.proveCache(ctx, cursor, since)
	}
	switch {
	case forbidden(err):
		// A role may allow watching and not listing. The server then offers no evidence, which is no reason for Stale.
		return time.Now(), c.mayWatch(ctx)
	case err != nil:
		return time.Time{}, err
	case c.cacheAt.Before(c.store.at):
		return c.cacheAt, nil
	default:
		return c.store.at, nil
	}
}

// proveStore makes sure that c.store is no older than since.
func (c *checker) proveStore(ctx context.Context, cursor string, since time.Time) error {
	if !c.store.at.Before(since) {
		return nil
	}
	next, nextAfter := c.nextForCache(cursor, since)
	covers := func(r reading) bool { return !r.at.Before(since) && !older(r.version, cursor) }
	r := c.shared().get(ctx, "store of "+c.resource, covers, func(ctx context.Context) reading {
		if next != "" {
			r := c.readVersion(ctx, fromCacheSince(next))
			r.at, r.cached = nextAfter, true
			if !tooLarge(r.err) { // which may only mean that nobody has written anything
				return r
			}
		}
		return c.readStore(ctx, cursor)
	})
	if isRewound(r.err) {
		c.undone = cursor
	}
	if r.err != nil {
		return r.err
	}
	c.store, c.undone = r, ""
	if r.cached {
		c.fetched = r
	} else if r.version == cursor {
		c.fetched = reading{} // nobody writes, so asking the cache for more would fail
	}
	return nil
}

// nextForCache returns the version after the cursor, if the cache had just the cursor at some time
// after since, and moves only on request. It returns "" if etcd should be read instead.
func (c *checker) nextForCache(cursor string, since time.Time) (next string, lackedAt time.Time) {
	last := c.bookmarks.last()
	version, err := strconv.ParseUint(cursor, 10, 63)
	movesOnRequest := c.fetched.version != "" && !older(cursor, c.fetched.version) && c.placeOf(c.fetched.conn) == besideWatch
	standsAtCursor := last.stood && last.version == cursor && last.at.After(since) && time.Since(last.at) < longestBookmarkGap
	if err != nil || !movesOnRequest || !standsAtCursor {
		return "", time.Time{}
	}
	return strconv.FormatUint(version+1, 10), last.at
}

// proveCache makes sure that c.cacheAt is no older than since, as far as the server can show that.
func (c *checker) proveCache(ctx context.Context, cursor string, since time.Time) error {
	c.weighCursor(cursor)
	if !c.cacheAt.Before(since) {
		return nil
	}
	if older(cursor, c.lacked) && c.placeOf(c.store.conn) == besideProbes {
		return errCacheBehind // a second try might reach another replica, and prove nothing
	}
	last := c.bookmarks.last()
	watchIsStuck := older(last.version, c.fetched.version) && last.at.Sub(c.fetched.at) > longestBookmarkGap
	if watchIsStuck || c.placeOf(c.store.conn) == elsewhere {
		c.store, c.fetched = reading{}, reading{}
		return source.ErrRenew // a new watch goes where the check went
	}

	// Without bookmarks, asking the cache would be a second request in every check.
	noBookmarks := !last.seen && c.fetched.version != "" && time.Since(c.fetched.at) > longestBookmarkGap
	if c.cacheFetches && !c.store.cached && !noBookmarks {
		version := c.store.version
		covers := func(r reading) bool { return !older(r.version, version) }
		r := c.shared().get(ctx, "cache of "+c.resource, covers, func(ctx context.Context) reading {
			r := c.readVersion(ctx, fromCacheSince(version))
			if tooLarge(r.err) {
				r.err = errCacheBehind
			}
			return r
		})
		if errors.Is(r.err, errCacheBehind) {
			c.lacked = version
		}
		if r.err != nil {
			return r.err
		}
		c.fetched = r
	}
	c.cacheAt, c.unreached = c.store.at, reading{}
	return nil
}

// weighCursor moves c.cacheAt as far as the watch itself shows.
func (c *checker) weighCursor(cursor string) {
	for _, r := range []reading{c.unreached, c.store} {
		if !r.at.IsZero() && !older(cursor, r.version) {
			c.cacheAt, c.unreached = later(c.cacheAt, r.at), reading{}
		}
	}
	if c.unreached.at.IsZero() && older(cursor, c.store.version) {
		c.unreached = c.store
	}
	// A cache that moves may still fall behind, so that counts only until a bookmark should have reached etcd's version.
	if time.Since(c.unreached.at) < longestBookmarkGap {
		c.cacheAt = later(c.cacheAt, c.bookmarks.last().movedAfter)
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
