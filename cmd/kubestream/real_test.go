package main

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestWatchAndWaitFollowPodsOnARealServer(t *testing.T) {
	t.Parallel()
	cp := plane.Get(t)
	namespace := cp.Namespace(t)
	flags := " -n " + namespace + " --kubeconfig " + cp.Kubeconfig()
	pods := dynamic.NewForConfigOrDie(cp.Config()).Resource(corev1.SchemeGroupVersion.WithResource("pods")).Namespace(namespace)

	ready := start(t, "watch po --ready -o json"+flags).await("SYNCED", 1)
	whole := start(t, "watch Pod/web --on status.phase -o json"+flags).await("SYNCED", 1)
	_, err := pods.Create(t.Context(), &unstructured.Unstructured{Object: object{
		"apiVersion": "v1", "kind": "Pod", "metadata": object{"name": "web"},
		"spec": object{"containers": []any{object{"name": "app", "image": "app"}}},
	}}, metav1.CreateOptions{})
	must.OK(t, err)
	wait := start(t, "wait pods --ready 1"+flags).await("0 of 1", 1)
	const running = `{"status":{"phase":"Running","podIP":"10.0.0.7","conditions":[{"type":"Ready","status":"True"}]}}`
	_, err = pods.Patch(t.Context(), "web", types.MergePatchType, []byte(running), metav1.PatchOptions{}, "status")
	must.OK(t, err)
	wait.exits(exitOK)
	must.OK(t, pods.Delete(t.Context(), "web", metav1.DeleteOptions{}))
	start(t, "wait pods --ready 0"+flags).exits(exitOK)

	ready.await(`"ips":["10.0.0.7"]`, 2).stop().printed("SYNCED, ADDED web, DELETED web filtered")
	whole.await("DELETED", 1).await(`"kind":"Pod"`, 3).stop().printed("SYNCED, ADDED web, MODIFIED web, DELETED web removed")
}

func TestNamesAndRightsOnARealServer(t *testing.T) {
	t.Parallel()
	cp := plane.Get(t)
	namespace := cp.Namespace(t)
	flags := " -o json -n " + namespace + " --kubeconfig " + cp.Kubeconfig()
	widgets := cp.InstallCRD(t, controlplane.CRD{Group: "toys.example.com", Kind: "Widget", ShortNames: []string{"wg"}})
	_, err := dynamic.NewForConfigOrDie(cp.Config()).Resource(widgets).Namespace(namespace).Create(t.Context(), &unstructured.Unstructured{Object: object{
		"apiVersion": "toys.example.com/v1", "kind": "Widget", "metadata": object{"name": "w"},
	}}, metav1.CreateOptions{})
	must.OK(t, err)

	for _, spelling := range []string{"wg", "Widget/w", "widgets.toys.example.com"} {
		start(t, "watch "+spelling+flags).await("SYNCED", 1).await(`"kind":"Widget"`, 1).stop().printed("ADDED w+, SYNCED")
	}
	start(t, "watch deploy"+flags).await("SYNCED", 1).stop().printed("SYNCED")
	start(t, "watch ns/default"+flags).await("SYNCED", 1).stop().printed("ADDED default+, SYNCED")
	start(t, "watch tokenreviews"+flags).fails(exitFailure, "cannot watch tokenreviews")
	start(t, "watch pods --field-selector nope=1"+flags).fails(exitFailure, "nope", "check the selectors")
	start(t, "watch secrets --kubeconfig "+cp.NobodyKubeconfig()).fails(exitFailure, "watch secrets", "forbidden", "ask for a role")
}
