package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/backoff"
)

const (
	// startPatience is how long a fault of discovery may last before it is an error.
	startPatience = 5 * time.Second
	// rolePatience is how long a new role may take to reach the server's authorizer.
	rolePatience = 3 * time.Second
)

// findResource resolves a resource's name, which also proves that the server is there.
// It retries brief faults for a few seconds, or for ever if keepTrying is set.
func findResource(ctx context.Context, c *console, config *rest.Config, spelled string, keepTrying bool) (metav1.APIResource, error) {
	d, err := newDiscoverer(ctx, config)
	if err != nil {
		return metav1.APIResource{}, err
	}
	// A login has no time limit, since a person may be typing. But it must not hang in silence.
	defer time.AfterFunc(serverTimeout, func() {
		if d.loggingIn() {
			c.notify("still trying", d.obstacle(nil))
		}
	}).Stop()

	var (
		pace     = backoff.Policy{Initial: 250 * time.Millisecond, Max: time.Second}
		deadline time.Time // set by the first fault
		previous error
	)
	for failures := 0; ; failures++ {
		patient := failures == 0 || time.Now().Before(deadline)
		found, err := abandonable(ctx, func() (match, error) { return lookUp(d.client, spelled, patient) })
		if request, ok := errors.AsType[*url.Error](err); ok {
			err = request.Err // which names the server itself
		}
		_, answered := errors.AsType[*answerError](err)
		switch {
		case ctx.Err() != nil:
			return metav1.APIResource{}, fmt.Errorf("%w: %s", context.Cause(ctx), d.obstacle(previous))
		case err == nil:
			if found.warning != "" {
				c.notify("warning", found.warning)
			}
			return found.APIResource, nil
		case answered && isPods(spelled):
			// Pods need no discovery. If the server has a complaint, the watch will hear it too.
			return metav1.APIResource{Version: "v1", Name: "pods", Kind: "Pod", Namespaced: true}, nil
		case !mayPass(err, previous, keepTrying), !patient && !keepTrying:
			return metav1.APIResource{}, err
		case keepTrying && (previous == nil || previous.Error() != err.Error()):
			c.notify("still trying", err.Error())
		}

		if previous = err; failures == 0 {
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

// mayPass reports whether another attempt could succeed where one has failed with err.
func mayPass(err, previous error, keepTrying bool) bool {
	switch {
	case isUnauthorized(err):
		// A 401 makes an exec plugin fetch new credentials, so one more attempt tells.
		return keepTrying || !isUnauthorized(previous)
	case errors.Is(err, errNoResource):
		// A server that has only just started may not serve its custom resources yet.
		return keepTrying || previous != nil
	case errors.Is(err, errNoAnswer):
		return keepTrying // the wait for the answer has used up the patience
	default:
		return isBrief(err)
	}
}

// isBrief is true of the faults that a server shows while it starts or is overloaded.
func isBrief(err error) bool {
	if answer, ok := errors.AsType[*answerError](err); ok {
		return answer.code == http.StatusForbidden || answer.code == http.StatusTooManyRequests || answer.code >= http.StatusInternalServerError
	}
	return errors.Is(err, errUnreachable) && !isUntrusted(err)
}

// isBrokenAPI is true of the faults of an aggregated API that is down. They can last for days.
func isBrokenAPI(err error) bool {
	answer, answered := errors.AsType[*answerError](err)
	return errors.Is(err, errNoAnswer) || answered && answer.code >= http.StatusInternalServerError
}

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
// client-go runs an exec plugin without a context, so work may be left running.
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
