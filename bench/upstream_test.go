package bench_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/sharding"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

// The library builds on releases of apimachinery that lack shards and ordered versions, so it
// has its own code for both. These tests are here because this module has the newest release.

func TestShardsAgreeWithKubernetes(t *testing.T) {
	server, err := kubetest.NewServer(kubetest.Options{})
	must.OK(t, err)
	defer server.Close()
	pods := map[string]*corev1.Pod{}
	for range 200 {
		uid := uuid.NewUUID()
		pods[string(uid)] = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: string(uid), UID: uid}}
		_, err := server.Put(pods[string(uid)])
		must.OK(t, err)
	}
	clientset, err := kubernetes.NewForConfig(server.Config())
	must.OK(t, err)

	for shard, bounds := range map[kube.Shard][2]string{
		{Index: 0, Count: 2}: {"0x0000000000000000", "0x8000000000000000"},
		{Index: 1, Count: 3}: {"0x5555555555555555", "0xaaaaaaaaaaaaaaaa"},
		{Index: 3, Count: 4}: {"0xc000000000000000", "0x10000000000000000"},
	} {
		theirs := sharding.NewSelector(sharding.ShardRangeRequirement{Key: "object.metadata.uid", Start: bounds[0], End: bounds[1]})
		for _, backend := range []source.Backend[*corev1.Pod]{
			kube.HTTP[*corev1.Pod](server.Config(), kube.Resource{Version: "v1", Name: "pods"}, kube.Query{Shard: shard}),
			kube.Typed[*corev1.Pod](clientset.CoreV1().Pods(""), kube.Query{Shard: shard}),
		} {
			held := map[string]bool{}
			_, err := backend.List(t.Context(), source.ListRequest{}, func(item source.Item[*corev1.Pod]) error {
				held[item.UID] = item.Op == source.Put
				return nil
			})
			must.OK(t, err)
			requests := server.Requests()
			if got := requests[len(requests)-1].Query.Get("shardSelector"); got != theirs.String() {
				t.Errorf("shard %s asked for %s, want %s", shard, got, theirs)
			}
			for uid, pod := range pods {
				want, err := theirs.Matches(pod)
				must.OK(t, err)
				if held[uid] != want {
					t.Errorf("shard %s holds %s: got %v, want %v", shard, uid, held[uid], want)
				}
			}
		}
	}
}

func TestCursorsAreOrderedAsKubernetesOrdersThem(t *testing.T) {
	versions := []string{"", "0", "01", "1", "9", "10", "11", "-1", "1a", " 1", "١", "99999999999999999999999", "100000000000000000000000"}
	for _, a := range versions {
		for _, b := range versions {
			got, err := kube.CompareCursors(a, b)
			want, wantErr := resourceversion.CompareResourceVersion(a, b)
			if got != want || (err == nil) != (wantErr == nil) {
				t.Errorf("%q and %q: got %d, %v; want %d, %v", a, b, got, err, want, wantErr)
			}
		}
	}
}
