package ctrlcache_test

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubestream/kubestream/contrib/ctrlcache"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

// partialClients returns a client whose cache keeps only the given fields, and a stock client without a cache.
func partialClients(t *testing.T, cp *controlplane.ControlPlane, namespace string, example client.Object, only ...string) (guarded, direct client.Client) {
	cached := started(t, ctrlcache.With(ctrlcache.Options{Only: map[client.Object][]string{example: only}}), cp.Config(), cache.Options{
		DefaultNamespaces: map[string]cache.Config{namespace: {}},
	})
	guarded = must.Get(ctrlcache.NewClient(cp.Config(), client.Options{Cache: &client.CacheOptions{Reader: cached, Unstructured: true}}))
	return guarded, must.Get(client.New(cp.Config(), client.Options{}))
}

func TestNoClientCanWriteAPartialObjectOrACopyOfOne(t *testing.T) {
	cp := plane.Get(t)
	ctx, namespace := t.Context(), cp.Namespace(t)
	guarded, direct := partialClients(t, cp, namespace, &corev1.ConfigMap{}, "metadata.labels")
	whole := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "settings"}, Data: map[string]string{"k": "v"}}
	must.OK(t, direct.Create(ctx, whole))
	var partial corev1.ConfigMap
	must.OK(t, guarded.Get(ctx, client.ObjectKeyFromObject(whole), &partial))
	if !kube.IsPartial(&partial) || kube.IsPartial(whole) {
		t.Errorf("IsPartial is %t for the cached object, and %t for the whole one", kube.IsPartial(&partial), kube.IsPartial(whole))
	}

	// This is how replicators, and code that deletes and recreates, copy an object.
	copied := partial.DeepCopy()
	copied.UID, copied.ResourceVersion = "", ""
	replica := copied.DeepCopy()
	replica.Name = "replica"
	if err := guarded.Update(ctx, copied.DeepCopy()); !errors.Is(err, ctrlcache.ErrPartialObject) {
		t.Errorf("the guarded client answered %v", err)
	}
	_, throughClientset := kubernetes.NewForConfigOrDie(cp.Config()).CoreV1().ConfigMaps(namespace).Update(ctx, &partial, metav1.UpdateOptions{})
	for write, err := range map[string]error{
		"a clientset's update": throughClientset,
		"an update of a copy":  direct.Update(ctx, copied),
		"a create of a copy":   direct.Create(ctx, replica),
	} {
		if !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), "this object is partial") {
			t.Errorf("%s gave %v", write, err)
		}
	}

	patch := client.MergeFrom(partial.DeepCopy())
	partial.Labels = map[string]string{"patched": "yes"}
	must.OK(t, direct.Patch(ctx, &partial, patch))
	var after corev1.ConfigMap
	must.OK(t, direct.Get(ctx, client.ObjectKeyFromObject(whole), &after))
	if after.Data["k"] != "v" || after.Labels["patched"] != "yes" || after.GenerateName != "" {
		t.Errorf("the server has %v", &after)
	}
}

func TestAStatusThatIsKeptWholeCanBeUpdated(t *testing.T) {
	cp := plane.Get(t)
	ctx, namespace := t.Context(), cp.Namespace(t)
	guarded, direct := partialClients(t, cp, namespace, &corev1.Pod{}, "status")
	must.OK(t, direct.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "web"}}))
	whole := newPod(namespace, "web", "web")
	whole.Spec.ServiceAccountName, whole.Annotations = "web", map[string]string{"note": "x"}
	must.OK(t, direct.Create(ctx, whole))

	var pod corev1.Pod
	must.OK(t, guarded.Get(ctx, client.ObjectKeyFromObject(whole), &pod))
	pod.Status.Message = "ours"
	outdated := pod.DeepCopy()
	must.OK(t, guarded.Status().Update(ctx, pod.DeepCopy(), client.DryRunAll))
	must.OK(t, guarded.Status().Update(ctx, &pod))
	if pod.Status.Message != "ours" || pod.Labels["tier"] != "front" || pod.Annotations["note"] != "x" || kube.IsPartial(&pod) {
		t.Errorf("the server answered %v", &pod)
	}
	if err := guarded.Status().Update(ctx, outdated); !apierrors.IsConflict(err) {
		t.Errorf("an update of an outdated pod gave %v", err)
	}
}

// The server ignores the mark here, so the status has to be whole.
func TestAnUpdateOfACustomResourcesStatusErasesNothing(t *testing.T) {
	cp := plane.Get(t)
	resource := cp.InstallCRD(t, controlplane.CRD{Group: "example.com", Kind: "Gadget"})
	ctx, namespace := t.Context(), cp.Namespace(t)
	empty := func(kind schema.GroupVersionKind, name string) *unstructured.Unstructured {
		object := &unstructured.Unstructured{}
		object.SetGroupVersionKind(kind)
		object.SetName(name)
		return object
	}
	gadget := func() *unstructured.Unstructured { return empty(resource.GroupVersion().WithKind("Gadget"), "g") }
	guarded, direct := partialClients(t, cp, namespace, gadget(), "spec.size")
	must.OK(t, direct.Patch(ctx, empty(schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}, "gadgets.example.com"),
		client.RawPatch(types.JSONPatchType, []byte(`[{"op":"add","path":"/spec/versions/0/subresources","value":{"status":{}}}]`))))

	whole := gadget()
	whole.SetNamespace(namespace)
	whole.SetLabels(map[string]string{"app": "web"})
	whole.Object["spec"] = map[string]any{"size": "big", "color": "red"}
	must.OK(t, direct.Create(ctx, whole))
	whole.Object["status"] = map[string]any{"theirs": "x"}
	eventually(t, func() error { return direct.Status().Update(ctx, whole) })

	for name, c := range map[string]client.Client{"guarded": guarded, "direct": direct} {
		eventually(t, func() error {
			partial := gadget()
			must.OK(t, guarded.Get(ctx, client.ObjectKeyFromObject(whole), partial))
			must.OK(t, unstructured.SetNestedField(partial.Object, "x", "status", name))
			if partial.GetResourceVersion() == whole.GetResourceVersion() && c.Update(ctx, partial.DeepCopy()) == nil {
				t.Fatalf("the %s client has updated a partial object", name)
			}
			return c.Status().Update(ctx, partial)
		})
		must.OK(t, direct.Get(ctx, client.ObjectKeyFromObject(whole), whole))
	}
	if len(whole.Object["status"].(map[string]any)) != 3 || len(whole.Object["spec"].(map[string]any)) != 2 || len(whole.GetLabels()) != 1 {
		t.Errorf("the server has %v", whole)
	}
}
