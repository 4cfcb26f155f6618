package workload

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// This file has the kinds that a cluster makes for itself, and those that hold data.

// node has 50 of the cluster's 120 images, the largest first, as the kubelet lists them.
func node(i, _ int) *corev1.Node {
	const listed, inCluster = 50, 120
	condition := `{` + fieldSet("lastHeartbeatTime", "lastTransitionTime", "message", "reason", "status", "type") + `}`
	meta, own := metadata("", "node-", i, "kube-controller-manager", `{"f:spec":{`+fieldSet("podCIDR", "podCIDRs", "providerID")+`}}`)
	meta.Labels = map[string]string{
		corev1.LabelHostname: meta.Name, corev1.LabelArchStable: "amd64", corev1.LabelOSStable: "linux", "example.com/pool": fmt.Sprint("pool-", i/100),
		corev1.LabelTopologyRegion: "europe-west1", corev1.LabelTopologyZone: zone(i), corev1.LabelInstanceTypeStable: "standard-16",
	}
	meta.Annotations = map[string]string{"node.alpha.kubernetes.io/ttl": "30", "volumes.kubernetes.io/controller-managed-attach-detach": "true"}
	resources := corev1.ResourceList{
		"cpu": resource.MustParse("16"), "memory": resource.MustParse(fmt.Sprint(65_838_000+4*own.IntN(8), "Ki")), "pods": resource.MustParse("110"),
		"ephemeral-storage": resource.MustParse("98831908Ki"), "hugepages-1Gi": resource.MustParse("0"), "hugepages-2Mi": resource.MustParse("0"),
	}
	cidr := address(0, i<<8) + "/24"
	n := &corev1.Node{
		Spec: corev1.NodeSpec{PodCIDR: cidr, PodCIDRs: []string{cidr}, ProviderID: "example://" + zone(i) + "/" + meta.Name},
		Status: corev1.NodeStatus{
			Capacity: resources, Allocatable: resources.DeepCopy(),
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address(19, i)}, {Type: corev1.NodeHostName, Address: meta.Name}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: 10250}},
			NodeInfo: corev1.NodeSystemInfo{
				MachineID: hex(own, 32), SystemUUID: string(uid(own)), BootID: string(uid(own)), KernelVersion: "6.8.0-1021", OSImage: "Ubuntu 24.04.2 LTS",
				ContainerRuntimeVersion: "containerd://2.0.4", KubeletVersion: "v1.34.3", OperatingSystem: "linux", Architecture: "amd64",
			},
		},
	}
	n.Status.Allocatable["cpu"] = resource.MustParse("15890m")
	var conditions []string
	for _, name := range []string{"MemoryPressure", "DiskPressure", "PIDPressure", "Ready"} {
		conditions = append(conditions, `"k:{\"type\":\"`+name+`\"}":`+condition)
		n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{
			Type: corev1.NodeConditionType(name), Status: corev1.ConditionFalse, Reason: "KubeletHasNo" + name, Message: "kubelet reports on " + name,
			LastHeartbeatTime: meta.CreationTimestamp, LastTransitionTime: meta.CreationTimestamp,
		})
	}
	status := `{"f:status":{"f:conditions":{` + strings.Join(conditions, ",") + `},` + fieldSet("images", "nodeInfo", "allocatable", "capacity") + `}}`
	meta.ManagedFields = append(meta.ManagedFields, writer("kubelet", status, meta.CreationTimestamp))
	for image := range inCluster {
		if own.IntN(inCluster-image) >= listed-len(n.Status.Images) {
			continue
		}
		repository := fmt.Sprint("registry.example.com/payments/checkout-", image)
		n.Status.Images = append(n.Status.Images, corev1.ContainerImage{
			Names:     []string{repository + "@sha256:" + hex(rand.New(rand.NewPCG(9, uint64(image))), 64), repository + ":4.12.0"},
			SizeBytes: int64(inCluster-image) * 7_654_321,
		})
	}
	n.ObjectMeta = meta
	return n
}

func heartbeat(n *corev1.Node, c change) {
	for i := range n.Status.Conditions {
		n.Status.Conditions[i].LastHeartbeatTime = c.now
	}
}

func lease(i, _ int) *coordinationv1.Lease {
	owner := uid(rand.New(rand.NewPCG(10, uint64(i))))
	meta, _ := metadata(corev1.NamespaceNodeLease, "node-", i, "kubelet", `{"f:metadata":{"f:ownerReferences":{".":{},"k:{\"uid\":\"`+string(owner)+`\"}":{}}},`+
		`"f:spec":{"f:holderIdentity":{},"f:leaseDurationSeconds":{},"f:renewTime":{}}}`)
	meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: meta.Name, UID: owner}}
	return &coordinationv1.Lease{ObjectMeta: meta, Spec: coordinationv1.LeaseSpec{
		HolderIdentity: new(meta.Name), LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NewMicroTime(meta.CreationTimestamp.Time)),
	}}
}

func renew(l *coordinationv1.Lease, c change) {
	l.Spec.RenewTime = new(metav1.NewMicroTime(c.now.Add(time.Duration(c.IntN(1e6)) * time.Microsecond)))
}

func event(i, n int) *corev1.Event {
	const eventsPerPod = 4
	pod := rand.New(rand.NewPCG(11, uint64(i/eventsPerPod)))
	owner := i / eventsPerPod / podsPerOwner
	name, host := fmt.Sprint("checkout-", owner, "-", hex(pod, 5)), fmt.Sprintf("node-%04d", pod.IntN(n/100+1))
	fields := fieldSet("count", "firstTimestamp", "involvedObject", "lastTimestamp", "message", "reason", "reportingComponent", "reportingInstance", "source", "type")
	meta, own := metadata(project(owner), name+".18"+hex(pod, 9), i, "kubelet", `{`+fields+`}`)
	reason := [eventsPerPod]string{"Pulled", "Created", "Started", "Unhealthy"}[i%eventsPerPod]
	return &corev1.Event{
		ObjectMeta: meta, Reason: reason, Type: corev1.EventTypeNormal, Count: 1, FirstTimestamp: meta.CreationTimestamp, LastTimestamp: meta.CreationTimestamp,
		Message: fmt.Sprintf("%s container of image registry.example.com/payments/checkout-%d:4.12.0 in %dms", reason, owner, own.IntN(9000)),
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: "Pod", Namespace: meta.Namespace, Name: name, UID: uid(pod), ResourceVersion: fmt.Sprint(pod.IntN(1e8)), FieldPath: "spec.containers{app}",
		},
		Source: corev1.EventSource{Component: "kubelet", Host: host}, ReportingController: "kubelet", ReportingInstance: host,
	}
}

func repeatEvent(e *corev1.Event, c change) { e.Count, e.LastTimestamp = e.Count+1, c.now }

// rootCA is the ConfigMap that every namespace has.
func rootCA(i, _ int) *corev1.ConfigMap {
	meta, _ := metadata(fmt.Sprint("team-", i), "root-ca-", i, "kube-controller-manager", `{"f:data":{`+fieldSet("ca.crt")+`}}`)
	meta.Annotations = map[string]string{"kubernetes.io/description": "Contains a CA bundle that can be used to verify the API server."}
	return &corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"ca.crt": hex(rand.New(rand.NewPCG(12, 0)), 1100)}}
}

// largeSize is from 8 KB to 1 MB, and each doubling is as likely as the others.
func largeSize(own *rand.Rand) int { return (8000 + own.IntN(8000)) << own.IntN(7) }

const dashboardsPerMap = 4

func dashboards(i, _ int) *corev1.ConfigMap {
	meta, own := metadata(project(i), "dashboards-", i, "helm", `{"f:data":{`+fieldSet("0.json", "1.json", "2.json", "3.json")+`}}`)
	data, size := map[string]string{}, largeSize(own)
	for d := range dashboardsPerMap {
		data[fmt.Sprint(d, ".json")] = hex(own, size/dashboardsPerMap)
	}
	return &corev1.ConfigMap{ObjectMeta: meta, Data: data}
}

func editDashboard(m *corev1.ConfigMap, c change) {
	key := fmt.Sprint(c.IntN(dashboardsPerMap), ".json")
	text := m.Data[key]
	m.Data[key] = text[:len(text)/2] + hex(c.Rand, 16) + text[len(text)/2+16:]
}

// release is a Secret in which Helm keeps a release.
func release(i, _ int) *corev1.Secret {
	meta, own := metadata(project(i), "sh.helm.release.v1.checkout-", i, "helm",
		`{"f:data":{`+fieldSet("release")+`},"f:metadata":{"f:labels":{`+fieldSet("modifiedAt", "owner", "status")+`}},"f:type":{}}`)
	meta.Labels = map[string]string{"owner": "helm", "status": "deployed", "modifiedAt": fmt.Sprint(meta.CreationTimestamp.Unix())}
	return &corev1.Secret{ObjectMeta: meta, Type: "helm.sh/release.v1", Data: map[string][]byte{"release": []byte(hex(own, largeSize(own)))}}
}

// supersede changes the data too, since the release holds its own status, and is compressed.
func supersede(s *corev1.Secret, c change) {
	s.Labels["status"], s.Labels["modifiedAt"] = "superseded", fmt.Sprint(c.now.Unix())
	copy(s.Data["release"][100:], hex(c.Rand, 100))
}
