package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
)

const (
	// serverTimeout is how long the start may take in silence.
	serverTimeout = 10 * time.Second
	// startPatience is how long a fault of discovery may last before it is an error.
	startPatience = 5 * time.Second
	// rolePatience is how long a new role may take to reach the server's authorizer.
	rolePatience = 3 * time.Second
)

// findKinds resolves the names of kinds, which also proves that the server is there.
// It retries brief faults for a few seconds, or for ever if keepTrying is set.
func findKinds(ctx context.Context, c *console, config *rest.Config, spelled string, keepTrying bool) ([]kube.Resource, error) {
	config = rest.CopyConfig(config)
	config.WarningHandler = c
	login := observeLogin(config)
	// A login has no time limit, since a person may be typing. But it must not hang in silence.
	defer time.AfterFunc(serverTimeout, func() {
		if login.isRunning() {
			c.notify("still trying", login.obstacle(nil))
		}
	}).Stop()

	var (
		pace     = backoff.Policy{Initial: 250 * time.Millisecond, Max: time.Second}
		deadline time.Time // set by the first fault
		previous error
	)
	for failures := 0; ; failures++ {
		patient := failures == 0 || time.Now().Before(deadline)
		found, err := kubestream.FindKinds(ctx, config, spelled)
		switch {
		case ctx.Err() != nil:
			return nil, fmt.Errorf("%w: %s", context.Cause(ctx), login.obstacle(previous))
		case err == nil:
			return found, nil
		case !mayPass(err, previous, keepTrying), !patient && !keepTrying:
			return nil, startError{err}
		case keepTrying && (previous == nil || previous.Error() != err.Error()):
			c.notify("still trying", err.Error())
		}

		previous = err
		if failures == 0 {
			deadline = time.Now().Add(startPatience)
		} else if !patient {
			pace.Max = startPatience
		}
		select {
		case <-time.After(pace.Delay(failures)):
		case <-ctx.Done():
		}
	}
}

// A startError is a failure of discovery. It needs other advice than a failure of a watch.
type startError struct{ error }

func (e startError) Unwrap() error { return e.error }

// mayPass reports whether another attempt could succeed where one has failed with err.
func mayPass(err, previous error, keepTrying bool) bool {
	switch class := source.ClassOf(err); {
	case errors.Is(err, kubestream.ErrUnknownKind):
		// A server that has only just started may not serve its custom resources yet.
		return keepTrying || previous != nil
	case apierrors.IsUnauthorized(err), errors.Is(err, context.DeadlineExceeded):
		return keepTrying // the library has renewed the credentials already, or has waited long enough
	default:
		return class == source.Lost || class == source.Busy || apierrors.IsForbidden(err)
	}
}

// HandleWarningHeader makes a console a rest.WarningHandler.
func (c *console) HandleWarningHeader(_ int, _, text string) { c.notify("warning", text) }

// A login knows whether the exec plugin of a config has given its credentials.
type login struct {
	config *rest.Config
	done   atomic.Bool
}

func observeLogin(config *rest.Config) *login {
	l := &login{config: config}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { // this is beneath the plugin
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			l.done.Store(true)
			return next.RoundTrip(req)
		})
	})
	return l
}

func (l *login) isRunning() bool { return l.config.ExecProvider != nil && !l.done.Load() }

// obstacle says what discovery is waiting for.
func (l *login) obstacle(lastFault error) string {
	switch {
	case l.isRunning():
		return fmt.Sprintf("the login has not finished: the exec plugin %q is still running", l.config.ExecProvider.Command)
	case lastFault != nil:
		return lastFault.Error()
	default:
		return "the API server has not answered"
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// awaitRoles makes the requests of the next few seconds try again after a 403. The library
// believes a 403 from a server that is ready, but a script may have created the role just now.
func awaitRoles(config *rest.Config) {
	deadline := time.Now().Add(rolePatience)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			for {
				resp, err := next.RoundTrip(req)
				if err != nil || resp.StatusCode != http.StatusForbidden || time.Now().After(deadline) {
					return resp, err
				}
				resp.Body.Close()
				select {
				case <-time.After(rolePatience / 10):
				case <-req.Context().Done():
					return nil, context.Cause(req.Context())
				}
			}
		})
	})
}

// abandonable returns the result of work, or the cause of ctx as soon as that ends.
// A read of standard input cannot be cancelled, so work may be left running.
func abandonable[T any](ctx context.Context, work func() (T, error)) (none T, _ error) {
	var (
		result T
		err    error
		done   = make(chan struct{})
	)
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	go func() {
		defer close(done)
		result, err = work()
	}()
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}
