package kubetest

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
)

// This file has the rules for writes that differ between kinds.

func (k *kind) hasField(name string) bool {
	return findField(reflect.TypeOf(k.Type).Elem(), name) != nil
}

// hasStatus reports whether the status is written through /status, and only there.
func (k *kind) hasStatus() bool {
	return !k.NoStatusSubresource && (!k.builtIn || k.hasField("status"))
}

// countsGenerations reports whether the server sets metadata.generation.
func (k *kind) countsGenerations() bool {
	switch k.Type.(type) {
	case *corev1.Pod, *corev1.ReplicationController, *discoveryv1.EndpointSlice, *networkingv1.NetworkPolicy:
		return true
	}
	return !k.builtIn || (k.Group != corev1.GroupName && k.hasField("spec") && k.hasField("status"))
}

// needsVersion reports whether an update without a resourceVersion is refused.
func (k *kind) needsVersion() bool { return !k.builtIn || k.Kind == "Lease" }

func (k *kind) isPod() bool {
	_, ok := k.Type.(*corev1.Pod)
	return ok
}

func (k *kind) nameRule() validation.ValidateNameFunc {
	if k.builtIn && (k.Kind == "Event" || k.Group == "rbac.authorization.k8s.io") {
		return anyPathSegment
	}
	return validation.NameIsDNSSubdomain
}

func anyPathSegment(name string, _ bool) []string { return rest.IsValidPathSegmentName(name) }

// prepareCreate sets what a client may not choose for a new object.
func (k *kind) prepareCreate(d *draft) {
	if k.countsGenerations() {
		d.Generation = 1
	}
	switch k.Type.(type) {
	case *corev1.Node: // a kubelet registers with its status
	case *corev1.Pod, *corev1.PersistentVolumeClaim:
		d.content["status"] = map[string]any{"phase": "Pending"}
	case *corev1.Namespace:
		d.content["status"] = map[string]any{"phase": "Active"}
	default:
		if k.hasStatus() {
			delete(d.content, "status")
		}
	}
}

// prepareUpdate undoes what a write to the object itself may not change.
func (k *kind) prepareUpdate(d, old *draft) {
	if k.hasStatus() {
		d.takeStatus(old)
	}
	changed := !reflect.DeepEqual(d.content, old.content)
	switch k.Type.(type) {
	case *appsv1.Deployment:
		changed = changed || !maps.Equal(d.Annotations, old.Annotations)
	case *discoveryv1.EndpointSlice:
		changed = changed || !maps.Equal(d.Labels, old.Labels)
	}
	if changed && k.countsGenerations() {
		d.Generation++
	}
}

// prepareStatusUpdate undoes what a write to /status may not change. The built-in
// kinds let most of the metadata through.
func (k *kind) prepareStatusUpdate(d, old *draft) {
	next := old.clone()
	next.takeStatus(d)
	next.ManagedFields = d.ManagedFields
	if k.builtIn {
		next.ObjectMeta = d.ObjectMeta
	}
	switch k.Type.(type) {
	case *corev1.Pod:
		next.OwnerReferences, next.DeletionTimestamp = old.OwnerReferences, nil
	case *appsv1.Deployment:
		next.Labels = old.Labels
	}
	*d = *next
}

// podGracePeriod is how many seconds a pod has to stop. asked may be nil.
func podGracePeriod(pod *draft, asked *int64) int64 {
	finished := []corev1.PodPhase{corev1.PodSucceeded, corev1.PodFailed}
	if pod.text("spec", "nodeName") == "" || slices.Contains(finished, corev1.PodPhase(pod.text("status", "phase"))) {
		return 0
	}
	own, found, _ := unstructured.NestedInt64(pod.content, "spec", "terminationGracePeriodSeconds")
	if !found {
		own = corev1.DefaultTerminationGracePeriodSeconds
	}
	return *cmp.Or(asked, &own)
}

func moveStringData(secret *corev1.Secret) {
	for key, value := range secret.StringData {
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		secret.Data[key] = []byte(value)
	}
	secret.StringData = nil
}
