package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

// A realNamespace is a namespace of its own on the real server.
type realNamespace struct {
	t      *testing.T
	cp     *controlplane.ControlPlane
	client dynamic.Interface
	name   string
}

func newRealNamespace(t *testing.T) *realNamespace {
	cp := plane.Get(t)
	return &realNamespace{t, cp, dynamic.NewForConfigOrDie(cp.Config()), cp.Namespace(t)}
}

// resource takes a name such as "deployments.v1.apps" or "pods.v1.".
func (n *realNamespace) resource(name string) dynamic.ResourceInterface {
	gvr, _ := schema.ParseResourceArg(name)
	if gvr.Resource == "nodes" {
		return n.client.Resource(*gvr)
	}
	return n.client.Resource(*gvr).Namespace(n.name)
}

// apply creates or changes the object called "a". The fields are YAML.
func (n *realNamespace) apply(resource, kind, fields string, subresource ...string) {
	n.t.Helper()
	gvr, _ := schema.ParseResourceArg(resource)
	body := fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: a}\n%s", gvr.GroupVersion(), kind, fields)
	_, err := n.resource(resource).Patch(n.t.Context(), "a", types.ApplyPatchType, []byte(body), metav1.PatchOptions{FieldManager: "test"}, subresource...)
	must.OK(n.t, err)
}

func (n *realNamespace) wait(args string) *process {
	return start(n.t, "wait "+args+" -n "+n.name+" --kubeconfig "+n.cp.Kubeconfig())
}

// The status that runPods gives a pod, by its image. Any other image never starts.
var podStatuses = map[string]string{
	"good":     `{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}`,
	"succeeds": `{"phase":"Succeeded"}`,
	"fails":    `{"phase":"Failed","containerStatuses":[{"name":"app","state":{"terminated":{"reason":"Error","exitCode":3}}}]}`,
	"missing":  `{"containerStatuses":[{"name":"app","image":"missing:1","state":{"waiting":{"reason":"ImagePullBackOff"}}}]}`,
	"crashes":  `{"phase":"Running","containerStatuses":[{"name":"app","state":{"waiting":{"reason":"CrashLoopBackOff"}},"lastState":{"terminated":{"exitCode":7}}}]}`,
	"large":    `{"conditions":[{"type":"PodScheduled","status":"False","reason":"Unschedulable","message":"0/1 nodes are available"}]}`,
}

// runPods stands in for the kubelet until the test ends.
func (n *realNamespace) runPods() {
	var running sync.WaitGroup
	n.t.Cleanup(running.Wait)
	running.Go(func() {
		for ctx := n.t.Context(); ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			n.startPendingPods(ctx)
		}
	})
}

// startPendingPods ignores errors, since it is called again.
func (n *realNamespace) startPendingPods(ctx context.Context) {
	pods := n.resource("pods.v1.")
	pending, err := pods.List(ctx, metav1.ListOptions{FieldSelector: "status.phase=" + string(corev1.PodPending)})
	if err != nil {
		return
	}
	for _, p := range pending.Items {
		containers, _, _ := unstructured.NestedSlice(p.Object, "spec", "containers")
		image, _, _ := strings.Cut(containers[0].(map[string]any)["image"].(string), ":")
		// An init container never finishes.
		if inits, _, _ := unstructured.NestedSlice(p.Object, "spec", "initContainers"); inits != nil {
			continue
		}
		if status := podStatuses[image]; status != "" {
			_, _ = pods.Patch(ctx, p.GetName(), types.MergePatchType, []byte(`{"status":`+status+`}`), metav1.PatchOptions{}, "status")
		}
	}
}

func workload(image, more string) string {
	return fmt.Sprintf(`spec: {selector: {matchLabels: {app: a}}, %s
  template: {metadata: {labels: {app: a}}, spec: {tolerations: [{operator: Exists}], containers: [{name: app, image: %q}]}}}`, more, image)
}

func TestRolloutsUnderTheRealControllers(t *testing.T) {
	t.Parallel()
	plane.Get(t).StartControllers(t, "ttl-after-finished", "garbagecollector", "persistentvolume-binder")
	newRealNamespace(t).apply("nodes.v1.", "Node", "")
	t.Run("verdicts", testVerdicts)
	t.Run("manifests", testManifests)
	t.Run("application", testApplications)
	for name, test := range map[string]func(*realNamespace){
		"Deployment": func(n *realNamespace) {
			p := n.wait("deploy/a --for rollout").await("does not exist", 1)
			n.apply("deployments.v1.apps", "Deployment", workload("good:1", "replicas: 2,"))
			p.exits(exitOK)
			n.apply("deployments.v1.apps", "Deployment", workload("good:2", "replicas: 2,"))
			n.wait("deploy/a --for rollout").exits(exitOK)

			n.apply("deployments.v1.apps", "Deployment", workload("broken", "replicas: 2, progressDeadlineSeconds: 2,"))
			n.wait("deploy/a --for rollout").exits(exitFailure).await("exceeded its progress deadline: ReplicaSet", 1)
			n.wait("pods -l app=a --ready 2").exits(exitOK) // the old ones, which is why counting is not enough
		},
		"StatefulSet": func(n *realNamespace) {
			apply := func(image string, partition int) {
				n.apply("statefulsets.v1.apps", "StatefulSet", workload(image, fmt.Sprintf("replicas: 2, updateStrategy: {rollingUpdate: {partition: %d}},", partition)))
			}
			apply("good:1", 0)
			n.wait("sts/a --for rollout").exits(exitOK)
			apply("good:2", 1)
			n.wait("sts/a --for rollout").exits(exitOK)
			n.wait("pod/a-1 --for jsonpath={.spec.containers[0].image}=good:2 --fail-on jsonpath={.spec.containers[0].image}=good:1").exits(exitOK)
			n.wait("pod/a-0 --for jsonpath={.spec.containers[0].image}=good:1").exits(exitOK)

			apply("broken", 0)
			p := n.wait("sts/a --for rollout").await("1 of 2 pods ready", 1)
			p.interrupt()
			p.exits(exitInterrupted)
		},
		"DaemonSet": func(n *realNamespace) {
			n.apply("daemonsets.v1.apps", "DaemonSet", workload("broken", ""))
			p := n.wait("ds/a --for rollout").await("0 of 1 pods available", 1)
			n.apply("daemonsets.v1.apps", "DaemonSet", workload("good", ""))
			p.exits(exitOK)
		},
		"complete Job": func(n *realNamespace) {
			n.apply("jobs.v1.batch", "Job", job("succeeds"))
			n.wait("job/a --for condition=Complete --fail-on condition=Failed").exits(exitOK)
			n.wait("job/a --for rollout").exits(exitOK)
		},
		"failed Job": func(n *realNamespace) {
			n.apply("jobs.v1.batch", "Job", job("fails"))
			for _, args := range []string{"condition=Complete --fail-on condition=Failed", "condition=Complete", "rollout"} {
				n.wait("job/a --for "+args).exits(exitFailure).await("BackoffLimitExceeded: Job has reached", 1)
			}
		},
	} {
		inRealNamespace(t, name, test)
	}
}

// inRealNamespace runs a parallel subtest in a namespace whose pods get a status.
func inRealNamespace(t *testing.T, name string, test func(*realNamespace)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		n := newRealNamespace(t)
		n.runPods()
		test(n)
	})
}

func job(image string) string {
	return "spec: {backoffLimit: 0, template: {spec: {restartPolicy: Never, containers: [{name: app, image: " + image + "}]}}}"
}

// This test is not parallel, since it kills the server that the tests share.
func TestWaitsSurviveARestartOfTheRealServer(t *testing.T) {
	n := newRealNamespace(t)
	n.apply("services.v1.", "Service", "spec: {type: LoadBalancer, ports: [{port: 80}]}")
	n.apply("secrets.v1.", "Secret", "")
	n.cp.InstallCRD(t, controlplane.CRD{Group: "tools.example.com", Kind: "Hammer"})
	n.cp.StartControllers(t)
	n.apply("nodes.v1.", "Node", "")
	whole := n.deploy("good", "succeeds").await("1 of 6 ready", 1) // no pod runs yet
	waits := []*process{
		whole,
		n.wait("svc/a --for jsonpath={.status.loadBalancer.ingress}").await("is not set", 1),
		n.wait("secrets --for delete").await("1 still to be deleted", 1),
		n.wait("hammer/a --for create").await("does not exist", 1),
	}
	n.cp.KillAPIServer()
	for _, p := range waits {
		p.await("the view is stale", 1)
	}
	waits = append(waits, n.wait("hammer/a --for condition=Ready --keep-trying").await("cannot reach", 1))

	n.cp.StartAPIServer(t)
	n.runPods()
	n.reportGadget("Ready")
	n.apply("services.v1.", "Service", "status: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}}", "status")
	must.OK(t, n.resource("secrets.v1.").Delete(t.Context(), "a", metav1.DeleteOptions{}))
	n.apply("hammers.v1.tools.example.com", "Hammer", "status: {conditions: [{type: Ready, status: 'True', observedGeneration: 1}]}")
	for _, p := range waits {
		p.exits(exitOK).await("condition met", 1)
	}
}
