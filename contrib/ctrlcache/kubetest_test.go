package ctrlcache_test

import (
	"testing"
	"testing/synctest"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestControllerRuntimesClientWritesToKubetest(t *testing.T) {
	for name, obj := range map[string]client.Object{
		"built-in": &appsv1.Deployment{},
		"custom":   &unstructured.Unstructured{Object: map[string]any{"apiVersion": "example.com/v1", "kind": "Widget"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := serve(t, kubetest.Options{InMemory: true, Resources: []kubetest.Resource{{Group: "example.com", Kind: "Widget"}}})
				ctx, c := t.Context(), must.Get(client.New(server.Config(), client.Options{}))
				obj.SetNamespace(metav1.NamespaceDefault)
				obj.SetGenerateName("web-")
				must.OK(t, c.Create(ctx, obj))
				stale := obj.DeepCopyObject().(client.Object)

				controllerutil.AddFinalizer(obj, "example.com/keep")
				must.OK(t, c.Update(ctx, obj))
				if err := c.Update(ctx, stale); !apierrors.IsConflict(err) {
					t.Errorf("an update of an old version gives %v", err)
				}
				both := client.RawPatch("application/merge-patch+json", []byte(`{"spec":{"replicas":2},"status":{"replicas":2}}`))
				must.OK(t, c.Status().Patch(ctx, obj, both))
				must.OK(t, c.Status().Update(ctx, obj))
				afterStatus := obj.GetGeneration()
				must.OK(t, c.Patch(ctx, obj, both))
				if afterStatus != 1 || obj.GetGeneration() != 2 {
					t.Errorf("the generations are %d and %d, want 1 and 2", afterStatus, obj.GetGeneration())
				}

				must.OK(t, c.DeleteAllOf(ctx, obj, client.InNamespace(metav1.NamespaceDefault)))
				must.OK(t, c.Delete(ctx, obj))
				must.OK(t, c.Get(ctx, client.ObjectKeyFromObject(obj), obj))
				patch := client.MergeFromWithOptions(obj.DeepCopyObject().(client.Object), client.MergeFromWithOptimisticLock{})
				controllerutil.RemoveFinalizer(obj, "example.com/keep")
				must.OK(t, c.Patch(ctx, obj, patch))
				if err := c.Get(ctx, client.ObjectKeyFromObject(obj), obj); !apierrors.IsNotFound(err) {
					t.Errorf("without its finalizer, the object gives %v", err)
				}

				applied := corev1apply.ConfigMap("a", metav1.NamespaceDefault).WithData(map[string]string{"k": "v"})
				must.OK(t, c.Apply(ctx, applied, client.FieldOwner("test")))
				var stored corev1.ConfigMap
				must.OK(t, c.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: "a"}, &stored))
				if stored.Data["k"] != "v" {
					t.Errorf("server-side apply has stored %v", &stored)
				}
			})
		})
	}
}
