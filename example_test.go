package kubestream_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
)

func webPod(name, ip string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: name, Labels: map[string]string{"app": "web"}},
		Spec:       corev1.PodSpec{NodeName: "n1", Containers: []corev1.Container{{Name: "app", Image: "app"}}},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, PodIP: ip, PodIPs: []corev1.PodIP{{IP: ip}},
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		},
	}
}

// printingPool stands for a load balancer's pool. It ends the example at the first removal.
type printingPool struct{ stop func() }

func (printingPool) Set(key stream.Key, ips []netip.Addr) { fmt.Println("set", key, ips) }

func (p printingPool) Remove(key stream.Key) {
	fmt.Println("remove", key)
	p.stop()
}

func ExampleReadyPods() {
	server := must.Get(kubetest.NewServer(kubetest.Options{}))
	defer server.Close()
	must.Get(server.Put(webPod("web-0", "10.0.0.1")))
	cfg := server.Config() // a program calls kubestream.LoadConfig
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	pool := printingPool{stop}

	s := kubestream.ReadyPods(ctx, cfg, kube.Query{Namespace: "prod", Labels: "app=web"})
	defer s.Close()
	for ev := range s.Events() {
		switch ev.Type {
		case stream.Added, stream.Modified:
			pool.Set(ev.Key, ev.Object.IPs)
		case stream.Deleted:
			pool.Remove(ev.Key)
		case stream.Stale:
			log.Println("the view is stale:", ev.Err)
		case stream.Synced: // the cluster's part: a rolling update
			must.Get(server.Put(webPod("web-1", "10.0.0.2")))
			must.Get(server.Delete(webPod("web-0", "10.0.0.1")))
		}
	}
	fmt.Println(s.Err())
	// Output:
	// set prod/web-0 [10.0.0.1]
	// set prod/web-1 [10.0.0.2]
	// remove prod/web-0
	// context canceled
}

// The struct is the query: only its fields are decoded, kept and compared, so a heartbeat causes no event.
func ExampleWatch() {
	server := must.Get(kubetest.NewServer(kubetest.Options{}))
	defer server.Close()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1"}}
	must.Get(server.Put(node))
	ctx, cfg := context.Background(), server.Config()

	type Node struct {
		Spec struct {
			Unschedulable bool           `json:"unschedulable"`
			Taints        []corev1.Taint `json:"taints"`
		} `json:"spec"`
	}
	nodes := kube.Resource{Version: "v1", Name: "nodes", Type: &corev1.Node{}}
	for ev, err := range kubestream.Watch[Node](ctx, cfg, nodes, kube.Query{}).All() {
		if err != nil {
			log.Panic(err)
		}
		switch fmt.Println(ev); ev.Type {
		case stream.Modified:
			fmt.Println("unschedulable:", ev.Old.Spec.Unschedulable, "->", ev.Object.Spec.Unschedulable)
			return
		case stream.Synced: // the cluster's part: a heartbeat, then a cordon
			node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, LastHeartbeatTime: metav1.Now()}}
			must.Get(server.Put(node))
			node.Spec.Unschedulable = true
			must.Get(server.Put(node))
		}
	}
	// Output:
	// added n1
	// synced (listed)
	// modified n1
	// unschedulable: false -> true
}

// A pipeline takes further stages before it starts. This one keeps the pods that have an address, ready or not.
func ExamplePipeline() {
	server := must.Get(kubetest.NewServer(kubetest.Options{}))
	defer server.Close()
	warming := webPod("web-0", "10.0.0.1")
	warming.Status.Conditions = nil
	must.Get(server.Put(warming))
	must.Get(server.Put(webPod("web-1", "")))
	ctx, cfg := context.Background(), server.Config()

	pods := kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{Namespace: "prod"}))
	peers := stream.Filter(pods, pod.IsAddressable)
	addresses := stream.Map(peers, func(p pod.Summary) netip.Addr { return p.IPs[0] })

	s := addresses.Start(ctx)
	defer s.Close()
	for ev := range s.Events() {
		if ev.Type == stream.Synced {
			break
		}
		fmt.Println(ev, ev.Object)
	}
	// Output: added prod/web-0 10.0.0.1
}

// Any typed client is a backend, the fake one of a unit test included.
func ExamplePipeline_fakeClientset() {
	ctx := context.Background()
	clientset := fake.NewClientset(webPod("web-0", "10.0.0.1"))
	pods := clientset.CoreV1().Pods("prod")
	backend := kube.Typed[*corev1.Pod](pods, kube.Query{Labels: "app=web"})
	s := pod.Ready(kubestream.Pipeline(backend)).Start(ctx)
	defer s.Close()
	fmt.Println(<-s.Events())
	fmt.Println(<-s.Events()) // after Synced the watch is open, so no write is lost

	if err := pods.Delete(ctx, "web-0", metav1.DeleteOptions{}); err != nil {
		log.Panic(err)
	}
	fmt.Println(<-s.Events())
	// Output:
	// added prod/web-0
	// synced (listed)
	// deleted prod/web-0 (removed)
}
