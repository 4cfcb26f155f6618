package pod_test

import (
	"context"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

func ExampleReady() {
	var pods memory.Collection[pod.Summary]
	pods.Put("prod", "web-0", pod.Summary{Ready: true, IPs: []netip.Addr{netip.MustParseAddr("10.0.0.1")}})
	pods.Put("prod", "web-1", pod.Summary{})

	for ev := range pod.Ready(kubestream.Pipeline(pods.Backend(nil))).Start(context.Background()).All() {
		fmt.Println(ev, ev.Object.IPs)
		if ev.Type == stream.Deleted {
			break
		}
		pods.Put("prod", "web-0", pod.Summary{Phase: corev1.PodFailed})
	}
	// Output:
	// added prod/web-0 [10.0.0.1]
	// synced (listed) []
	// deleted prod/web-0 (filtered) [10.0.0.1]
}

func ExampleIsAddressable() {
	var pods memory.Collection[*corev1.Pod]
	pods.Put("prod", "db-0", &corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "10.0.0.1"}})
	pods.Put("prod", "db-1", &corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodPending}})

	peers := stream.Filter(kubestream.Pipeline(pods.Backend(nil)), pod.IsAddressable)
	for ev := range peers.Start(context.Background()).All() {
		if ev.Type == stream.Synced {
			break
		}
		fmt.Println(ev.Key, ev.Object.Status.PodIP)
	}
	// Output: prod/db-0 10.0.0.1
}

func ExampleSummary_AddrPorts() {
	s := pod.Summarize(&corev1.Pod{
		Spec:   corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}}}}},
		Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: "10.0.0.1"}, {IP: "fd00::1"}}},
	})
	fmt.Println(s.AddrPorts("http"))
	// Output: [10.0.0.1:8080 [fd00::1]:8080]
}

func ExampleSummarizeRuntime() {
	r := pod.SummarizeRuntime(&corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
		Name: "app", ContainerID: "containerd://4f1c", RestartCount: 2,
		State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
	}}}})
	for _, c := range r.Containers {
		fmt.Println(c.Name, c.ID, c.State, c.Restarts)
	}
	// Output: app containerd://4f1c running 2
}

func ExampleSameDesiredState() {
	var pods memory.Collection[*corev1.Pod]
	pods.Put("prod", "web", &corev1.Pod{})

	desired := stream.Distinct(kubestream.Pipeline(pods.Backend(nil)), pod.SameDesiredState)
	for ev := range desired.Start(context.Background()).All() {
		if ev.Type == stream.Synced {
			pods.Put("prod", "web", &corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodRunning}})
			pods.Put("prod", "web", &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"tier": "front"}}})
		}
		if ev.Type == stream.Modified {
			fmt.Println(ev, ev.Object.Labels)
			break
		}
	}
	// Output: modified prod/web map[tier:front]
}
