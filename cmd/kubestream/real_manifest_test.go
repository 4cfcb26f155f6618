package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

const statefulSets = "statefulsets.v1.apps"

func (n *realNamespace) waitForManifest(args string, documents ...string) *process {
	return start(n.t, "wait -f - "+args+" -n "+n.name+" --kubeconfig "+n.cp.Kubeconfig(), input(strings.Join(documents, "\n---\n")))
}

func document(apiVersion, kind, rest string) string {
	return fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: a}\n%s", apiVersion, kind, rest)
}

// testManifests has what real manifests hold besides workloads. It needs the controllers.
func testManifests(t *testing.T) {
	t.Parallel()
	inRealNamespace(t, "a chart with a test hook", func(n *realNamespace) {
		web := document("apps/v1", "Deployment", workload("good", ""))
		const hook = "{apiVersion: v1, kind: Pod, metadata: {name: test, annotations: {helm.sh/hook: test}}, spec: {restartPolicy: Never, containers: [{name: app, image: fails}]}}"
		n.create(web)
		contains(n.t, n.waitForManifest("", web, hook).exits(exitOK).out.String(), "deployment.apps/a condition met\n", "pod/test condition met (assumed: it does not exist")
		n.wait("deploy,sts,ds").exits(exitOK)
		n.wait("all").exits(exitOK).await("replicaset.apps/a-", 1)
		n.create(hook)
		n.waitForManifest("", web, hook).exits(exitFailure).await("exit code 3", 1)
	})
	inRealNamespace(t, "a Gateway without a controller", func(n *realNamespace) {
		n.cp.InstallCRD(n.t, controlplane.CRD{Group: "gateway.example.com", Kind: "Gate", Status: true})
		report := func(status string) {
			n.apply("gates.v1.gateway.example.com", "Gate", "status: {conditions: [{type: Programmed, status: '"+status+"'}]}", "status")
		}
		n.apply("gates.v1.gateway.example.com", "Gate", "")
		report("Unknown")
		p := n.wait("gate/a").await("Programmed is Unknown", 1)
		report("True")
		p.exits(exitOK)
	})
	inRealNamespace(t, "Ready is older than the spec", func(n *realNamespace) {
		const lamps = "lamps.v1.light.example.com"
		n.cp.InstallCRD(n.t, controlplane.CRD{Group: "light.example.com", Kind: "Lamp", Status: true})
		n.apply(lamps, "Lamp", "spec: {colour: red}")
		n.apply(lamps, "Lamp", "status: {conditions: [{type: Ready, status: 'True'}]}", "status")
		n.wait("lamp/a").exits(exitOK)
		time.Sleep(1100 * time.Millisecond) // the times in managed fields are whole seconds
		n.apply(lamps, "Lamp", "spec: {colour: blue}")
		p := n.wait("lamp/a").await("its status is older than its spec", 1)
		n.apply(lamps, "Lamp", "status: {conditions: [{type: Stalled, status: 'True'}]}", "status")
		p.exits(exitFailure)
	})
	for _, strategy := range []string{"rollingUpdate: {partition: 1}", "type: RollingUpdate"} {
		inRealNamespace(t, "a StatefulSet is rolled back with "+strategy, func(n *realNamespace) { testRollback(n, strategy) })
	}
	inRealNamespace(t, "a claim without a consumer", func(n *realNamespace) {
		class := fmt.Sprintf("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: example.com/disk, volumeBindingMode: WaitForFirstConsumer}", n.name)
		classes := n.client.Resource(storagev1.SchemeGroupVersion.WithResource("storageclasses"))
		_, err := classes.Patch(n.t.Context(), n.name, types.ApplyPatchType, []byte(class), metav1.PatchOptions{FieldManager: "test"})
		must.OK(n.t, err)
		claim := document("v1", "PersistentVolumeClaim", "spec: {storageClassName: "+n.name+", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}")
		n.create(claim)
		n.waitForManifest("", class, claim).exits(exitOK).await("it will be bound when a pod needs it", 1)
	})
	inRealNamespace(t, "a Job has gone before the wait", func(n *realNamespace) {
		seed := document("batch/v1", "Job", strings.Replace(job("succeeds"), "{", "{ttlSecondsAfterFinished: 0, ", 1))
		settings := document("v1", "ConfigMap", "")
		n.create(settings)
		n.create(seed)
		n.wait("job/a --for delete").exits(exitOK)
		n.waitForManifest("", settings, seed).exits(exitFailure).await("add --exclude job/a", 1)
		n.waitForManifest("--exclude job/a", settings, seed).exits(exitOK)
	})
	inRealNamespace(t, "PodSecurity refuses the pods", func(n *realNamespace) {
		const enforce = `{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"restricted"}}}`
		namespaces := n.client.Resource(corev1.SchemeGroupVersion.WithResource("namespaces"))
		_, err := namespaces.Patch(n.t.Context(), n.name, types.MergePatchType, []byte(enforce), metav1.PatchOptions{})
		must.OK(n.t, err)
		n.apply(statefulSets, "StatefulSet", workload("slow", ""))
		n.wait("sts/a").await("0 of 1 pods ready; FailedCreate: create Pod a-0", 1).await("violates PodSecurity", 1)
	})
	inRealNamespace(t, "a quota refuses the pods", func(n *realNamespace) {
		n.apply("resourcequotas.v1.", "ResourceQuota", "spec: {hard: {pods: '0'}}")
		n.apply("resourcequotas.v1.", "ResourceQuota", "status: {hard: {pods: '0'}, used: {pods: '0'}}", "status")
		n.apply(jobs, "Job", job("slow"))
		n.wait("job/a").await("exceeded quota", 1)
	})
	inRealNamespace(t, "an image cannot be pulled", func(n *realNamespace) {
		n.apply(statefulSets, "StatefulSet", workload("missing:1", ""))
		report := n.wait("sts/a --fail-fast=1s -o json").exits(exitFailure).out.String()
		contains(n.t, report, `"kind":"StatefulSet"`, `"state":"failed"`, `"cause":"pod a-0: Pending: container app: ImagePullBackOff`)
	})
}

// testRollback goes back while one pod is ready with the abandoned image. A finalizer keeps each step in view.
func testRollback(n *realNamespace, strategy string) {
	apply := func(image string) {
		n.apply(statefulSets, "StatefulSet", workload(image, "replicas: 2, updateStrategy: {"+strategy+"},"))
	}
	const hold, release = `{"op":"add","path":"/metadata/finalizers","value":["example.com/hold"]}`, `{"op":"remove","path":"/metadata/finalizers"}`
	hasImage := func(image string) string { return " --for jsonpath={.spec.containers[0].image}=" + image }
	apply("good:1")
	n.wait("sts/a").exits(exitOK)
	n.patch("pods.v1.", "a-0", hold)
	apply("good:2")
	n.wait("pod/a-1 --for condition=Ready" + hasImage("good:2")).exits(exitOK)
	n.patch("pods.v1.", "a-1", hold)

	apply("good:1")
	p := n.wait("sts/a").await("of 2 pods updated", 1)
	n.patch("pods.v1.", "a-0", release)
	n.patch("pods.v1.", "a-1", release)
	p.exits(exitOK)
	n.wait("pods --timeout 0" + hasImage("good:1")).exits(exitOK)
}
