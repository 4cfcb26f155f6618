package kube

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/internal/call"
	"github.com/kubestream/kubestream/source"
)

// unfinished remembers the resources whose streaming lists went silent before their end, so that
// later streams do not wait for one again. It outlives connections, and forgets after a while
// because the server may only have been slow.
var unfinished = timedSet{keep: 30 * time.Minute, most: 1000}

// StreamList implements [source.StreamLister].
func (b *httpBackend[T]) StreamList(ctx context.Context, req source.WatchRequest) (source.Watcher[T], error) {
	// Many clusters have the same address, but not the same CA.
	resource := func() string {
		return strings.Join(append(fingerprints(b.config), b.description.Server, b.resource.String()), " ")
	}
	if unfinished.has(resource) {
		return nil, fmt.Errorf("an earlier streaming list of this resource did not finish: %w", errors.ErrUnsupported)
	}
	call.Of(ctx).Update(func(a *call.Answer) { a.AvoidStreaming = func() { unfinished.add(resource()) } })

	opts := b.watchOptions(ctx, req)
	opts.SendInitialEvents, opts.ResourceVersionMatch = new(true), metav1.ResourceVersionMatchNotOlderThan
	watcher, err := b.watch(ctx, opts)
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		// If it is the selector that is wrong, the list will say so.
		return nil, fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	return watcher, err
}

// A timedSet keeps each of a limited number of keys for a limited time.
type timedSet struct {
	keep time.Duration
	most int

	mu    sync.Mutex
	added map[string]time.Time
}

func (s *timedSet) add(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.added == nil || len(s.added) >= s.most {
		s.added = map[string]time.Time{}
	}
	s.added[key] = time.Now()
}

// has calls key only if the set is not empty.
func (s *timedSet) has(key func() string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.added) == 0 {
		return false
	}
	added, ok := s.added[key()]
	return ok && time.Since(added) < s.keep
}
