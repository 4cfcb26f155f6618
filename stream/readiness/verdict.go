// Package readiness judges whether a Kubernetes object is in progress, ready or failed,
// and says why.
//
// A [Rule] turns an object into a [Verdict]. [Rollout] is the rule for Deployments,
// StatefulSets, DaemonSets and Jobs, and [Condition] is the rule for any other kind.
// Neither counts a status that was written for an older generation of the object.
//
// kubestream.Readiness gives a stream of verdicts, and decodes only the fields that
// its rule reads. Filter that stream with [IsReady], or keep it in a store and wait
// for [All] of its objects.
package readiness

import (
	"fmt"
	"iter"

	"github.com/kubestream/kubestream/stream"
)

// A State is one of the three answers to "is it ready?".
type State uint8

// The states.
const (
	// InProgress means that the object is not ready yet, and may still become so.
	InProgress State = iota
	// Ready means that the object has reached what its current spec asks for.
	Ready
	// Failed means that there is no point in waiting any longer.
	Failed
)

// String returns "in progress", "ready" or "failed".
func (s State) String() string {
	switch s {
	case Ready:
		return "ready"
	case Failed:
		return "failed"
	default:
		return "in progress"
	}
}

// A Verdict is the state of an object, with the reason for it.
type Verdict struct {
	State State `json:"state"`

	// Reason is for people, and its wording may change. It can hold text from the
	// cluster, so escape it before you print it to a terminal.
	Reason string `json:"reason"`
}

// String returns the state and the reason, as in "in progress: 1 of 3 replicas updated".
func (v Verdict) String() string { return join(v.State.String(), v.Reason) }

// IsReady is the function for [stream.Filter] that keeps the ready objects.
func IsReady(v Verdict) bool { return v.State == Ready }

// All returns one verdict for a set of objects, such as a store's snapshot. The set has
// failed if any object has failed, and it is ready if every object is ready. An empty
// set is in progress, so a selector that matches nothing is not a success.
func All(objects iter.Seq2[stream.Key, Verdict]) Verdict {
	var count int
	var waitingFor *Verdict
	for key, v := range objects {
		count++
		switch {
		case v.State == Failed:
			return Verdict{Failed, join(key.String(), v.Reason)}
		case v.State != Ready && waitingFor == nil:
			waitingFor = &Verdict{InProgress, join(key.String(), v.Reason)}
		}
	}
	switch {
	case count == 0:
		return verdict(InProgress, "no object matches")
	case waitingFor != nil:
		return *waitingFor
	default:
		return verdict(Ready, "%d of %[1]d objects ready", count)
	}
}

func verdict(state State, format string, args ...any) Verdict {
	return Verdict{state, fmt.Sprintf(format, args...)}
}

// join puts ": " between the parts that are not empty.
func join(parts ...string) (text string) {
	for _, part := range parts {
		if text != "" && part != "" {
			text += ": "
		}
		text += part
	}
	return text
}
