package workload

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// This file has the kinds that make up an application: its pods, Deployment, Service and EndpointSlices.

func similarPod(i, n int) *corev1.Pod {
	pod := Pod(i, n, true, i)
	Individualize(pod, i)
	return pod
}

// distinctPod has an owner of its own, and its own number of settings, with their own values.
func distinctPod(i, n int) *corev1.Pod {
	pod, own := Pod(i*podsPerOwner, n, true, i), rand.New(rand.NewPCG(7, uint64(i)))
	Individualize(pod, i)
	pod.Name = fmt.Sprintf("%s%05x", pod.GenerateName, i)
	for c := range pod.Spec.Containers {
		container := &pod.Spec.Containers[c]
		container.Name += "-" + hex(own, 4)
		container.Image = "registry.example.com/" + hex(own, 12) + ":" + hex(own, 7)
		container.Args = []string{"--id=" + hex(own, 16), "--workers=" + hex(own, 1)}
		status := &pod.Status.ContainerStatuses[c]
		status.Name, status.Image, status.ImageID = container.Name, container.Image, container.Image+"@sha256:"+hex(own, 64)
		var settings []corev1.EnvVar
		for range own.IntN(8) {
			settings = append(settings, corev1.EnvVar{Name: "SETTING_" + hex(own, 6), Value: hex(own, 4+own.IntN(30))})
		}
		container.Env = append(settings, container.Env...)
		respell(pod, `\"`+template().Spec.Containers[c].Name+`\"`, `\"`+container.Name+`\"`)
	}
	return pod
}

// updatePod is what the kubelet writes when a readiness probe changes its mind.
func updatePod(pod *corev1.Pod, c change) {
	main := &pod.Status.ContainerStatuses[0]
	main.Ready = !main.Ready
	for i := range pod.Status.Conditions {
		condition := &pod.Status.Conditions[i]
		if condition.Type != corev1.PodReady && condition.Type != corev1.ContainersReady {
			continue
		}
		*condition = corev1.PodCondition{Type: condition.Type, Status: corev1.ConditionTrue, LastTransitionTime: c.now}
		if !main.Ready {
			condition.Status, condition.Reason = corev1.ConditionFalse, "ContainersNotReady"
			condition.Message = "containers with unready status: [" + main.Name + "]"
		}
	}
}

func deployment(i, n int) *appsv1.Deployment {
	pod := Pod(i*podsPerOwner, n, true, i)
	meta, _ := metadata(pod.Namespace, "checkout-", i, "helm", `{"f:spec":{"f:template":`+pod.ManagedFields[0].FieldsV1.GetRawString()+`}}`)
	meta.Labels, meta.Annotations, meta.Generation = pod.Labels, map[string]string{"deployment.kubernetes.io/revision": "4"}, 4
	status := fieldSet("availableReplicas", "conditions", "observedGeneration", "readyReplicas", "replicas", "updatedReplicas")
	meta.ManagedFields = append(meta.ManagedFields, writer("kube-controller-manager", `{"f:status":{`+status+`}}`, meta.CreationTimestamp))
	pod.Spec.NodeName = ""
	quarter, since := intstr.FromString("25%"), meta.CreationTimestamp
	return &appsv1.Deployment{
		ObjectMeta: meta,
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(podsPerOwner)), RevisionHistoryLimit: new(int32(10)), ProgressDeadlineSeconds: new(int32(600)),
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": pod.Labels["app"]}},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec},
			Strategy: appsv1.DeploymentStrategy{
				Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: &appsv1.RollingUpdateDeployment{MaxUnavailable: &quarter, MaxSurge: &quarter},
			},
		},
		Status: appsv1.DeploymentStatus{ObservedGeneration: 4, Replicas: podsPerOwner, Conditions: []appsv1.DeploymentCondition{
			{Type: "Available", Status: "True", LastUpdateTime: since, LastTransitionTime: since, Reason: "MinimumReplicasAvailable", Message: "Deployment has minimum availability."},
			{Type: "Progressing", Status: "True", LastUpdateTime: since, LastTransitionTime: since, Reason: "NewReplicaSetAvailable", Message: pod.GenerateName + " has successfully progressed."},
		}},
	}
}

func scale(d *appsv1.Deployment, c change) {
	d.Status.ReadyReplicas = 1 + c.Int32N(podsPerOwner)
	d.Status.AvailableReplicas, d.Status.Conditions[0].LastUpdateTime = d.Status.ReadyReplicas, c.now
}

func service(i, _ int) *corev1.Service {
	fields := fieldSet("internalTrafficPolicy", "ports", "selector", "sessionAffinity", "type")
	meta, _ := metadata(project(i), "checkout-", i, "helm", `{"f:metadata":{"f:labels":{`+fieldSet("app")+`}},"f:spec":{`+fields+`}}`)
	meta.Labels, meta.Annotations = map[string]string{"app": meta.Name}, map[string]string{"meta.helm.sh/release-name": meta.Name}
	ip := address(20, i)
	return &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeClusterIP, ClusterIP: ip, ClusterIPs: []string{ip}, Selector: map[string]string{"app": meta.Name},
		SessionAffinity: corev1.ServiceAffinityNone, InternalTrafficPolicy: new(corev1.ServiceInternalTrafficPolicyCluster),
		IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol}, IPFamilyPolicy: new(corev1.IPFamilyPolicySingleStack),
		Ports: []corev1.ServicePort{
			{Name: "http", Protocol: corev1.ProtocolTCP, Port: 80, TargetPort: intstr.FromString("http")},
			{Name: "metrics", Protocol: corev1.ProtocolTCP, Port: 9090, TargetPort: intstr.FromInt32(9090)},
		},
	}}
}

// slicesPerService gives a Service about 100 endpoints.
const slicesPerService = 2

// endpointSlice has from 1 to 100 endpoints.
func endpointSlice(i, n int) *discoveryv1.EndpointSlice { return sliceOf(i/slicesPerService, i, n) }

func sliceOfOneService(i, n int) *discoveryv1.EndpointSlice { return sliceOf(0, i, n) }

// sliceOfDualStackService gives each odd slice the IPv6 addresses of the pods in the one before it.
func sliceOfDualStackService(i, n int) *discoveryv1.EndpointSlice {
	slice := sliceOf(0, i, n)
	if i%2 == 1 {
		slice.AddressType, slice.Endpoints = discoveryv1.AddressTypeIPv6, sliceOf(0, i-1, n).Endpoints
		for _, e := range slice.Endpoints {
			e.Addresses[0] = netip.MustParseAddr("fd00::" + e.Addresses[0]).String()
		}
	}
	return slice
}

func sliceOf(owner, i, n int) *discoveryv1.EndpointSlice {
	const mostEndpoints = 100
	name, ownerUID := fmt.Sprint("checkout-", owner), uid(rand.New(rand.NewPCG(8, uint64(owner))))
	meta, own := metadata(project(owner), name+"-", i, "kube-controller-manager", `{"f:addressType":{},"f:endpoints":{},"f:metadata":{"f:annotations":{`+
		fieldSet(corev1.EndpointsLastChangeTriggerTime)+`},"f:generateName":{},"f:labels":{`+fieldSet("app", discoveryv1.LabelManagedBy, discoveryv1.LabelServiceName)+
		`},"f:ownerReferences":{".":{},"k:{\"uid\":\"`+string(ownerUID)+`\"}":{}}},"f:ports":{}}`)
	meta.GenerateName, meta.Generation = name+"-", 1
	meta.Labels = map[string]string{"app": name, discoveryv1.LabelServiceName: name, discoveryv1.LabelManagedBy: "endpointslice-controller.k8s.io"}
	meta.Annotations = map[string]string{corev1.EndpointsLastChangeTriggerTime: meta.CreationTimestamp.Format(time.RFC3339)}
	meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: name, UID: ownerUID, Controller: new(true), BlockOwnerDeletion: new(true)}}
	slice := &discoveryv1.EndpointSlice{ObjectMeta: meta, AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{
		{Name: new("http"), Protocol: new(corev1.ProtocolTCP), Port: new(int32(8080))},
	}}
	for _, e := range own.Perm(1 + own.IntN(mostEndpoints)) { // the controller keeps them in no order
		node := own.IntN(n + 1)
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses:  []string{address(0, e*n+i)},
			Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
			TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: meta.Namespace, Name: name + "-" + string(ownerUID[:8]) + "-" + hex(own, 5), UID: uid(own)},
			NodeName:   new(fmt.Sprintf("node-%04d", node)), Zone: new(zone(node)),
		})
	}
	return slice
}

func zone(node int) string { return "europe-west1-" + "bcd"[node%3:][:1] }

func flipEndpoint(slice *discoveryv1.EndpointSlice, c change) {
	conditions := &slice.Endpoints[c.IntN(len(slice.Endpoints))].Conditions
	ready := !*conditions.Ready
	conditions.Ready, conditions.Serving = &ready, &ready
	slice.Annotations[corev1.EndpointsLastChangeTriggerTime] = c.now.Format(time.RFC3339)
	slice.Generation++
}
