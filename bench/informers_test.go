//go:build unix

package bench_test

import (
	"context"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/bench/internal/workload"
	"github.com/kubestream/kubestream/stream/pod"
)

// The generated client asks for protobuf and a streaming list by default. The
// informers have no resync and no index, which can only make them cheaper.
var (
	informer = podInformer("informer", nil)
	trimmed  = podInformer("trimmed", trim)
)

func podInformer(name string, transform cache.TransformFunc) contestant {
	return contestant{name, func(ctx context.Context, cfg *rest.Config, views []*view) error {
		client, err := kubernetes.NewForConfig(cfg)
		if err != nil {
			return err
		}
		pods := coreinformers.NewPodInformer(client, metav1.NamespaceAll, 0, cache.Indexers{})
		if err := pods.SetTransform(transform); err != nil {
			return err
		}
		return inform(ctx, pods, views, pod.IsReady[*corev1.Pod], podIP)
	}}
}

// trim keeps the fields that kubestream's summary is made from.
func trim(object any) (any, error) {
	from, ok := object.(*corev1.Pod)
	if !ok {
		return object, nil
	}
	to := &corev1.Pod{}
	to.Namespace, to.Name, to.UID, to.ResourceVersion = from.Namespace, from.Name, from.UID, from.ResourceVersion
	to.DeletionTimestamp, to.Spec.NodeName = from.DeletionTimestamp, from.Spec.NodeName
	to.Status.Phase, to.Status.PodIP, to.Status.PodIPs = from.Status.Phase, from.Status.PodIP, from.Status.PodIPs
	var ports []corev1.ContainerPort
	for i := range from.Spec.Containers {
		ports = append(ports, from.Spec.Containers[i].Ports...)
	}
	to.Spec.Containers = []corev1.Container{{Ports: ports}}
	for _, condition := range from.Status.Conditions {
		if condition.Type == corev1.PodReady {
			to.Status.Conditions = []corev1.PodCondition{{Type: condition.Type, Status: condition.Status}}
		}
	}
	return to, nil
}

var dynamicInformer = contestant{"informer", func(ctx context.Context, cfg *rest.Config, views []*view) error {
	client, err := dynamic.NewForConfig(cfg)
	if err != nil {
		return err
	}
	ready := func(u *unstructured.Unstructured) bool {
		conditions, _, _ := unstructured.NestedFieldNoCopy(u.Object, "status", "conditions")
		for _, entry := range conditions.([]any) {
			if condition := entry.(map[string]any); condition["type"] == "Ready" {
				return condition["status"] == "True"
			}
		}
		return false
	}
	ip := func(u *unstructured.Unstructured) netip.Addr {
		text, _, _ := unstructured.NestedString(u.Object, "status", "podIP")
		return netip.MustParseAddr(text)
	}
	replicas := dynamicinformer.NewFilteredDynamicInformer(client, workload.Custom, metav1.NamespaceAll, 0, cache.Indexers{}, nil)
	return inform(ctx, replicas.Informer(), views, ready, ip)
}}

func inform[T metav1.Object](ctx context.Context, objects cache.SharedIndexInformer, views []*view, ready func(T) bool, ip func(T) netip.Addr) error {
	for _, v := range views {
		_, err := objects.AddEventHandler(cache.FilteringResourceEventHandler{
			FilterFunc: func(object any) bool { return ready(object.(T)) },
			Handler: cache.ResourceEventHandlerFuncs{
				AddFunc:    func(object any) { v.change(object.(T).GetName(), ip(object.(T)), true) },
				DeleteFunc: func(object any) { v.change(object.(T).GetName(), ip(object.(T)), false) },
			},
		})
		if err != nil {
			return err
		}
	}
	objects.RunWithContext(ctx)
	return context.Cause(ctx)
}
