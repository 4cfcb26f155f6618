// Package claim lets a wait tell the default readiness rule about a claim's StorageClass.
//
// A rule sees one object, but only the class says whether a pending claim is healthy. So a wait
// judges such a claim twice, once as it is and once marked, and chooses when it knows the class.
package claim

import (
	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	// selectedNode is set by the scheduler once a pod needs the claim.
	selectedNode = "volume.kubernetes.io/selected-node"

	// mark is a top-level field that no claim has.
	mark = "waitsForFirstConsumer"
)

// Fields are the paths that [UnusedClass] reads.
const Fields = "metadata.annotations,spec.storageClassName,spec.volumeName,status.phase"

// UnusedClass returns the class of a claim that is pending, and that no pod has asked for. Otherwise it returns "".
func UnusedClass(claim *unstructured.Unstructured) string {
	text := func(path ...string) string {
		value, _, _ := unstructured.NestedString(claim.Object, path...)
		return value
	}
	if text("status", "phase") != "Pending" || text("spec", "volumeName") != "" || text("metadata", "annotations", selectedNode) != "" {
		return ""
	}
	return text("spec", "storageClassName")
}

// MarkDelayed returns a copy of a claim, which says that its class binds it only for its first consumer.
func MarkDelayed(claim *unstructured.Unstructured) *unstructured.Unstructured {
	marked := maps.Clone(claim.Object)
	marked[mark] = true
	return &unstructured.Unstructured{Object: marked}
}

// IsDelayed reports whether a claim has the mark.
func IsDelayed(claim map[string]any) bool { return claim[mark] == true }
