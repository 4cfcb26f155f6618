package kube

import (
	"sync"

	"github.com/kubestream/kubestream/source"
)

// runs holds what a backend remembers for each run of a pipeline. The zero value is empty.
type runs[S interface{ close() }] struct {
	mu     sync.Mutex
	states map[*source.Run]S
}

// of returns the state of a run, and makes it at the run's first request. A request that belongs to
// no run gets a state of its own. The caller must call release when its request is over.
func (rs *runs[S]) of(run *source.Run, start func(*source.Run) S) (state S, release func()) {
	if run == nil {
		state = start(nil)
		return state, state.close
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	state, known := rs.states[run]
	if !known {
		if rs.states == nil {
			rs.states = map[*source.Run]S{}
		}
		state = start(run)
		rs.states[run] = state
		run.AtEnd(func() {
			state.close()
			rs.mu.Lock()
			defer rs.mu.Unlock()
			delete(rs.states, run)
		})
	}
	return state, func() {}
}
