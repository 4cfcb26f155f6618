package derive_test

import (
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

func TestTheEnricherServesLateTelemetryUntilAnotherPodHasTheAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := demoCluster(kubetest.Options{InMemory: true})
		t.Cleanup(server.Close)
		r := eventtest.Start(t, workloads(server.Config()))
		r.UntilOK()
		wrote := func(_ string, err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Second)
		}
		named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "shop", Name: name} }

		wrote(server.Delete(&appsv1.ReplicaSet{ObjectMeta: named("cart-5d9")}))
		wrote(server.Delete(&corev1.Pod{ObjectMeta: named("cart-5d9-x")}))
		successor := &corev1.Pod{ObjectMeta: named("batch"), Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: "192.0.2.7"}}}}
		wrote(server.Put(successor))
		ev := r.Expect("modified 192.0.2.7")[0]
		if ev.Old.Deployment != "cart" || ev.Object.Pod.Name != "batch" || ev.Object.Deployment != "" {
			t.Errorf("the workload went from %+v to %+v", ev.Old, ev.Object)
		}

		deleted := time.Now()
		wrote(server.Delete(successor))
		r.Expect("deleted 192.0.2.7 (removed)")
		if kept := time.Since(deleted); kept < time.Minute {
			t.Errorf("the address was kept for only %v", kept)
		}
	})
}
