package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube/internal/transport"
)

const (
	// readyMemory is for how long the streams of a connection trust that their server has started.
	readyMemory = 5 * time.Second

	// longestStart is after how long a server counts as started, whatever it says. A cluster may
	// forbid /readyz, and one unrelated check may keep it failing.
	longestStart = time.Minute

	// readyPatience is how long the server has to answer /readyz.
	readyPatience = 2 * time.Second
)

// confirmRefusal calls ask, and checks a refusal that would end the stream. An API server
// listens before it has loaded its roles, and meanwhile refuses users who have the rights.
//
// If the server is starting, the refusal becomes a lost server, which is retried. If the server
// has started, the refusal is final. If that cannot be told, the refusal stays unconfirmed.
func (r *httpRun[T]) confirmRefusal(ctx context.Context, ask func() error) error {
	askedAt := time.Now()
	err := ask()
	refusal, _ := errors.AsType[*source.Error](err)
	if refusal == nil || !refusal.Unconfirmed {
		return err
	}
	shared := r.client.Shared()
	if shared == nil {
		return err
	}
	if readyAt := shared.readyAt.Load(); readyAt != nil && !readyAt.After(askedAt) && askedAt.Sub(*readyAt) < readyMemory {
		return confirmed(err)
	}

	switch r.askReady(ctx) {
	case started:
		r.startingSince.Store(nil)
		shared.readyAt.Store(new(time.Now()))
		// The server may have finished starting between the two requests.
		return confirmed(ask())
	case starting:
		since := cmp.Or(r.startingSince.Load(), &askedAt)
		r.startingSince.Store(since)
		if time.Since(*since) < longestStart {
			return &source.Error{Class: source.Lost, Err: fmt.Errorf("the server is still starting: %w", refusal.Err)}
		}
	case unknown:
	}
	return err
}

func confirmed(err error) error {
	if refusal, ok := errors.AsType[*source.Error](err); ok {
		refusal.Unconfirmed = false
	}
	return err
}

type readiness int

const (
	unknown readiness = iota
	starting
	started
)

func (r *httpRun[T]) askReady(ctx context.Context) readiness {
	ctx, cancel := context.WithTimeout(ctx, readyPatience)
	defer cancel()
	const path = "/readyz"
	resp, err := r.client.Get(ctx, transport.Request{URL: r.backend.urlOf(path[1:]), Accept: "*/*", Logger: loggerOf(r.run)})
	if err != nil {
		return unknown
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		return started
	case http.StatusInternalServerError:
		return starting
	case http.StatusForbidden:
		// Kubernetes lets everyone read this path, once the role for that has been loaded.
		if strings.Contains(responseError(resp).Error(), `cannot get path "`+path) {
			return starting
		}
	}
	return unknown
}
