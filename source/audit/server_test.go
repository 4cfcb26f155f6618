package audit_test

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/source/audit"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

// Without its cache the server sees a compaction at once.
var plane = controlplane.Shared{Options: controlplane.Options{APIServerFlags: []string{"--watch-cache-sizes=configmaps#0"}}}

func TestMain(m *testing.M) { os.Exit(plane.Run(m)) }

func informerView(informer cache.SharedInformer) audit.View[*corev1.ConfigMap] {
	view := audit.View[*corev1.ConfigMap]{Cursor: informer.LastSyncResourceVersion(), Objects: map[stream.Key]audit.Object[*corev1.ConfigMap]{}}
	for _, item := range informer.GetStore().List() {
		object := item.(*corev1.ConfigMap)
		view.Objects[stream.Key{Namespace: object.Namespace, Name: object.Name}] = audit.Object[*corev1.ConfigMap]{UID: string(object.UID), State: object}
	}
	return view
}

func TestAnInformersStoreCanBeAudited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := must.Get(kubetest.NewServer(kubetest.Options{InMemory: true}))
		t.Cleanup(server.Close)
		must.Get(server.Put(configMap("a", "1")))
		must.Get(server.Put(configMap("b", "1")))
		core := corev1client.NewForConfigOrDie(server.Config())
		// Without a resync, client-go v0.34 waits on a global channel, which stops simulated time.
		informer := cache.NewSharedInformer(cache.NewListWatchFromClient(core.RESTClient(), "configmaps", "", fields.Everything()), &corev1.ConfigMap{}, time.Hour)
		go informer.RunWithContext(t.Context())
		audits := func(want string) {
			t.Helper()
			time.Sleep(time.Second)
			var opts audit.Options[*corev1.ConfigMap]
			expect(t, kube.HTTP[*corev1.ConfigMap](server.Config(), configMaps, kube.Query{}), informerView(informer), opts, want)
			expect(t, kube.Typed[*corev1.ConfigMap](core.ConfigMaps(""), kube.Query{}), informerView(informer), opts, want)
		}
		audits(clean)
		must.Get(server.Put(configMap("b", "2")))
		audits(clean)

		lift := server.Inject(kubetest.Fault{Effect: kubetest.Drop})
		must.Get(server.Delete(configMap("a", "")))
		audits("match ghosts[] missing[] different[] behind 1")
		lift()
		must.Get(server.Put(configMap("c", "1")))
		audits("mismatch ghosts[default/a] missing[] different[] behind 1")
	})
}

func TestAViewIsAuditedAgainstTheRealServer(t *testing.T) {
	cp := plane.Get(t)
	ctx, namespace := t.Context(), cp.Namespace(t)
	client := corev1client.NewForConfigOrDie(cp.Config()).ConfigMaps(namespace)
	backend, opts := kube.HTTP[settings](cp.Config(), configMaps, kube.Query{Namespace: namespace}), audit.Options[settings]{}
	view := audit.View[settings]{Objects: map[stream.Key]audit.Object[settings]{}}
	for _, name := range []string{"a", "b"} {
		created := must.Get(client.Create(ctx, configMap(name, "1"), metav1.CreateOptions{}))
		view.Cursor = created.ResourceVersion
		view.Objects[stream.Key{Namespace: namespace, Name: name}] = audit.Object[settings]{UID: string(created.UID), State: settings{created.Data}}
	}
	expect(t, backend, view, opts, clean)

	later := view
	later.Cursor = must.Get(client.Update(ctx, configMap("b", "2"), metav1.UpdateOptions{})).ResourceVersion
	expect(t, backend, view, opts, "match ghosts[] missing[] different[] behind 1")
	expect(t, backend, later, opts, "mismatch ghosts[] missing[] different["+namespace+"/b] behind 1")

	cp.Compact(t)
	expect(t, backend, view, opts, "inconclusive ghosts[] missing[] different[] behind 1")
}
