package derive_test

import (
	"context"
	"fmt"
	"iter"
	"log"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/derive"
)

// Workload is what is added to the telemetry that comes from one address.
type Workload struct {
	Pod              stream.Key
	Deployment, Zone string
	NamespaceLabels  map[string]string
}

// follow decodes only the given fields, and keeps deleted objects for a minute, for telemetry that comes late.
func follow[T kube.Object](cfg *rest.Config, kind T, only string) *derive.Input[stream.Lingering[T]] {
	objects := kubestream.Pipeline(kube.HTTP[T](cfg, kube.ResourceOf(kind), kube.Query{Only: only}))
	return derive.From(stream.Linger(objects, time.Minute))
}

// workloads has one result for each pod address, with the address as the key's name.
func workloads(cfg *rest.Config) stream.Pipeline[Workload] {
	pods := follow(cfg, &corev1.Pod{}, "metadata.creationTimestamp,metadata.ownerReferences,spec.nodeName,spec.hostNetwork,status.phase,status.podIPs")
	replicaSets := follow(cfg, &appsv1.ReplicaSet{}, "metadata.ownerReferences")
	namespaces := follow(cfg, &corev1.Namespace{}, "metadata.labels")
	nodes := follow(cfg, &corev1.Node{}, "metadata.labels")

	type pod = stream.Lingering[*corev1.Pod]
	byAddress := derive.NewIndex(pods, func(_ stream.Key, p pod) (addresses []stream.Key) {
		for _, ip := range p.Object.Status.PodIPs {
			if !p.Object.Spec.HostNetwork { // otherwise the address is the node's
				addresses = append(addresses, stream.Key{Name: ip.IP})
			}
		}
		return addresses
	})
	// Addresses are used again, and a pod that has ended still shows its own. A running pod wins, or else the newest.
	running := func(p pod) bool {
		return p.Live() && p.Object.Status.Phase != corev1.PodSucceeded && p.Object.Status.Phase != corev1.PodFailed
	}
	return derive.Group(byAddress, func(c *derive.Context, _ stream.Key, holders iter.Seq2[stream.Key, pod]) (w Workload, ok bool) {
		var p pod
		for key, next := range holders {
			if p.Object == nil || running(next) || !running(p) && next.Object.CreationTimestamp.After(p.Object.CreationTimestamp.Time) {
				w.Pod, p = key, next
			}
		}
		if owner := metav1.GetControllerOf(p.Object); owner != nil {
			if set, err := replicaSets.Get(c, w.Pod.WithName(owner.Name)); err == nil && set.Object.UID == owner.UID {
				owner = metav1.GetControllerOf(set.Object)
				if owner != nil && owner.Kind == "Deployment" {
					w.Deployment = owner.Name
				}
			}
		}
		if namespace, err := namespaces.Get(c, stream.Key{Name: w.Pod.Namespace}); err == nil {
			w.NamespaceLabels = namespace.Object.Labels
		}
		if node, err := nodes.Get(c, stream.Key{Name: p.Object.Spec.NodeName}); err == nil {
			w.Zone = node.Object.Labels[corev1.LabelTopologyZone]
		}
		return w, true
	})
}

// A telemetry enricher: from a pod's address to its Deployment, its namespace's labels and its node's zone.
func Example_enricher() {
	server := demoCluster(kubetest.Options{})
	defer server.Close()

	for ev, err := range workloads(server.Config()).Start(context.Background()).All() {
		if err != nil {
			log.Print(err)
			return
		}
		if ev.Type == stream.Synced {
			break
		}
		fmt.Printf("%s: %+v\n", ev.Key.Name, ev.Object)
	}
	// Output:
	// 192.0.2.7: {Pod:shop/cart-5d9-x Deployment:cart Zone:east NamespaceLabels:map[team:payments]}
}

func demoCluster(options kubetest.Options) *kubetest.Server {
	server, err := kubetest.NewServer(options)
	if err != nil {
		log.Fatal(err)
	}
	ownedBy := func(kind, name string) []metav1.OwnerReference {
		return []metav1.OwnerReference{{Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}}
	}
	for _, object := range []runtime.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: map[string]string{"team": "payments"}}},
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", Labels: map[string]string{corev1.LabelTopologyZone: "east"}}},
		&appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "cart-5d9", UID: "cart-5d9", OwnerReferences: ownedBy("Deployment", "cart")}},
		&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "cart-5d9-x", OwnerReferences: ownedBy("ReplicaSet", "cart-5d9")},
			Spec:       corev1.PodSpec{NodeName: "n1"},
			Status:     corev1.PodStatus{Phase: corev1.PodRunning, PodIPs: []corev1.PodIP{{IP: "192.0.2.7"}}},
		},
	} {
		if _, err := server.Put(object); err != nil {
			log.Fatal(err)
		}
	}
	return server
}
