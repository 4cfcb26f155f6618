package main

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
)

const (
	group = "kubestream.example"

	setLabel   = group + "/set"
	nameLabel  = group + "/pod-name"
	indexLabel = group + "/pod-index"

	// holdAnnotation, if "true" on a pod, stops scaling from going past that pod.
	holdAnnotation = group + "/hold"
)

var (
	setResource = kube.Resource{Group: group, Version: "v1", Name: "orderedsets"}
	podResource = kube.Resource{Version: "v1", Name: "pods", Type: &corev1.Pod{}}
)

// An orderedSet is the resource of crd.yaml. It needs no generated code.
type orderedSet struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Replicas             int                            `json:"replicas"`
		Selector             map[string]string              `json:"selector"`
		ServiceName          string                         `json:"serviceName"`
		Template             corev1.PodTemplateSpec         `json:"template"`
		VolumeClaimTemplates []corev1.PersistentVolumeClaim `json:"volumeClaimTemplates"`
	} `json:"spec"`
	Status setStatus `json:"status"`
}

type setStatus struct {
	Replicas           int   `json:"replicas"`
	ReadyReplicas      int   `json:"readyReplicas"`
	ObservedGeneration int64 `json:"observedGeneration"`
}

// A member has the only fields of a pod that the controller decodes and keeps.
type member struct {
	metav1.ObjectMeta `json:"metadata"`

	Status struct {
		Phase      corev1.PodPhase `json:"phase"`
		Conditions []condition     `json:"conditions"`
	} `json:"status"`
}

type condition struct {
	Type   corev1.PodConditionType `json:"type"`
	Status corev1.ConditionStatus  `json:"status"`
}

func (p *member) terminating() bool { return p.DeletionTimestamp != nil }

func (p *member) held() bool { return p.Annotations[holdAnnotation] == "true" }

func (p *member) finished() bool {
	return p.Status.Phase == corev1.PodFailed || p.Status.Phase == corev1.PodSucceeded
}

func (p *member) ready() bool {
	return !p.terminating() && p.Status.Phase == corev1.PodRunning &&
		slices.Contains(p.Status.Conditions, condition{corev1.PodReady, corev1.ConditionTrue})
}

// splitName splits "web-2" into "web" and 2.
func splitName(name string) (set string, index int, ok bool) {
	dash := strings.LastIndexByte(name, '-')
	index, err := strconv.Atoi(name[dash+1:])
	if dash < 1 || err != nil || strconv.Itoa(index) != name[dash+1:] {
		return "", 0, false
	}
	return name[:dash], index, true
}

// setOf finds the set from the pod's name and not from its owner, because a set must also
// run for a pod that has one of its names and no owner, or another owner.
func setOf(key stream.Key, _ *member) []stream.Key {
	if set, _, ok := splitName(key.Name); ok {
		return []stream.Key{key.WithName(set)}
	}
	return nil
}

func (s *orderedSet) key() stream.Key { return stream.Key{Namespace: s.Namespace, Name: s.Name} }

func (s *orderedSet) podName(index int) string { return s.Name + "-" + strconv.Itoa(index) }

func (s *orderedSet) identity(index int) labels.Set {
	return labels.Set{setLabel: s.Name, nameLabel: s.podName(index), indexLabel: strconv.Itoa(index)}
}

func (s *orderedSet) ownerReference() metav1.OwnerReference {
	return *metav1.NewControllerRef(s, schema.GroupVersionKind{Group: group, Version: setResource.Version, Kind: "OrderedSet"})
}

func hasLabels(p *member, want map[string]string) bool {
	return labels.SelectorFromValidatedSet(want).Matches(labels.Set(p.Labels))
}

// newPod returns the pod with this index, and the claims that it needs.
func (s *orderedSet) newPod(index int) (*corev1.Pod, []*corev1.PersistentVolumeClaim) {
	meta := func(name string, template metav1.ObjectMeta) metav1.ObjectMeta {
		return metav1.ObjectMeta{
			Namespace: s.Namespace, Name: name,
			Labels:      labels.Merge(labels.Merge(template.Labels, s.Spec.Selector), s.identity(index)),
			Annotations: maps.Clone(template.Annotations),
		}
	}
	pod := &corev1.Pod{ObjectMeta: meta(s.podName(index), s.Spec.Template.ObjectMeta), Spec: *s.Spec.Template.Spec.DeepCopy()}
	pod.OwnerReferences = []metav1.OwnerReference{s.ownerReference()}
	pod.Spec.Hostname, pod.Spec.Subdomain = pod.Name, s.Spec.ServiceName

	var claims []*corev1.PersistentVolumeClaim
	for _, template := range s.Spec.VolumeClaimTemplates {
		// A claim has no owner, so that the data outlives both the pod and the set.
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: meta(template.Name+"-"+pod.Name, template.ObjectMeta), Spec: template.Spec}
		claims = append(claims, claim)
		volume := corev1.Volume{Name: template.Name}
		volume.PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}
		others := slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == volume.Name })
		pod.Spec.Volumes = slices.Concat(others, []corev1.Volume{volume})
	}
	return pod, claims
}
