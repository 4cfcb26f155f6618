package fleet_test

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/eventtest"
	"github.com/kubestream/kubestream/test/rig/must"
)

var (
	definitions = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	apiServices = schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}
)

func TestEveryKindIsFollowedOnARealServer(t *testing.T) {
	c := clusterOf(t, plane.Get(t))
	client, namespace := dynamic.NewForConfigOrDie(c.Config()), c.Namespace(t)
	r := eventtest.Start(t, ofKinds(c.Config(), namespace, "*"))
	r.UntilOK()

	// changesUntil reads up to an object's Added, and returns the changes in the namespace.
	changesUntil := func(name string) (changes []string) {
		for _, ev := range r.Until(func(stream.Event[anyObject]) bool { return r.View[name] != nil }) {
			if ev.Type.IsChange() && ev.Key.Namespace == namespace {
				changes = append(changes, ev.String())
			}
		}
		return changes
	}
	event := &corev1.Event{ObjectMeta: named(namespace, "e"), InvolvedObject: corev1.ObjectReference{Namespace: namespace}}
	c.done(c.core.Events(namespace).Create(t.Context(), event, metav1.CreateOptions{}))
	crd := controlplane.CRD{Group: "toys.example.com", Kind: "Widget"}
	objects := client.Resource(c.InstallCRD(t, crd)).Namespace(namespace)
	create := func(name string) string {
		w := widget("v1", name)
		w.SetNamespace(namespace)
		c.done(objects.Create(t.Context(), w, metav1.CreateOptions{}))
		return "widgets.toys.example.com:" + namespace + "/" + name
	}
	first := create("first")
	if got := changesUntil(first); !slices.Equal(got, []string{"added events:" + namespace + "/e", "added " + first}) {
		t.Errorf("got %q", got)
	}

	// The server prefers v2 from now on. The broken API shows when discovery has been read again.
	const addVersion = `[{"op":"add","path":"/spec/versions/-","value":{"name":"v2","served":true,"storage":false,
		"schema":{"openAPIV3Schema":{"type":"object","x-kubernetes-preserve-unknown-fields":true}}}}]`
	c.done(client.Resource(definitions).Patch(t.Context(), "widgets.toys.example.com", types.JSONPatchType, []byte(addVersion), metav1.PatchOptions{}))
	c.done(client.Resource(apiServices).Create(t.Context(), &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": map[string]any{"name": "v1.broken.example.com"},
		"spec": map[string]any{
			"group": "broken.example.com", "version": "v1", "groupPriorityMinimum": int64(100), "versionPriority": int64(100),
			"service": map[string]any{"namespace": namespace, "name": "absent"},
		},
	}}, metav1.CreateOptions{}))
	for _, ev := range r.Until(func(ev stream.Event[anyObject]) bool { return ev.Health.Of("broken.example.com").Err != nil }) {
		if ev.Type.IsChange() && strings.HasPrefix(ev.Key.Origin, "widgets") {
			t.Errorf("got %v", ev)
		}
	}
	if kinds := must.Get(kubestream.FindKinds(t.Context(), c.Config(), "widget")); kinds[0].Version != "v2" {
		t.Errorf("got %+v", kinds)
	}
	second := create("second")
	if got := changesUntil(second); len(got) != 1 || r.View[second].GetAPIVersion() != "toys.example.com/v1" {
		t.Errorf("got %q and %v", got, r.View[second])
	}

	must.OK(t, client.Resource(apiServices).Delete(t.Context(), "v1.broken.example.com", metav1.DeleteOptions{}))
	c.RemoveCRD(t, crd)
	r.Until(func(ev stream.Event[anyObject]) bool {
		return ev.Health.OK() && !ev.Health.Of("widgets.toys.example.com").Synced
	})
	if r.View[first] != nil || r.View[second] != nil {
		t.Error("the objects have outlived their kind")
	}
}
