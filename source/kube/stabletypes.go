package kube

import (
	"reflect"
	"sync"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	eventsv1 "k8s.io/api/events/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubestream/kubestream/internal/wire"
)

// stableTypes has the kinds that are stable in the oldest release of k8s.io/api that this module supports.
// The clientset's scheme has every alpha and beta version too, and would double a user's program.
var stableTypes = []runtime.Object{
	(*admissionregistrationv1.MutatingWebhookConfiguration)(nil), (*admissionregistrationv1.ValidatingAdmissionPolicy)(nil),
	(*admissionregistrationv1.ValidatingAdmissionPolicyBinding)(nil), (*admissionregistrationv1.ValidatingWebhookConfiguration)(nil),
	(*appsv1.ControllerRevision)(nil), (*appsv1.DaemonSet)(nil), (*appsv1.Deployment)(nil),
	(*appsv1.ReplicaSet)(nil), (*appsv1.StatefulSet)(nil),
	(*autoscalingv1.HorizontalPodAutoscaler)(nil),
	(*autoscalingv2.HorizontalPodAutoscaler)(nil),
	(*batchv1.CronJob)(nil), (*batchv1.Job)(nil),
	(*certificatesv1.CertificateSigningRequest)(nil),
	(*coordinationv1.Lease)(nil),
	(*corev1.ComponentStatus)(nil), (*corev1.ConfigMap)(nil), (*corev1.Endpoints)(nil), (*corev1.Event)(nil),
	(*corev1.LimitRange)(nil), (*corev1.Namespace)(nil), (*corev1.Node)(nil), (*corev1.PersistentVolume)(nil),
	(*corev1.PersistentVolumeClaim)(nil), (*corev1.Pod)(nil), (*corev1.PodTemplate)(nil), (*corev1.ReplicationController)(nil),
	(*corev1.ResourceQuota)(nil), (*corev1.Secret)(nil), (*corev1.Service)(nil), (*corev1.ServiceAccount)(nil),
	(*discoveryv1.EndpointSlice)(nil),
	(*eventsv1.Event)(nil),
	(*flowcontrolv1.FlowSchema)(nil), (*flowcontrolv1.PriorityLevelConfiguration)(nil),
	(*networkingv1.IPAddress)(nil), (*networkingv1.Ingress)(nil), (*networkingv1.IngressClass)(nil),
	(*networkingv1.NetworkPolicy)(nil), (*networkingv1.ServiceCIDR)(nil),
	(*nodev1.RuntimeClass)(nil),
	(*policyv1.PodDisruptionBudget)(nil),
	(*rbacv1.ClusterRole)(nil), (*rbacv1.ClusterRoleBinding)(nil), (*rbacv1.Role)(nil),
	(*rbacv1.RoleBinding)(nil),
	(*resourcev1.DeviceClass)(nil), (*resourcev1.ResourceClaim)(nil), (*resourcev1.ResourceClaimTemplate)(nil),
	(*resourcev1.ResourceSlice)(nil),
	(*schedulingv1.PriorityClass)(nil),
	(*storagev1.CSIDriver)(nil), (*storagev1.CSINode)(nil), (*storagev1.CSIStorageCapacity)(nil),
	(*storagev1.StorageClass)(nil), (*storagev1.VolumeAttachment)(nil), (*storagev1.VolumeAttributesClass)(nil),
}

var stableTypeOf = sync.OnceValue(func() map[schema.GroupVersionResource]reflect.Type {
	types := map[schema.GroupVersionResource]reflect.Type{}
	for _, object := range stableTypes {
		types[ResourceOf(object).GroupVersionResource()] = reflect.TypeOf(object)
	}
	return types
})

// apiType returns the Go type that objects of type want are checked against, or nil.
func (r Resource) apiType(want reflect.Type) reflect.Type {
	if r.Type != nil || wire.IsAPIType(want) {
		return reflect.TypeOf(r.Type)
	}
	return stableTypeOf()[r.GroupVersionResource()]
}
