// Package workload makes the objects that the benchmarks follow, and serves them
// from another process.
package workload

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

//go:embed pod.json
var podJSON []byte

var template = sync.OnceValue(func() *corev1.Pod {
	pod := &corev1.Pod{}
	if err := json.Unmarshal(podJSON, pod); err != nil {
		panic(err)
	}
	// Indentation inside the raw field sets is an artefact of the file.
	compact, err := json.Marshal(pod)
	if err == nil {
		err = json.Unmarshal(compact, pod)
	}
	if err != nil {
		panic(err)
	}
	return pod
})

// The proportions of the cluster.
const (
	podsPerNode      = 30
	podsPerOwner     = 20
	ownersPerProject = 10
)

// Pod returns pod i of a cluster of n. Owners, and with them namespaces, labels,
// images, settings, probes, resources and ports, vary by workload. Names, addresses,
// nodes and container IDs vary by pod. Managed fields follow both.
func Pod(i, n int, ready bool, version int) *corev1.Pod {
	owner := i / podsPerOwner
	own := rand.New(rand.NewPCG(1, uint64(i)))
	shared := rand.New(rand.NewPCG(2, uint64(owner)))
	app, hash := fmt.Sprint("checkout-", owner), hex(shared, 10)
	node := own.IntN(n/podsPerNode + 1)

	pod := template().DeepCopy()
	pod.Namespace = fmt.Sprint("team-", owner/ownersPerProject)
	pod.GenerateName = app + "-" + hash + "-"
	pod.Name = fmt.Sprintf("%s%05x", pod.GenerateName, i)
	pod.UID, pod.ResourceVersion = uid(own), strconv.Itoa(version)
	pod.OwnerReferences[0].Name, pod.OwnerReferences[0].UID = app+"-"+hash, uid(shared)
	pod.Labels["app"], pod.Labels["app.kubernetes.io/name"], pod.Labels["pod-template-hash"] = app, app, hash
	pod.Annotations["checksum/config"], pod.Annotations["beat"] = hex(shared, 64), pod.ResourceVersion

	pod.Spec.NodeName = fmt.Sprintf("node-%04d", node)
	main := &pod.Spec.Containers[0]
	main.Image = "registry.example.com/payments/" + app + ":4.12.0"
	main.Env[2].Value = "postgres." + pod.Namespace + ".svc.cluster.local"
	main.Ports[0].ContainerPort += int32(owner % 50)
	main.Env[3].ValueFrom.SecretKeyRef.Name, pod.Spec.Volumes[0].ConfigMap.Name = app+"-db", app+"-config"
	main.LivenessProbe.HTTPGet.Path, main.ReadinessProbe.HTTPGet.Path = fmt.Sprint("/live/", owner), fmt.Sprint("/ready/", owner)
	main.Resources.Requests[corev1.ResourceCPU] = *resource.NewMilliQuantity(int64(100+owner), resource.DecimalSI)
	pod.Spec.TopologySpreadConstraints[0].LabelSelector.MatchLabels["app"] = app
	*pod.Spec.SecurityContext.RunAsUser += int64(owner)

	ip, hostIP := address(18, i), address(19, node)
	pod.Status.PodIP, pod.Status.PodIPs[0].IP = ip, ip
	pod.Status.HostIP, pod.Status.HostIPs[0].IP = hostIP, hostIP
	pod.Status.ContainerStatuses[0].Image = main.Image
	for c := range pod.Status.ContainerStatuses {
		pod.Status.ContainerStatuses[c].ContainerID = "containerd://" + hex(own, 64)
	}
	respell(pod, string(template().OwnerReferences[0].UID), string(pod.OwnerReferences[0].UID), template().Status.PodIP, ip)
	SetReady(pod, ready)
	return pod
}

// Individualize adds what sets the pods of one workload apart in a cluster of Kubernetes 1.34: the
// random name of the token's volume, and their times. It also adds the fields that the kubelet
// of that release repeats in each container's status.
func Individualize(pod *corev1.Pod, i int) {
	own := rand.New(rand.NewPCG(4, uint64(i)))
	const token = "kube-api-access"
	name, delay := token+"-"+hex(own, 5), time.Duration(own.IntN(30*24*3600))*time.Second
	times := []*metav1.Time{&pod.CreationTimestamp, pod.Status.StartTime}
	for _, entry := range pod.ManagedFields {
		times = append(times, entry.Time)
	}
	for c := range pod.Status.Conditions {
		times = append(times, &pod.Status.Conditions[c].LastTransitionTime)
	}
	pod.Spec.Volumes[len(pod.Spec.Volumes)-1].Name = name
	for c, container := range pod.Spec.Containers {
		status := &pod.Status.ContainerStatuses[c]
		container.VolumeMounts[len(container.VolumeMounts)-1].Name = name
		for _, mount := range container.VolumeMounts {
			status.VolumeMounts = append(status.VolumeMounts, corev1.VolumeMountStatus{
				Name: mount.Name, MountPath: mount.MountPath, ReadOnly: true, RecursiveReadOnly: new(corev1.RecursiveReadOnlyDisabled),
			})
		}
		user := *pod.Spec.SecurityContext.RunAsUser
		status.User = &corev1.ContainerUser{Linux: &corev1.LinuxContainerUser{UID: user, SupplementalGroups: []int64{0, user}}}
		status.Resources, status.AllocatedResources = &container.Resources, container.Resources.Requests
		times = append(times, &status.State.Running.StartedAt)
	}
	for _, t := range times {
		t.Time = t.Add(delay)
	}
}

// respell changes the pod's managed fields, which name its owner and its address.
func respell(pod *corev1.Pod, oldAndNew ...string) {
	for _, entry := range pod.ManagedFields {
		set := entry.FieldsV1.GetRawString()
		for pair := range slices.Chunk(oldAndNew, 2) {
			set = strings.ReplaceAll(set, pair[0], pair[1])
		}
		entry.FieldsV1.SetRawString(set)
	}
}

// SetReady sets the pod's Ready condition.
func SetReady(pod *corev1.Pod, ready bool) {
	for i := range pod.Status.Conditions {
		if condition := &pod.Status.Conditions[i]; condition.Type == corev1.PodReady {
			condition.Status = map[bool]corev1.ConditionStatus{true: corev1.ConditionTrue, false: corev1.ConditionFalse}[ready]
		}
	}
}

// address is never dialled.
func address(network byte, i int) string {
	return netip.AddrFrom4([4]byte{10, network<<3 | byte(i>>16), byte(i >> 8), byte(i)}).String()
}

func hex(random *rand.Rand, digits int) string {
	text := make([]byte, digits)
	for i := range text {
		text[i] = "0123456789abcdef"[random.IntN(16)]
	}
	return string(text)
}

func uid(random *rand.Rand) types.UID {
	return types.UID(hex(random, 8) + "-" + hex(random, 4) + "-" + hex(random, 4) + "-" + hex(random, 4) + "-" + hex(random, 12))
}

// Digest is one ready pod's part of a view's digest, which is the sum of its parts.
// So a reader can check its whole view without holding any of it.
func Digest(name string, ip netip.Addr) uint64 {
	hash := fnv.New64a()
	bytes := ip.As16()
	_, _ = hash.Write([]byte(name))
	_, _ = hash.Write(bytes[:])
	return hash.Sum64()
}
