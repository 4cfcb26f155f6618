package kube

import (
	"sync"
	"time"
)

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
