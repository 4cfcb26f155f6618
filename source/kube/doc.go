// Package kube holds the backends for a Kubernetes API server: [HTTP], the tuned
// default, and [Typed], which goes through a client that you already have.
//
// Cursors are resource versions. Errors work with apierrors.IsForbidden and its kin.
package kube

import "k8s.io/apimachinery/pkg/util/resourceversion"

// CompareCursors orders two resource versions of one resource, as cmp.Compare does.
func CompareCursors(a, b string) (int, error) {
	return resourceversion.CompareResourceVersion(a, b)
}
