// Package apigroup tells the API groups of Kubernetes itself from those that a cluster adds.
package apigroup

import (
	"slices"
	"strings"
)

// builtIn are the named API groups of the module k8s.io/api that have objects to watch.
// A name does not tell: gateway.networking.k8s.io, for one, is a group of custom resources.
var builtIn = strings.Fields(`
	admissionregistration.k8s.io apps autoscaling batch certificates.k8s.io coordination.k8s.io
	discovery.k8s.io events.k8s.io flowcontrol.apiserver.k8s.io internal.apiserver.k8s.io networking.k8s.io
	node.k8s.io policy rbac.authorization.k8s.io resource.k8s.io scheduling.k8s.io storage.k8s.io storagemigration.k8s.io`)

// IsCustom is true of a group whose Go types are not in the module k8s.io/api.
func IsCustom(group string) bool { return group != "" && !slices.Contains(builtIn, group) }
