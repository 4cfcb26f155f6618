// Package kube holds the backends for a Kubernetes API server: [HTTP], the tuned
// default, and [Typed], which goes through a client that you already have.
//
// Cursors are resource versions. Errors work with apierrors.IsForbidden and its kin.
package kube
