package readiness

import (
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// aboutDeletion recognises a question that can be asked of an object that is being deleted,
// such as the condition DisruptionTarget or the phase Terminating.
var aboutDeletion = regexp.MustCompile(`(?i)delet|terminat|finalizer|disruption`)

// Condition returns the rule under which an object is ready when one of its
// status.conditions has the given type and status, as in Condition("Available", "True").
// Both are compared without regard to case, as in kubectl wait. The rule says Failed
// only of a Job that has finished without the condition; add more with [Rule.FailOn].
//
// A condition does not count if its observedGeneration is below the object's
// generation. If the condition has none, status.observedGeneration is used. If the
// object has neither, the age of the condition is unknown, and it counts. But if the spec
// of a custom resource was written after its status, the verdict has a Patience.
func Condition(conditionType, status string) Rule {
	matches := func(u *unstructured.Unstructured) Verdict {
		return fields(u.Object).hasCondition(conditionType, status)
	}
	mustLive := strings.EqualFold(status, "True") && !aboutDeletion.MatchString(conditionType)
	return Rule{
		Fields: append(lifeFields(), ageFields()...),
		Judge: func(u *unstructured.Unstructured) Verdict {
			return inLife(u.Object, withTimeToReact(u.Object, matches(u)), mustLive, true)
		},
		matches: matches,
	}
}

func (f fields) hasCondition(conditionType, status string) Verdict {
	c := f.condition(conditionType)
	if c == nil {
		return verdict(InProgress, "it has no %s condition", conditionType)
	}
	if v, isOld := f.oldCondition(c); isOld {
		return v
	}
	v := because(InProgress, c.text("type")+" is "+c.text("status"), c.explanation())
	if strings.EqualFold(c.text("status"), status) {
		v.State = Ready
	}
	return v
}

// oldCondition returns a verdict if c is known to be from an older generation.
func (f fields) oldCondition(c fields) (v Verdict, isOld bool) {
	observed, isKnown := c.number("observedGeneration")
	if !isKnown {
		observed, isKnown = f.number("status", "observedGeneration")
	}
	generation := f.count("metadata", "generation")
	return verdict(InProgress, "its %s condition is from generation %d, not %d", c.text("type"), observed, generation), isKnown && observed < generation
}

// Exists returns the rule under which every object is ready, unless it is being deleted.
func Exists() Rule {
	return Rule{Fields: lifeFields(), Judge: func(u *unstructured.Unstructured) Verdict {
		return inLife(u.Object, because(Ready, "it exists"), true, false)
	}}
}

// lifeFields returns the paths that inLife reads.
func lifeFields() []string {
	return []string{"metadata.deletionTimestamp", "metadata.finalizers", "status.conditions"}
}

// inLife corrects a verdict for the two ends of an object's life.
//
// A Job that has finished keeps its outcome, even while its TTL removes it. Its status is final, so
// a verdict that waits for the status has failed. Any other object is not ready while it is
// being deleted, if mustLive is set.
func inLife(o fields, v Verdict, mustLive, waitsForStatus bool) Verdict {
	if o.kind() == "Job.batch" {
		switch outcome := job(o); {
		case outcome.State == InProgress:
		case v.State != InProgress:
			return v
		case outcome.State == Failed:
			return outcome
		case waitsForStatus:
			return because(Failed, outcome.Reason, v.Reason)
		}
	}
	if o.value("metadata", "deletionTimestamp") == nil || !mustLive {
		return v
	}
	v = because(InProgress, "it is terminating")
	if finalizers := (&unstructured.Unstructured{Object: o}).GetFinalizers(); len(finalizers) > 0 {
		v.Reason += ", with the finalizers " + strings.Join(finalizers, ", ")
	}
	return v
}
