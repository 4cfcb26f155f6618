package informer

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubestream/kubestream/source"
)

// The delay between lists grows as that of a stock reflector does.
const (
	firstPoll   = time.Second
	slowestPoll = 30 * time.Second
)

// polling serves a kind that can be listed but not watched, as a stock informer does. The
// role may lack the verb, or the resource may have no watch, as with the metrics of pods.
// A stream by itself treats that as a failure, and never delivers the list.
type polling struct {
	source.Backend[runtime.Object]
	report func(error)

	listed atomic.Bool // no watch has been asked for since the last list; an audit lists concurrently
	paused bool        // the last watch was a pause
	delay  time.Duration
}

func (p *polling) List(ctx context.Context, req source.ListRequest, visit func(item) error) (source.Page, error) {
	page, err := p.Backend.List(ctx, req, visit)
	if req.Cursor == "" {
		p.listed.Store(err == nil)
	}
	return page, err
}

// Watch answers with a pause if the server refuses the watch that follows a list.
// It answers the next request with an expired cursor, so that the stream lists again.
func (p *polling) Watch(ctx context.Context, req source.WatchRequest) (watcher, error) {
	listed, paused := p.listed.Swap(false), p.paused
	if p.paused = false; paused && !listed {
		return nil, &source.Error{Class: source.Expired, Err: errListAgain}
	}
	w, err := p.Backend.Watch(ctx, req)
	if !apierrors.IsForbidden(err) && !apierrors.IsMethodNotSupported(err) {
		return w, err
	}
	if !listed {
		return nil, &source.Error{Class: source.Expired, Err: err}
	}
	p.report(fmt.Errorf("watch: %w", err))
	p.paused, p.delay = true, min(max(2*p.delay, firstPoll), slowestPoll)
	return pause{ctx, min(wait.Jitter(p.delay, 1), req.Timeout)}, nil
}

// A pause is a watch that brings nothing.
type pause struct {
	ctx   context.Context
	delay time.Duration
}

func (pause) Close() {}

func (p pause) Next() (item, error) {
	select {
	case <-time.After(p.delay):
		return item{}, source.ErrRenew
	case <-p.ctx.Done():
		return item{}, context.Cause(p.ctx)
	}
}
