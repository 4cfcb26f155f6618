package model_test

import (
	"iter"
	"slices"

	"github.com/kubestream/kubestream/stream/pod"
)

// allStates are those that a server can have, and those without a node that a Map makes of them.
var allStates = func() (states []state) {
	for _, ip := range addresses {
		for _, node := range append(nodes[:], "") {
			states = append(states, state{ip, node, false}, state{ip, node, true})
		}
	}
	return states
}()

// outcomes is a set of what a view may hold for an object: a bit for each of allStates, and one for its absence.
// There are several after a comparison that ignores some changes.
type outcomes uint32

const absent outcomes = 1 << 31

func only(s state) outcomes {
	if i := slices.Index(allStates, s); i >= 0 {
		return 1 << i
	}
	return 0
}

func (o outcomes) states() iter.Seq[state] {
	return func(yield func(state) bool) {
		for i, s := range allStates {
			if o&(1<<i) != 0 && !yield(s) {
				return
			}
		}
	}
}

// An effect is the model of some stages: the outcomes for each of allStates.
type effect []outcomes

func effectOf(f func(state) outcomes) effect {
	e := make(effect, len(allStates))
	for i, s := range allStates {
		e[i] = f(s)
	}
	return e
}

func (e effect) of(s state) outcomes { return e[slices.Index(allStates, s)] }

func (e effect) then(next effect) effect {
	both := make(effect, len(e))
	for i, before := range e {
		both[i] = before & absent
		for j, after := range next {
			if before&(1<<j) != 0 {
				both[i] |= after
			}
		}
	}
	return both
}

func (e effect) any(holds func(outcomes) bool) bool { return slices.ContainsFunc(e, holds) }

var unchanged = effectOf(only)

func filtering(keep func(state) bool) effect {
	return effectOf(func(s state) outcomes {
		if keep(s) {
			return only(s)
		}
		return absent
	})
}

func mapping(convert func(state) state) effect {
	return effectOf(func(s state) outcomes { return only(convert(s)) })
}

func ignoring(same func(a, b state) bool) effect {
	return effectOf(func(s state) (o outcomes) {
		for _, other := range allStates {
			if same(s, other) {
				o |= only(other)
			}
		}
		return o
	})
}

// The functions that the stages are given.

func isReady(s state) bool { return s.ready }

func hasIPv4(s state) bool { return s.ip.Is4() }

func withoutNode(s state) state { return state{ip: s.ip, ready: s.ready} }

// nextAddress gives another result each time that it is applied.
func nextAddress(s state) state {
	s.ip = addresses[(slices.Index(addresses[:], s.ip)+1)%len(addresses)]
	return s
}

func mustBeReady(s state) state {
	if !s.ready {
		panic("a function after a filter was called with a pod that is not ready")
	}
	return s
}

func sameAddress(a, b state) bool { return a.ip == b.ip }

func sameButNode(a, b state) bool { return withoutNode(a) == withoutNode(b) }

func keeping(keep func(state) bool) func(pod.Summary) bool {
	return func(s pod.Summary) bool { return keep(stateOf(s)) }
}

func converting(convert func(state) state) func(pod.Summary) pod.Summary {
	return func(s pod.Summary) pod.Summary { return convert(stateOf(s)).summary() }
}

func comparing(same func(a, b state) bool) func(a, b pod.Summary) bool {
	return func(a, b pod.Summary) bool { return same(stateOf(a), stateOf(b)) }
}
