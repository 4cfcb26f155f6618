// Package kube holds the backends for a Kubernetes API server. [HTTP] is the usual one, and decodes only
// the fields that you ask for. [Typed] goes through a client that you already have.
//
// A [Resource] names a collection, and a [Query] chooses objects in it. Cursors are resource
// versions. Errors work with the tests of package apierrors, such as IsForbidden.
package kube
