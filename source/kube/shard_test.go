package kube_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestShardsAreDisjointAndCompleteOnAServerThatIgnoresThem(t *testing.T) {
	const total = 200
	cfg := serverWith(t, total).Config()
	everything, err := list(t.Context(), kube.HTTP[*corev1.Pod](cfg, pods, kube.Query{}))
	must.OK(t, err)
	clientset := fake.NewClientset()
	for _, item := range everything {
		must.OK(t, clientset.Tracker().Add(item.Object))
	}

	for name, open := range map[string]func(kube.Query) source.Backend[*corev1.Pod]{
		"HTTP": func(q kube.Query) source.Backend[*corev1.Pod] { return kube.HTTP[*corev1.Pod](cfg, pods, q) },
		"Typed": func(q kube.Query) source.Backend[*corev1.Pod] {
			return kube.Typed[*corev1.Pod](clientset.CoreV1().Pods(""), q)
		},
	} {
		for _, count := range []int{1, 2, 3, 7} {
			holders := map[string]int{}
			for index := range count {
				items, err := list(t.Context(), open(kube.Query{Shard: kube.Shard{Index: index, Count: count}}))
				must.OK(t, err)
				if count > 1 && len(items) == total {
					t.Errorf("%s: shard %d/%d has everything", name, index, count)
				}
				for _, item := range items {
					holders[item.Name]++
				}
			}
			for _, item := range everything {
				if holders[item.Name] != 1 {
					t.Errorf("%s: %s is in %d of %d shards", name, item.Name, holders[item.Name], count)
				}
			}
		}
	}
}

func TestTheServerIsAskedToFilterWithAnyReleaseOfClientGo(t *testing.T) {
	server := serverWith(t, 0)
	_, err := list(t.Context(), kube.HTTP[*corev1.Pod](server.Config(), pods, kube.Query{Shard: kube.Shard{Index: 3, Count: 4}}))
	must.OK(t, err)
	const want = "shardRange(object.metadata.uid, '0xc000000000000000', '0x10000000000000000')"
	if got := server.Requests()[0].Query.Get("shardSelector"); got != want {
		t.Errorf("the server was asked for %s, want %s", got, want)
	}
}
