// Package readiness judges whether a Kubernetes object is in progress, ready or failed,
// and says why.
//
// A [Rule] turns an object into a [Verdict]. [Default] knows every kind. [Rollout], [Condition],
// [JSONPath], [Exists] and [PodReady] each ask one question. None of them calls an object
// ready while it is being deleted, except a Job that has finished.
//
// kubestream.Wait takes a [Ref] for each object, waits for all of them, and returns each one's
// [Status]. kubestream.Readiness gives a stream of verdicts, which you can filter with
// [IsReady], or keep in a store and judge with [All].
package readiness

import (
	"fmt"
	"iter"
	"maps"
	"time"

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

	// Assumed is set if the object counts as Ready only because nothing speaks against it, as with
	// a ConfigMap or a custom resource without a status. It has not said that it is ready.
	Assumed bool `json:"assumed,omitempty"`

	// Patience is set if the object's controller may be about to write a status that changes
	// the verdict. kubestream.Wait acts on such a verdict only after it has stood for this long.
	// A Ready verdict then counts as ready, and any other counts as failed.
	Patience time.Duration `json:"patience,omitempty"`
}

// String returns the state and the reason, as in "in progress: 1 of 3 replicas updated".
func (v Verdict) String() string { return join(v.State.String(), v.Reason) }

// IsReady is the function for [stream.Filter] that keeps the ready objects.
func IsReady(v Verdict) bool { return v.State == Ready }

// All returns one verdict for a set of objects, such as a store's snapshot. The set has
// failed if any object has failed, and it is ready if every object is ready. An empty
// set is in progress, so a selector that matches nothing is not a success.
//
// If names are given, only those objects are judged, and one that is missing is in progress.
func All(objects iter.Seq2[stream.Key, Verdict], names ...stream.Key) Verdict {
	if len(names) > 0 {
		objects = named(maps.Collect(objects), names)
	}
	var count int
	var waitingFor *Verdict
	for key, v := range objects {
		count++
		switch {
		case v.State == Failed:
			return because(Failed, key.String(), v.Reason)
		case v.State != Ready && waitingFor == nil:
			waitingFor = new(because(InProgress, key.String(), v.Reason))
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

func named(verdicts map[stream.Key]Verdict, names []stream.Key) iter.Seq2[stream.Key, Verdict] {
	return func(yield func(stream.Key, Verdict) bool) {
		for _, key := range names {
			v, exists := verdicts[key]
			if !exists {
				v.Reason = "it does not exist"
			}
			if !yield(key, v) {
				return
			}
		}
	}
}

func verdict(state State, format string, args ...any) Verdict {
	return Verdict{State: state, Reason: fmt.Sprintf(format, args...)}
}

func because(state State, reasons ...string) Verdict {
	return Verdict{State: state, Reason: join(reasons...)}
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
