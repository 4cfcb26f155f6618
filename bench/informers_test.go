//go:build unix

package bench_test

import (
	"context"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/stream/pod"
)

// The generated client asks for protobuf and a streaming list by default. The informers
// have no resync, and an index only where the job calls for one.
var (
	informer = podInformer("informer", nil, nil)
	trimmed  = podInformer("trimmed", trim, nil)

	indexedInformer = podInformer("informer", nil, nodeIndexer)
	indexedTrimmed  = podInformer("trimmed", trim, nodeIndexer)
)

func nodeIndexer(object any) ([]string, error) {
	return []string{object.(*corev1.Pod).Spec.NodeName}, nil
}

func podInformer(name string, transform cache.TransformFunc, index cache.IndexFunc) contestant {
	return contestant{name, func(ctx context.Context, cfg *rest.Config, views []*view) error {
		client, err := kubernetes.NewForConfig(cfg)
		if err != nil {
			return err
		}
		indexers := cache.Indexers{}
		if index != nil {
			indexers["node"] = index
		}
		pods := coreinformers.NewPodInformer(client, metav1.NamespaceAll, 0, indexers)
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
