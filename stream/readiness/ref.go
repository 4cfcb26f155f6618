package readiness

import (
	"encoding/json"
	"errors"
	"fmt"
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

	// Optional says that the object need not exist, like a Helm hook. If it exists, it is judged.
	Optional bool

	// Expires says that the object is removed soon after it has finished, like a Job with a TTL. If it is
	// missing although the other objects are there, its outcome is lost, and the wait fails.
	Expires bool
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
//
// In JSON it is an object with the members cluster, apiVersion, kind, namespace, name, labelSelector, fieldSelector,
// state, assumed, reason and cause. Empty ones are left out. The state is "ready", "in progress" or "failed".
type Status struct {
	Ref
	Verdict

	// Cause is, for an object that is not ready, what one of its pods or its Warning Events adds to the Reason.
	// It is empty if they tell nothing more, or may not be read.
	Cause string
}

// String gives the object, the reason and the cause.
func (s Status) String() string {
	return strings.TrimSuffix(join(s.Ref.String(), s.Reason)+"; "+s.Cause, "; ")
}

// statusJSON is also the output of kubestream wait -o json, so its names must not change.
type statusJSON struct {
	Cluster    string `json:"cluster,omitempty"`
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name,omitempty"`
	Labels     string `json:"labelSelector,omitempty"`
	Fields     string `json:"fieldSelector,omitempty"`
	State      string `json:"state"`
	Assumed    bool   `json:"assumed,omitempty"`
	Reason     string `json:"reason,omitempty"`
	Cause      string `json:"cause,omitempty"`
}

// MarshalJSON writes the form that [Status] describes.
func (s Status) MarshalJSON() ([]byte, error) {
	return json.Marshal(statusJSON{
		Cluster: s.Cluster, APIVersion: s.APIVersion, Kind: s.Kind, Namespace: s.Namespace, Name: s.Name, Labels: s.Labels, Fields: s.Fields,
		State: s.State.String(), Assumed: s.Assumed, Reason: s.Reason, Cause: s.Cause,
	})
}

// UnmarshalJSON reads what MarshalJSON writes.
func (s *Status) UnmarshalJSON(data []byte) error {
	var j statusJSON
	if err := json.Unmarshal(data, &j); err != nil {
		return err
	}
	for _, state := range []State{InProgress, Ready, Failed} {
		if state.String() == j.State {
			*s = Status{
				Ref:     Ref{Cluster: j.Cluster, APIVersion: j.APIVersion, Kind: j.Kind, Namespace: j.Namespace, Name: j.Name, Labels: j.Labels, Fields: j.Fields},
				Verdict: Verdict{State: state, Assumed: j.Assumed, Reason: j.Reason},
				Cause:   j.Cause,
			}
			return nil
		}
	}
	return fmt.Errorf("%q is not a state of readiness", j.State)
}
