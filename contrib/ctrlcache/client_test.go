package ctrlcache_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubestream/kubestream/contrib/ctrlcache"
	"github.com/kubestream/kubestream/test/rig/must"
)

// ownPatch sends the object as a patch of any type.
type ownPatch types.PatchType

func (p ownPatch) Type() types.PatchType                     { return types.PatchType(p) }
func (p ownPatch) Data(object client.Object) ([]byte, error) { return client.Merge.Data(object) }

func TestNoWriteErasesWhatTheCacheDoesNotKeep(t *testing.T) {
	cp := plane.Get(t)
	ctx, cfg, namespace := t.Context(), cp.Config(), cp.Namespace(t)
	cached := started(t, ctrlcache.With(ctrlcache.Options{Only: map[client.Object][]string{&appsv1.Deployment{}: {
		"metadata.labels.app", "metadata.annotations", "spec.replicas", "spec.strategy.type", "status.replicas",
		"spec.template.spec.containers.name", "spec.template.spec.containers.image", "spec.template.spec.containers.ports.name",
	}}}), cfg, cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}})
	c := must.Get(ctrlcache.NewClient(cfg, client.Options{Cache: &client.CacheOptions{Reader: cached}}))
	direct := must.Get(client.New(cfg, client.Options{}))

	type deployment = appsv1.Deployment
	type write = func(*deployment) error
	merged := func(edit func(*deployment)) write {
		return func(d *deployment) error {
			patch := client.MergeFromWithOptions(d.DeepCopy(), client.MergeFromWithOptimisticLock{})
			edit(d)
			return c.Patch(ctx, d, patch)
		}
	}
	strategic := func(edit func(*deployment)) write {
		return func(d *deployment) error {
			patch := client.StrategicMergeFrom(d.DeepCopy())
			edit(d)
			return c.Patch(ctx, d, patch)
		}
	}
	newImage := func(d *deployment) { d.Spec.Template.Spec.Containers[0].Image = "web:2" }
	addFinalizer := func(d *deployment) { d.Finalizers = append(d.Finalizers, "example.com/ours") }
	owner := client.FieldOwner("test")

	count := 0
	for name, test := range map[string]struct {
		refusal string
		write   write
	}{
		"update":        {"patch it instead", func(d *deployment) error { return c.Update(ctx, d) }},
		"status update": {"patch it instead", func(d *deployment) error { return c.Status().Update(ctx, d) }},
		"update of a converted copy": {"patch it instead", func(d *deployment) error {
			return c.Update(ctx, &unstructured.Unstructured{Object: must.Get(runtime.DefaultUnstructuredConverter.ToUnstructured(d))})
		}},
		"update of a whole object": {"", func(d *deployment) error {
			return errors.Join(direct.Get(ctx, client.ObjectKeyFromObject(d), d), c.Update(ctx, d))
		}},
		"scale": {"", func(d *deployment) error {
			return c.SubResource("scale").Update(ctx, d, client.WithSubResourceBody(&autoscalingv1.Scale{Spec: autoscalingv1.ScaleSpec{Replicas: 2}}))
		}},

		"merge scalars":         {"", merged(func(d *deployment) { d.Spec.Replicas, d.Spec.Paused, d.Labels["new"] = new(int32(3)), true, "x" })},
		"merge a removal":       {"", merged(func(d *deployment) { d.Annotations = nil })},
		"merge a partial map":   {"all of metadata.labels", merged(func(d *deployment) { d.Labels = nil })},
		"merge a partial list":  {"all of spec.template.spec.containers", merged(newImage)},
		"merge an unkept list":  {"all of spec.template.spec.volumes", merged(func(d *deployment) { d.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "x"}} })},
		"merge a finalizer":     {"", merged(addFinalizer)},
		"merge the object":      {"use client.MergeFrom", func(d *deployment) error { return c.Patch(ctx, d, client.Merge) }},
		"strategic image":       {"", strategic(newImage)},
		"strategic finalizer":   {"", strategic(addFinalizer)},
		"strategic atomic list": {"containers.args", strategic(func(d *deployment) { d.Spec.Template.Spec.Containers[0].Args = []string{"x"} })},
		"strategic without key": {"containers.ports", strategic(func(d *deployment) { d.Spec.Template.Spec.Containers[0].Ports[0].Name = "x" })},
		"strategic retain keys": {"spec.strategy", strategic(func(d *deployment) { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType })},
		"status scalar": {"", func(d *deployment) error {
			patch := client.MergeFrom(d.DeepCopy())
			d.Status.Replicas = 1
			return c.Status().Patch(ctx, d, patch)
		}},
		"status list": {"all of status.conditions", func(d *deployment) error {
			patch := client.MergeFrom(d.DeepCopy())
			d.Status.Conditions = append(d.Status.Conditions, appsv1.DeploymentCondition{Type: "Ours"})
			return c.Status().Patch(ctx, d, patch)
		}},
		"raw patch": {"", func(d *deployment) error {
			return c.Patch(ctx, d, client.RawPatch(types.JSONPatchType, []byte(`[{"op":"add","path":"/spec/paused","value":true}]`)))
		}},
		"computed JSON patch": {"cannot be checked", func(d *deployment) error { return c.Patch(ctx, d, ownPatch(types.JSONPatchType)) }},

		"apply patch":  {"apply a new object", func(d *deployment) error { return c.Patch(ctx, d, ownPatch(types.ApplyPatchType), owner) }},
		"apply status": {"apply a new object", func(d *deployment) error { return c.Status().Patch(ctx, d, ownPatch(types.ApplyPatchType), owner) }},
		"apply a converted copy": {"apply a new object", func(d *deployment) error {
			copied := &unstructured.Unstructured{Object: must.Get(runtime.DefaultUnstructuredConverter.ToUnstructured(d))}
			return c.Apply(ctx, client.ApplyConfigurationFromUnstructured(copied), owner)
		}},
		"apply a new object": {"", func(d *deployment) error {
			return c.Apply(ctx, client.ApplyConfigurationFromUnstructured(&unstructured.Unstructured{Object: map[string]any{
				"apiVersion": "apps/v1", "kind": "Deployment", "spec": map[string]any{"paused": true},
				"metadata": map[string]any{"namespace": namespace, "name": d.Name},
			}}), owner)
		}},
	} {
		count++
		pod := newPod(namespace, fmt.Sprint("web-", count), "web")
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "http", ContainerPort: 80}}
		whole := &deployment{ObjectMeta: pod.ObjectMeta, Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec},
		}}
		whole.Annotations, whole.Finalizers = map[string]string{"note": "x"}, []string{"example.com/theirs"}
		must.OK(t, c.Create(ctx, whole))
		key, partial := client.ObjectKeyFromObject(whole), &deployment{}
		eventually(t, func() error { return c.Get(ctx, key, partial) })

		err := test.write(partial)
		if refused := errors.Is(err, ctrlcache.ErrPartialObject); (test.refusal == "" && err != nil) ||
			(test.refusal != "" && (!refused || !strings.Contains(err.Error(), test.refusal))) {
			t.Errorf("%s: got %v, want %q", name, err, test.refusal)
		}
		var after deployment
		must.OK(t, direct.Get(ctx, key, &after))
		if after.Labels["tier"] != "front" || !slices.Contains(after.Finalizers, "example.com/theirs") || len(after.Spec.Template.Spec.Containers[0].Args) != 1 {
			t.Errorf("%s erased a field: %v", name, &after)
		}
	}
}
