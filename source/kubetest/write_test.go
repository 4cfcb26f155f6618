package kubetest_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func (r *rig) createA() error {
	_, err := r.client.Pods("default").Create(r.t.Context(), pod("a"), metav1.CreateOptions{})
	return err
}

func (r *rig) patch(name string, patchType types.PatchType, patch string) (*corev1.Pod, error) {
	return r.client.Pods("default").Patch(r.t.Context(), name, patchType, []byte(patch), metav1.PatchOptions{})
}

func TestTheTypedClientWrites(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		ctx, pods, w := t.Context(), r.client.Pods("default"), r.watch(from("1"))
		p := pod("a")
		p.Spec = corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Name: "app", Image: "app:1"}, {Name: "side", Image: "side:1"}}}
		created := must.Get(pods.Create(ctx, p, metav1.CreateOptions{}))
		equal(t, apierrors.IsAlreadyExists(r.createA()), true)
		equal(t, must.Get(pods.Update(ctx, created, metav1.UpdateOptions{})).ResourceVersion, created.ResourceVersion)

		created.Status.Phase = corev1.PodRunning
		must.Get(pods.UpdateStatus(ctx, created, metav1.UpdateOptions{}))
		_, err := pods.Update(ctx, created, metav1.UpdateOptions{})
		equal(t, apierrors.IsConflict(err), true)

		p = must.Get(r.patch("a", types.StrategicMergePatchType, `{"spec":{"containers":[{"name":"side","image":"side:2"}]}}`))
		equal(t, p.Spec.Containers[0].Image+" "+p.Spec.Containers[1].Image, "app:1 side:2")
		equal(t, p.Generation, 2)
		equal(t, must.Get(r.patch("a", types.MergePatchType, `{"metadata":{"labels":{"zone":"east"}}}`)).Labels["zone"], "east")

		must.OK(t, pods.Delete(ctx, "a", metav1.DeleteOptions{}))
		equal(t, time.Until(must.Get(pods.Get(ctx, "a", metav1.GetOptions{})).DeletionTimestamp.Time), 30*time.Second)
		equal(t, apierrors.IsConflict(pods.Delete(ctx, "a", *metav1.NewPreconditionDeleteOptions("other"))), true)
		must.OK(t, pods.DeleteCollection(ctx, *metav1.NewDeleteOptions(0), everything))
		equal(t, drain(w), "+a@2 ~a@3 ~a@4 ~a@5 ~a@6 ~a@7 -a@8")
	})
}

func TestTheDynamicAndMetadataClientsWrite(t *testing.T) {
	simulate(t, kubetest.Options{Resources: []kubetest.Resource{widgets}}, func(t *testing.T, r *rig) {
		ctx, gvr := t.Context(), schema.GroupVersionResource{Group: widgets.Group, Version: "v1", Resource: "widgets"}
		client := dynamic.NewForConfigOrDie(r.Config()).Resource(gvr).Namespace("default")
		w := must.Get(client.Create(ctx, widget(""), metav1.CreateOptions{}))
		w.Object["spec"], w.Object["status"] = object{"size": int64(2)}, object{"size": int64(2)}
		w = must.Get(client.UpdateStatus(ctx, w, metav1.UpdateOptions{}))
		equal(t, text(w.Object, "spec", "size")+text(w.Object, "status", "size"), "12")
		must.OK(t, unstructured.SetNestedField(w.Object, int64(3), "spec", "size"))
		equal(t, must.Get(client.Update(ctx, w, metav1.UpdateOptions{})).GetGeneration(), 2)

		partial := metadata.NewForConfigOrDie(r.Config()).Resource(gvr).Namespace("default")
		equal(t, must.Get(partial.Patch(ctx, "a", types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`), metav1.PatchOptions{})).Labels["a"], "b")
		must.OK(t, partial.Delete(ctx, "a", metav1.DeleteOptions{}))
		equal(t, apierrors.IsNotFound(client.Delete(ctx, "a", metav1.DeleteOptions{})), true)
	})
}

func TestSecretsAndNamespacesAreWrittenAsOnACluster(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		ctx, name := t.Context(), metav1.ObjectMeta{Name: "a"}
		secret := must.Get(r.client.Secrets("default").Create(ctx, &corev1.Secret{ObjectMeta: name, StringData: map[string]string{"k": "v"}}, metav1.CreateOptions{}))
		equal(t, string(secret.Data["k"])+secret.StringData["k"], "v")
		ns := must.Get(r.client.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: name}, metav1.CreateOptions{}))
		ns.Status.Phase = corev1.NamespaceTerminating
		equal(t, must.Get(r.client.Namespaces().UpdateStatus(ctx, ns, metav1.UpdateOptions{})).Status.Phase, corev1.NamespaceTerminating)
	})
}

func TestARefusedWriteIsNotCarriedOut(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		for code, is := range map[int]func(error) bool{
			409: apierrors.IsConflict, 429: apierrors.IsTooManyRequests, 500: apierrors.IsInternalError,
		} {
			r.Inject(kubetest.Fault{Code: code, Verb: kubetest.Write, Times: 1})
			equal(t, r.list(everything), "")
			equal(t, is(r.createA()), true)
		}
		equal(t, r.list(everything), "")
		must.OK(t, r.createA())
	})
}

func TestAWriteWhoseResponseIsLostIsCarriedOutOnce(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		r.Inject(kubetest.Fault{Effect: kubetest.LoseResponse, Times: 1})
		w := r.watch(from("1"))
		equal(t, r.list(everything), "")
		equal(t, short(r.createA()), "broken")
		equal(t, drain(w), "+a@2")
		equal(t, apierrors.IsAlreadyExists(r.createA()), true)
	})
}

func TestLagHoldsAClientsOwnWriteBackFromItsWatch(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		w := r.watch(from("1"))
		lift := r.Inject(kubetest.Fault{Effect: kubetest.Lag})
		must.OK(t, r.createA())
		must.Get(r.client.Pods("default").Get(t.Context(), "a", metav1.GetOptions{}))
		equal(t, drain(w), "")
		lift()
		equal(t, drain(w), "+a@2")
	})
}

func TestABadWriteIsToldWhyAndChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, kubetest.Options{})
		version := r.put("a")
		const pods, asJSON = "/api/v1/namespaces/default/pods", "application/json"
		for _, c := range []struct {
			method, path, contentType, body string
			code                            int32
			says                            string
		}{
			{http.MethodPatch, pods + "/a", string(types.ApplyPatchType), `{}`, 422, "fieldManager"},
			{http.MethodGet, pods + "/a/log", asJSON, ``, 501, "does not imitate the subresource pods/log"},
			{http.MethodPut, "/api/v1/namespaces/a/finalize", asJSON, `{}`, 501, "namespaces/finalize"},
			{http.MethodGet, pods + "/a/eviction", asJSON, ``, 405, "method"},
			{http.MethodPost, pods + "/a/eviction", asJSON, `{}`, 400, "name in URL"},
			{http.MethodPatch, pods + "/a", asJSON, `{}`, 415, "no type of patch"},
			{http.MethodPatch, pods + "/a", string(types.MergePatchType), `{`, 400, "patch is not valid"},
			{http.MethodPatch, pods + "/a", string(types.JSONPatchType), `{}`, 400, "patch is not valid"},
			{http.MethodPatch, pods + "/a", string(types.StrategicMergePatchType), `{"spec":{"containers":3}}`, 422, "containers"},
			{http.MethodPatch, pods + "/a", string(types.MergePatchType), `{"metadata":{"name":"b"}}`, 400, "name on the URL"},
			{http.MethodPost, pods, asJSON, `[`, 400, "cannot be handled as a Pod"},
			{http.MethodPost, pods, asJSON, `null`, 422, "name or generateName is required"},
			{http.MethodPost, pods, asJSON, `{"kind":"Secret"}`, 400, `kind "Secret"`},
			{http.MethodPost, pods, asProtobuf, `{}`, 400, "protobuf format"},
			{http.MethodPost, pods, "text/plain", `{}`, 415, "send JSON"},
			{http.MethodPost, pods, asJSON, strings.Repeat(" ", 3<<20+1), 413, "limit is"},
			{http.MethodPost, "/api/v1/pods", asJSON, `{}`, 405, "does not allow"},
			{http.MethodPut, pods, asJSON, `{}`, 405, "does not allow"},
			{http.MethodPut, pods + "/a/resize", asJSON, `{}`, 501, "does not imitate"},
			{http.MethodDelete, pods + "/a/status", asJSON, `{}`, 405, "does not allow"},
			{http.MethodDelete, pods + "/a", asJSON, `{"dryRun":["Some"]}`, 422, "dryRun"},
		} {
			body, _ := r.client.RESTClient().Verb(c.method).AbsPath(c.path).SetHeader("Content-Type", c.contentType).Body([]byte(c.body)).DoRaw(t.Context())
			var status metav1.Status
			if err := json.Unmarshal(body, &status); err != nil || status.Code != c.code || !strings.Contains(status.Message, c.says) {
				t.Errorf("%s %s %.40s: got %s, want %d and %q", c.method, c.path, c.body, body, c.code, c.says)
			}
		}
		equal(t, r.Version(), version)
	})
}
