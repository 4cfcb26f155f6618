package readiness

import (
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Condition returns the rule under which an object is ready when one of its
// status.conditions has the given type and status, as in Condition("Available", "True").
// Both are compared without regard to case, as in kubectl wait. The rule never says
// Failed; add that with [Rule.FailOn].
//
// A condition does not count if its observedGeneration is below the object's
// generation. If the condition has none, status.observedGeneration is used. If the
// object has neither, the age of the condition is unknown, and it counts.
func Condition(conditionType, status string) Rule {
	return Rule{
		Fields: []string{"metadata.generation", "status.observedGeneration", "status.conditions"},
		Judge: func(u *unstructured.Unstructured) Verdict {
			o := fields(u.Object)
			c := o.condition(conditionType)
			if c == nil {
				return verdict(InProgress, "it has no %s condition", conditionType)
			}
			observed, known := c.number("observedGeneration")
			if !known {
				observed, known = o.number("status", "observedGeneration")
			}
			if generation := o.count("metadata", "generation"); known && observed < generation {
				return verdict(InProgress, "its %s condition is from generation %d, not %d", c.text("type"), observed, generation)
			}
			reason := join(c.text("type")+" is "+c.text("status"), c.explanation())
			if strings.EqualFold(c.text("status"), status) {
				return Verdict{Ready, reason}
			}
			return Verdict{InProgress, reason}
		},
	}
}

// fields reads decoded JSON. A custom resource may hold anything, so a value of the
// wrong type counts as absent.
type fields map[string]any

func (f fields) value(path ...string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(f, path...)
	return value
}

func (f fields) text(path ...string) string {
	text, _ := f.value(path...).(string)
	return text
}

func (f fields) number(path ...string) (n int64, found bool) {
	switch value := f.value(path...).(type) {
	case int64:
		return value, true
	case float64: // from encoding/json
		return int64(value), true
	case string: // some controllers write their observedGeneration as a string
		n, err := strconv.ParseInt(value, 10, 64)
		return n, err == nil
	default:
		return 0, false
	}
}

// count reads a number that the API leaves out when it is zero.
func (f fields) count(path ...string) int64 {
	n, _ := f.number(path...)
	return n
}

// condition returns the first condition of this type that has a status, or nil.
func (f fields) condition(conditionType string) fields {
	list, _ := f.value("status", "conditions").([]any)
	for _, entry := range list {
		c, _ := entry.(map[string]any)
		if _, hasStatus := c["status"].(string); hasStatus && strings.EqualFold(fields(c).text("type"), conditionType) {
			return c
		}
	}
	return nil
}

// isTrue and explanation are for a condition, which may be nil.
func (f fields) isTrue() bool        { return f.text("status") == "True" }
func (f fields) explanation() string { return join(f.text("reason"), f.text("message")) }
