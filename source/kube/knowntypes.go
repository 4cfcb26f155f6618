package kube

import (
	"fmt"
	"reflect"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubestream/kubestream/internal/apigroup"
	"github.com/kubestream/kubestream/internal/wire"
)

// knownTypes has the kinds of the most used groups. Every imported group is linked into a user's
// program: the other stable ones would add 3 MB, and the clientset's scheme would double it.
var knownTypes = sync.OnceValue(func() map[schema.GroupVersionResource]reflect.Type {
	types := map[schema.GroupVersionResource]reflect.Type{}
	for _, object := range []runtime.Object{
		&corev1.ComponentStatus{}, &corev1.Endpoints{},
		&corev1.ConfigMap{}, &corev1.Event{}, &corev1.LimitRange{}, &corev1.Namespace{}, &corev1.Node{},
		&corev1.PersistentVolume{}, &corev1.PersistentVolumeClaim{}, &corev1.Pod{}, &corev1.PodTemplate{},
		&corev1.ReplicationController{}, &corev1.ResourceQuota{}, &corev1.Secret{}, &corev1.Service{}, &corev1.ServiceAccount{},
		&appsv1.ControllerRevision{}, &appsv1.DaemonSet{}, &appsv1.Deployment{}, &appsv1.ReplicaSet{}, &appsv1.StatefulSet{},
		&batchv1.CronJob{}, &batchv1.Job{},
		&coordinationv1.Lease{},
		&discoveryv1.EndpointSlice{},
		&networkingv1.IPAddress{}, &networkingv1.Ingress{}, &networkingv1.IngressClass{}, &networkingv1.NetworkPolicy{}, &networkingv1.ServiceCIDR{},
	} {
		types[ResourceOf(object).GroupVersionResource()] = reflect.TypeOf(object)
	}
	return types
})

// apiType returns the Go type that want and the paths of only are checked against, or nil.
func (r Resource) apiType(want reflect.Type, only string) (reflect.Type, error) {
	known := knownTypes()[r.GroupVersionResource()]
	switch {
	case r.Type != nil || wire.IsAPIType(want):
		return reflect.TypeOf(r.Type), nil
	case known == nil && r.Group != "" && !apigroup.IsCustom(r.Group) && wire.NamesFields(want, only):
		return nil, fmt.Errorf("the Go type of %s in %s is not known, so the fields cannot be checked: get the Resource from "+
			"ResourceOf, or set its Type to &unstructured.Unstructured{} to read them unchecked", r, r.Version)
	default:
		return known, nil
	}
}
