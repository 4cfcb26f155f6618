package readiness

import (
	"cmp"
	"strings"
	"time"

	"github.com/kubestream/kubestream/internal/apigroup"
)

// byStatus judges a kind that has no rule of its own.
func byStatus(o fields) Verdict {
	v := withTimeToReact(o, byConditions(o))
	if v.State == Ready {
		return v
	}
	for _, field := range []string{"suspend", "suspended", "paused"} {
		if o.value("spec", field) == true {
			v.Reason += "; spec." + field + " is set"
		}
	}
	return v
}

func byConditions(o fields) Verdict {
	if v, isOld := o.unobserved(); isOld {
		return v
	}
	reconciling, stalled, ready := o.hasCondition("Reconciling", "True"), o.hasCondition("Stalled", "True"), o.hasCondition("Ready", "True")
	hasReady := o.condition("Ready") != nil
	// Reconciling and Stalled often say only that something is wrong, while Ready says what.
	withReady := func(state State, reason string) Verdict {
		if message := o.condition("Ready").text("message"); ready.State != Ready && !strings.Contains(reason, message) {
			reason += "; " + ready.Reason
		}
		return because(state, reason)
	}
	switch {
	case reconciling.State == Ready:
		return withReady(InProgress, reconciling.Reason)
	case stalled.State == Ready:
		return withReady(Failed, stalled.Reason)
	case o.condition("Reconciling").isTrue():
		return reconciling // which is from an older generation, so the controller has more to say
	case o.condition("Stalled").isTrue():
		return stalled // likewise
	case hasReady && (ready.State != Ready || !o.isCustom()):
		return ready
	case !o.isCustom():
		return exists
	}

	// Without a Ready condition, the controller may have written only the first part of its status.
	switch s := surveyOf(o); {
	case s.objection != "":
		return because(InProgress, s.objection)
	case hasReady:
		return ready
	case s.approval != "":
		return Verdict{State: Ready, Reason: s.approval, Patience: reactionTime}
	default:
		return Verdict{State: Ready, Reason: "it exists, and does not say whether it is ready", Assumed: true, Patience: reactionTime}
	}
}

var exists = Verdict{State: Ready, Reason: "it exists", Assumed: true}

func (f fields) isCustom() bool {
	_, group, _ := strings.Cut(f.kind(), ".")
	return apigroup.IsCustom(group)
}

// unobserved returns a verdict if the status says that it is from an older generation.
func (f fields) unobserved() (v Verdict, isOld bool) {
	generation := f.count("metadata", "generation")
	observed, isKnown := f.number("status", "observedGeneration")
	return verdict(InProgress, "its controller has not seen generation %d yet", generation), isKnown && observed < generation
}

// ageFields returns the paths that tell how old a status is.
func ageFields() []string {
	return []string{"metadata.generation", "metadata.managedFields", "status.observedGeneration", "status.conditions"}
}

// withTimeToReact is for a custom resource whose status names no generation. If the managed fields show that its
// spec was written after its status, the verdict may be about the old spec. It cannot be held back for ever,
// because a controller that has nothing new to say writes nothing.
func withTimeToReact(o fields, v Verdict) Verdict {
	if v.State == InProgress || !o.isCustom() || o.count("metadata", "generation") <= 1 || o.namesGeneration() {
		return v
	}
	var specWritten, statusWritten time.Time
	for _, write := range o.list("metadata", "managedFields") {
		at := write.time("time")
		if write.value("fieldsV1", "f:spec") != nil && at.After(specWritten) {
			specWritten = at
		}
		if write.value("fieldsV1", "f:status") != nil && at.After(statusWritten) {
			statusWritten = at
		}
	}
	switch {
	case statusWritten.IsZero():
	case specWritten.After(statusWritten):
		v.Patience, v.Reason = slowReactionTime, v.Reason+"; its status is older than its spec"
	case specWritten.Equal(statusWritten): // the times are whole seconds
		v.Patience = cmp.Or(v.Patience, reactionTime)
	}
	return v
}

// namesGeneration reports whether the status or one of its conditions says that it is about the present spec.
func (f fields) namesGeneration() bool {
	generation := f.count("metadata", "generation")
	for _, c := range f.list("status", "conditions") {
		if c.count("observedGeneration") >= generation {
			return true
		}
	}
	return f.count("status", "observedGeneration") >= generation
}
