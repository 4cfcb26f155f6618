package readiness

import (
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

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

// time returns the zero time if there is none.
func (f fields) time(path ...string) time.Time {
	t, _ := time.Parse(time.RFC3339, f.text(path...))
	return t
}

func (f fields) list(path ...string) (entries []fields) {
	list, _ := f.value(path...).([]any)
	for _, entry := range list {
		if object, ok := entry.(map[string]any); ok {
			entries = append(entries, object)
		}
	}
	return entries
}

// kind returns the kind and its group, as in "Deployment.apps".
func (f fields) kind() string {
	return (&unstructured.Unstructured{Object: f}).GroupVersionKind().GroupKind().String()
}

// condition returns the first condition of this type that has a status, or nil.
func (f fields) condition(conditionType string) fields {
	for _, c := range f.list("status", "conditions") {
		if _, hasStatus := c["status"].(string); hasStatus && strings.EqualFold(c.text("type"), conditionType) {
			return c
		}
	}
	return nil
}

// isTrue and explanation are for a condition, which may be nil.
func (f fields) isTrue() bool        { return f.text("status") == "True" }
func (f fields) explanation() string { return join(f.text("reason"), f.text("message")) }
