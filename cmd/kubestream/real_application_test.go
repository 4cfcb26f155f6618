package main

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

// application takes the image of the Deployment and that of the Job.
const application = `apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec: {replicas: 2, selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: %q}]}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec: {selector: {matchLabels: {app: db}}, template: {metadata: {labels: {app: db}}, spec: {containers: [{name: app, image: good}]}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template: {metadata: {labels: {app: agent}}, spec: {tolerations: [{operator: Exists}], containers: [{name: app, image: good}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: migrate}
spec: {backoffLimit: 0, template: {spec: {restartPolicy: Never, containers: [{name: app, image: %q}]}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
---
apiVersion: tools.example.com/v1
kind: Gadget
metadata: {name: a}
`

// create makes the object that a YAML document describes.
func (n *realNamespace) create(document string) {
	n.t.Helper()
	var object unstructured.Unstructured
	must.OK(n.t, yaml.Unmarshal([]byte(document), &object.Object))
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	_, err := n.client.Resource(resource).Namespace(n.name).Create(n.t.Context(), &object, metav1.CreateOptions{})
	must.OK(n.t, err)
}

// deploy creates the application, whose Gadget is then reconciling, and starts to wait for it.
func (n *realNamespace) deploy(webImage, jobImage string) *process {
	n.t.Helper()
	n.cp.InstallCRD(n.t, controlplane.CRD{Group: "tools.example.com", Kind: "Gadget"})
	manifest := fmt.Sprintf(application, webImage, jobImage)
	for document := range strings.SplitSeq(manifest, "---\n") {
		n.create(document)
	}
	n.reportGadget("Reconciling")
	return start(n.t, "wait -f - -n "+n.name+" --kubeconfig "+n.cp.Kubeconfig(), input(manifest))
}

// reportGadget stands in for the Gadget's operator.
func (n *realNamespace) reportGadget(condition string) {
	n.apply("gadgets.v1.tools.example.com", "Gadget", "status: {conditions: [{type: "+condition+", status: 'True', reason: AsTold}]}")
}

// testApplications needs the controllers and a node.
func testApplications(t *testing.T) {
	t.Parallel()
	inRealNamespace(t, "all goes well", func(n *realNamespace) {
		p := n.deploy("good", "succeeds").await("5 of 6 ready; waiting for gadget.tools.example.com/a in "+n.name+": Reconciling is True", 1)
		n.reportGadget("Ready")
		contains(n.t, p.exits(exitOK).out.String(), "deployment.apps/web condition met\nstatefulset.apps/db condition met\n", "gadget.tools.example.com/a condition met\n")
	})
	inRealNamespace(t, "a bad image", func(n *realNamespace) {
		p := n.deploy("missing:1", "succeeds")
		n.reportGadget("Ready")
		p.await("5 of 6 ready", 1).await("Pending: container app: ImagePullBackOff: image missing:1", 1)
		n.patch(deployments, "web", `{"op":"replace","path":"/spec/progressDeadlineSeconds","value":1}`)
		_, last, _ := strings.Cut(p.exits(exitFailure).err.String(), "error: ")
		contains(n.t, last, "deployment.apps/web", "exceeded its progress deadline", "ImagePullBackOff: image missing:1")
	})
	inRealNamespace(t, "a failed Job", func(n *realNamespace) {
		n.deploy("good", "fails").exits(exitFailure).await("error: failed: job.batch/migrate in "+n.name+": the Job failed: BackoffLimitExceeded", 1)
	})
	inRealNamespace(t, "a stalled resource", func(n *realNamespace) {
		p := n.deploy("slow", "succeeds")
		n.reportGadget("Stalled")
		p.exits(exitFailure).await("Stalled is True: AsTold", 1)
	})
	inRealNamespace(t, "a definition is deleted with its objects", func(n *realNamespace) {
		crd := controlplane.CRD{Group: "passing.example.com", Kind: "Fad"}
		const manifest = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: fads.passing.example.com}}\n---\n" +
			"{apiVersion: passing.example.com/v1, kind: Fad, metadata: {name: a}}"
		wait := func(args string) *process {
			return start(n.t, "wait -f - -n "+n.name+" --kubeconfig "+n.cp.Kubeconfig()+args, input(manifest))
		}
		ready := wait("").await("0 of 2 ready", 1)
		n.cp.InstallCRD(n.t, crd)
		n.apply("fads.v1.passing.example.com", "Fad", "")
		ready.exits(exitOK)
		gone := wait(" --for delete").await("2 still to be deleted", 1)
		n.cp.RemoveCRD(n.t, crd)
		gone.exits(exitOK)
		wait(" --for delete").exits(exitOK)
	})
}
