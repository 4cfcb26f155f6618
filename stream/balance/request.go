package balance

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync/atomic"
)

// mostAttempts bounds what one request costs if something is wrong with every address, such as the certificate.
const mostAttempts = 10

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	body := &reusableBody{req: req}
	defer body.release()
	if !strings.EqualFold(req.URL.Hostname(), t.host) {
		return nil, fmt.Errorf("balance: the request is for the host %q, but the transport is for %q", req.URL.Hostname(), t.host)
	}
	if err := t.awaitRoutes(req.Context()); err != nil {
		return nil, err
	}

	var (
		tried     []*backend
		failure   error // of the last attempt
		mayRepeat = isIdempotent(req)
	)
	for len(tried) < mostAttempts {
		now := t.routes.Load()
		b := t.pick(now.backends, tried)
		if b == nil && failure == nil {
			return nil, t.noAddress(now.reason)
		}
		if b == nil {
			break
		}

		resp, unreachable, err := send(b, req, body)
		if err == nil {
			return resp, nil
		}
		failure = err
		if req.Context().Err() != nil {
			break
		}
		switch {
		case unreachable:
			b.avoid()
		case mayRepeat && !isTimeout(err):
			mayRepeat = false // a request that crashes its server must not reach them all
		default:
			return nil, err
		}
		if err := body.restart(); err != nil {
			break
		}
		tried = append(tried, b)
	}
	return nil, failure
}

func (t *Transport) awaitRoutes(ctx context.Context) error {
	if t.routes.Load() != nil {
		return nil
	}
	select {
	case <-t.known:
		return nil
	case <-ctx.Done():
		return t.noAddress(fmt.Errorf("the first list has not arrived: %w", context.Cause(ctx)))
	}
}

func (t *Transport) noAddress(reason error) error {
	if reason == nil {
		return fmt.Errorf("balance: %s has %w", t.host, ErrNoAddress)
	}
	return fmt.Errorf("balance: %s has %w: %w", t.host, ErrNoAddress, reason)
}

// pick returns the backend whose turn it is, or nil if all have been tried. It takes one that is avoided only as a last resort.
func (t *Transport) pick(backends, tried []*backend) (lastResort *backend) {
	turn, count := t.turn.Add(1), uint64(len(backends))
	for passed := range count {
		b := backends[(turn+passed)%count]
		switch {
		case slices.Contains(tried, b):
		case !b.isAvoided():
			if passed > 0 {
				t.turn.Add(passed) // or b would get the turns of all that were passed over
			}
			return b
		case lastResort == nil:
			lastResort = b
		}
	}
	return lastResort
}

// send makes one attempt. Unreachable means that it has failed while it was connecting, so that the server cannot have acted on it.
func send(b *backend, req *http.Request, body *reusableBody) (resp *http.Response, unreachable bool, err error) {
	// An http.Transport asks for another connection only if that is safe, so the last one decides.
	var connecting atomic.Bool
	attempt := req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { connecting.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { connecting.Store(false) },
	}))
	attempt.Body, err = body.next()
	if err != nil {
		return nil, false, err
	}
	resp, err = b.transport.RoundTrip(attempt)
	return resp, connecting.Load(), err
}

// isIdempotent is the rule by which net/http repeats a request.
func isIdempotent(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	_, hasKey := req.Header["Idempotency-Key"]
	_, hasOldKey := req.Header["X-Idempotency-Key"]
	return hasKey || hasOldKey
}

func isTimeout(err error) bool {
	failure, ok := errors.AsType[net.Error](err)
	return ok && failure.Timeout()
}
