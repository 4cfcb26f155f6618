// Package call lets a source.Session and the HTTP backend tell each other about one request.
//
// A [Call] travels in the context of the request, so it also passes through a user's wrapper
// that has only the two methods of source.Backend. Other backends ignore it, and lose nothing
// that the public interface promises.
package call

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"
)

// A Call describes one request. The session sets the fields, and the backend the [Answer].
type Call struct {
	Logger   *zap.Logger
	Watchdog Watchdog

	// Holders collects the backends that the session must disconnect.
	Holders *Holders

	// Unsynced says that a refusal may end the stream, so the backend should make sure of it.
	Unsynced bool

	// Lifetime, if set, allows a watch to last this long, in place of its request's Timeout.
	Lifetime time.Duration

	// Beside, if set, is the connection that the request must use.
	Beside Connection

	// Since, if set, lets Head return the answer that another stream has got since then.
	Since time.Time

	mu     sync.Mutex
	answer Answer
}

// A Watchdog follows the progress of a request.
type Watchdog interface {
	// LoggingIn says that the request waits for a credential plugin, and not for the server.
	LoggingIn()
	// Sent says that the request has its credentials, and now waits for the server.
	Sent()
	// Arrived says that some bytes of the response's body have arrived.
	Arrived()
}

// A Connection is the way that a request took to the server.
type Connection interface {
	// Distrust makes later requests take another way. Silence counts for more than an error,
	// which may concern only the one request.
	Distrust(silent bool)
}

// An Answer is what the backend has learned about a request so far.
type Answer struct {
	Connection Connection

	// Multiplexed is true if the connection stays open when the request is cancelled.
	Multiplexed bool

	// Fake is true for the watch of a fake client, which has no server whose health could be checked.
	Fake bool

	// Extended is true if the server was asked for the call's Lifetime.
	Extended bool

	// Heartbeat is when the last bookmark came, if it came within about a minute of the one
	// before it or of the start of the watch. Otherwise it is zero.
	Heartbeat time.Time

	// AskedAt is when the server was asked, if Head returned another stream's answer.
	AskedAt time.Time

	// AvoidStreaming, if set, tells later streams not to wait for this kind of streaming list.
	AvoidStreaming func()
}

// Exclusive reports whether no other request can use the connection while this one is open.
// It is also true while the response's headers have not come.
func (a Answer) Exclusive() bool { return a.Connection != nil && !a.Multiplexed }

type key struct{}

// With returns a context for the request that c describes.
func With(ctx context.Context, c *Call) context.Context { return context.WithValue(ctx, key{}, c) }

// Of returns the call of ctx. If no session made the request, it returns one that nobody reads.
func Of(ctx context.Context) *Call {
	if c, ok := ctx.Value(key{}).(*Call); ok {
		return c
	}
	return &Call{Logger: zap.NewNop(), Watchdog: unwatched{}, Holders: new(Holders)}
}

type unwatched struct{}

func (unwatched) LoggingIn() {}
func (unwatched) Sent()      {}
func (unwatched) Arrived()   {}

// Update changes the answer.
func (c *Call) Update(change func(*Answer)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.answer)
}

// Answer returns the answer as it is now.
func (c *Call) Answer() Answer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.answer
}

// A Holder keeps connections until it is disconnected.
type Holder interface{ Disconnect() }

// Holders is a set of holders. The zero value is empty.
type Holders struct{ set sync.Map }

// Add adds h, which must be comparable.
func (hs *Holders) Add(h Holder) { hs.set.Store(h, nil) }

// Disconnect disconnects and forgets every holder.
func (hs *Holders) Disconnect() {
	for h := range hs.set.Range {
		hs.set.Delete(h)
		h.(Holder).Disconnect()
	}
}

type projectedKey struct{}

// Projected returns the context for a request whose objects go to a function of the user's.
// That function may edit an object, so the next version must not be built from it.
func Projected(ctx context.Context) context.Context {
	return context.WithValue(ctx, projectedKey{}, true)
}

// IsProjected reports whether ctx came from [Projected].
func IsProjected(ctx context.Context) bool { return ctx.Value(projectedKey{}) != nil }
