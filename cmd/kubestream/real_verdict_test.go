package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
	"github.com/kubestream/kubestream/test/rig/netproxy"
)

var races = flag.Int("races", 2, "how often to run each test of a wait that races with a controller; use 20 after a change of the rules")

const deployments, jobs = "deployments.v1.apps", "jobs.v1.batch"

// testVerdicts has the cases that once had a false verdict. It needs the controllers.
func testVerdicts(t *testing.T) {
	t.Parallel()
	for range *races {
		const recreate, noSurge = "strategy: {type: Recreate},", "strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}},"
		const badImage = `{"op":"replace","path":"/spec/template/spec/containers/0/image","value":"broken"}`
		const badField = `{"op":"add","path":"/spec/template/spec/initContainers","value":[{"name":"init","image":"broken"}]}`
		inRealNamespace(t, "undo with Recreate", func(n *realNamespace) { testUndo(n, recreate, badImage) })
		inRealNamespace(t, "undo without surge", func(n *realNamespace) { testUndo(n, noSurge, badImage) })
		inRealNamespace(t, "undo that only removes a field", func(n *realNamespace) { testUndo(n, recreate, badField) })
		inRealNamespace(t, "Jobs are removed during a cut", testJobsRemovedDuringACut)
	}
	inRealNamespace(t, "Available outlasts the deadline", func(n *realNamespace) {
		n.apply(deployments, "Deployment", workload("slow", "progressDeadlineSeconds: 1,"))
		available := n.wait("deploy/a --for condition=Available")
		n.wait("deploy/a").exits(exitFailure).await("exceeded its progress deadline", 1)
		n.apply(deployments, "Deployment", workload("good", "progressDeadlineSeconds: 1,"))
		available.exits(exitOK)
	})
	inRealNamespace(t, "deleted during its rollout", func(n *realNamespace) {
		n.apply(deployments, "Deployment", workload("slow", ""))
		named, selected := n.wait("deploy/a --for rollout").await("0 of 1", 1), n.wait("deploy --for rollout").await("0 of 1", 1)
		must.OK(n.t, n.resource(deployments).Delete(n.t.Context(), "a", metav1.DeleteOptions{}))
		named.exits(exitFailure).await("error: failed: deployment.apps/a in "+n.name+": it was deleted", 1)
		selected.exits(exitFailure).await("all that matched was deleted", 1)
	})
	inRealNamespace(t, "a complete Job will not fail", func(n *realNamespace) {
		n.apply(jobs, "Job", job("succeeds"))
		n.wait("job/a --for condition=Failed").exits(exitFailure).await("the Job is complete: it has no Failed condition", 1)
	})
	inRealNamespace(t, "being deleted", func(n *realNamespace) {
		n.apply(deployments, "Deployment", workload("good", ""))
		n.wait("deploy/a").exits(exitOK)
		n.patch(deployments, "a", `{"op":"add","path":"/metadata/finalizers","value":["example.com/hold"]}`)
		must.OK(n.t, n.resource(deployments).Delete(n.t.Context(), "a", metav1.DeleteOptions{}))
		for _, args := range []string{"", "--for rollout", "--for condition=Available", "--for create", "--for jsonpath={.status.replicas}"} {
			n.wait("deploy/a --timeout 0 "+args).exits(exitFailure).await("it is terminating, with the finalizers example.com/hold", 1)
		}
	})
	inRealNamespace(t, "scaling down", func(n *realNamespace) {
		n.apply("statefulsets.v1.apps", "StatefulSet", workload("good", "replicas: 2,"))
		n.wait("sts/a").exits(exitOK)
		n.patch("pods.v1.", "a-1", `{"op":"add","path":"/metadata/finalizers","value":["example.com/hold"]}`)
		n.apply("statefulsets.v1.apps", "StatefulSet", workload("good", "replicas: 1,"))
		p := n.wait("sts/a --for rollout").await("scaling down from 2 replicas to 1", 1)
		n.patch("pods.v1.", "a-1", `{"op":"remove","path":"/metadata/finalizers"}`)
		p.exits(exitOK)
	})
	inRealNamespace(t, "causes", func(n *realNamespace) {
		n.apply(deployments, "Deployment", workload("missing:1", ""))
		n.apply("statefulsets.v1.apps", "StatefulSet", workload("crashes", ""))
		n.apply("daemonsets.v1.apps", "DaemonSet", workload("large", ""))
		n.wait("deploy/a").await("ImagePullBackOff: image missing:1", 1)
		n.wait("sts/a").await("pod a-0: Running: container app: CrashLoopBackOff: exit code 7", 1)
		n.wait("ds/a").await("Unschedulable: 0/1 nodes are available", 1)
	})
	inRealNamespace(t, "no right to pods", func(n *realNamespace) {
		const rbac = ".v1.rbac.authorization.k8s.io"
		n.apply("roles"+rbac, "Role", "rules: [{apiGroups: [batch], resources: [jobs], resourceNames: [a], verbs: [list, watch]}]")
		n.apply("rolebindings"+rbac, "RoleBinding", "roleRef: {kind: Role, name: a}\nsubjects: [{kind: User, name: "+controlplane.Nobody+"}]")
		n.apply(jobs, "Job", job("fails"))
		n.wait("job/a").exits(exitFailure).await("Failed: container app: Error: exit code 3", 1)
		start(n.t, "wait job/a -n "+n.name+" --kubeconfig "+n.cp.NobodyKubeconfig()).exits(exitFailure).await("the specified backoff limit\n", 1)
	})
}

func (n *realNamespace) patch(resource, name, operations string) {
	n.t.Helper()
	_, err := n.resource(resource).Patch(n.t.Context(), name, types.JSONPatchType, []byte("["+operations+"]"), metav1.PatchOptions{FieldManager: "patcher"})
	must.OK(n.t, err)
}

// testUndo rolls back the moment that the deadline has passed, with the patch that kubectl rollout undo sends.
func testUndo(n *realNamespace, strategy, mistake string) {
	n.apply(deployments, "Deployment", workload("good", "replicas: 2, "+strategy))
	n.wait("deploy/a --for rollout").exits(exitOK)
	good, err := n.resource(deployments).Get(n.t.Context(), "a", metav1.GetOptions{})
	must.OK(n.t, err)
	template, _, _ := unstructured.NestedMap(good.Object, "spec", "template")
	encoded, err := (&unstructured.Unstructured{Object: template}).MarshalJSON()
	must.OK(n.t, err)

	const deadline = `{"op":"replace","path":"/spec/progressDeadlineSeconds","value":%d}`
	n.patch(deployments, "a", mistake+","+fmt.Sprintf(deadline, 1))
	n.wait("deploy/a --for condition=Progressing=False").exits(exitOK)
	// The rollback gets a long deadline, so that it cannot really fail on a slow machine.
	_, err = n.resource(deployments).Patch(n.t.Context(), "a", types.JSONPatchType,
		fmt.Appendf(nil, `[{"op":"replace","path":"/spec/template","value":%s},`+deadline+"]", encoded, 600), metav1.PatchOptions{FieldManager: "undo"})
	must.OK(n.t, err)
	n.wait("deploy/a --for rollout").exits(exitOK)
}

func testJobsRemovedDuringACut(n *realNamespace) {
	proxy, err := netproxy.Start(n.cp.Addr())
	must.OK(n.t, err)
	n.t.Cleanup(proxy.Close)
	direct, err := os.ReadFile(n.cp.Kubeconfig())
	must.OK(n.t, err)
	kubeconfig := filepath.Join(n.t.TempDir(), "kubeconfig")
	must.OK(n.t, os.WriteFile(kubeconfig, []byte(strings.ReplaceAll(string(direct), n.cp.Addr(), proxy.Addr())), 0o600))
	wait := func(args string) *process {
		return start(n.t, "wait "+args+" -n "+n.name+" --kubeconfig "+kubeconfig).await("waiting for", 1)
	}

	const text = `{apiVersion: batch/v1, kind: Job, metadata: {name: %s, labels: {outcome: %s}}, spec: {suspend: true, backoffLimit: 0, %s
  template: {spec: {restartPolicy: Never, containers: [{name: app, image: %[2]s}]}}}}`
	n.create(fmt.Sprintf(text, "kept", "succeeds", ""))
	n.create(fmt.Sprintf(text, "good", "succeeds", "ttlSecondsAfterFinished: 0,"))
	n.create(fmt.Sprintf(text, "bad", "fails", "ttlSecondsAfterFinished: 0,"))
	all, good, named := wait("jobs --for condition=Complete"), wait("jobs -l outcome=succeeds"), wait("job/good --for condition=Complete")

	proxy.BlackHole()
	for _, name := range []string{"kept", "good", "bad"} {
		n.patch(jobs, name, `{"op":"replace","path":"/spec/suspend","value":false}`)
	}
	n.wait("job/kept").exits(exitOK)
	for _, name := range []string{"good", "bad"} {
		for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
			if _, err := n.resource(jobs).Get(n.t.Context(), name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
				break
			} else if time.Now().After(deadline) {
				n.t.Fatalf("the Job %s has not been removed: %v", name, err)
			}
		}
	}
	proxy.Disconnect()

	all.exits(exitFailure).await("error: failed: job.batch/bad in "+n.name+": the Job failed", 1)
	good.exits(exitOK).await("job.batch/good condition met", 1)
	named.exits(exitOK)
}
