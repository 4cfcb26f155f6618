package readiness

import (
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	// ErrFailed is in the error of a wait that has ended because an object failed.
	ErrFailed = errors.New("failed")

	// ErrNotReady is in the error of a wait that was to check only once, and found an object in progress.
	ErrNotReady = errors.New("not ready")
)

// A Ref names an object to wait for, as a manifest does. Neither the object nor its kind need exist yet.
type Ref struct {
	// APIVersion and Kind are as in "apps/v1" and "Deployment". Without an APIVersion, Kind is spelled as for
	// kubectl, as in "deploy", "deploy,sts" or "all". A selection then needs an object of only one of its kinds.
	APIVersion, Kind string

	// Namespace is empty for every namespace. It is ignored for a kind that has none.
	Namespace string

	// Name is empty for all the objects that the selectors match. There must be at least one.
	Name string

	// Labels and Fields are selectors, as in "app=web" and "spec.nodeName=n1".
	Labels, Fields string

	// Cluster is empty, unless the wait has several clusters.
	Cluster string
}

// Object spells the kind and the name as kubectl does, as in "deployment.apps/web".
func (r Ref) Object() string {
	kind := strings.ToLower(schema.FromAPIVersionAndKind(r.APIVersion, r.Kind).GroupKind().String())
	return strings.TrimSuffix(kind+"/"+r.Name, "/")
}

// String describes r, as in "deployment.apps/web in prod".
func (r Ref) String() string {
	text := r.Object()
	for _, part := range [][2]string{{" with ", r.Labels}, {" with ", r.Fields}, {" in ", r.Namespace}, {" on ", r.Cluster}} {
		if part[1] != "" {
			text += part[0] + part[1]
		}
	}
	return text
}

// A Status is the verdict that a wait has reached for one object. If a selection matches
// nothing, it has one Status without a Name.
type Status struct {
	Ref
	Verdict

	// Cause is, for a workload that is not ready, what is wrong with one of its pods.
	// It is empty if no pod tells, or if the pods may not be read.
	Cause string
}

// String gives the object, the reason and the cause.
func (s Status) String() string {
	return strings.TrimSuffix(join(s.Ref.String(), s.Reason)+"; "+s.Cause, "; ")
}
