package kube_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/sharding"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
)

func TestShardsAreDisjointAndCompleteOnAServerThatIgnoresThem(t *testing.T) {
	const total = 200
	cfg := serverWith(t, total).Config()
	everything, err := list(t.Context(), kube.HTTP[*corev1.Pod](cfg, pods, kube.Query{}))
	check(t, err)
	clientset := fake.NewClientset()
	for _, item := range everything {
		check(t, clientset.Tracker().Add(item.Object))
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
				check(t, err)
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

func TestAShardIsWhatTheServerIsAskedFor(t *testing.T) {
	server := serverWith(t, 0)
	backend := kube.HTTP[*corev1.Pod](server.Config(), pods, kube.Query{Shard: kube.Shard{Index: 3, Count: 4}})
	defer backend.(source.Disconnecter).Disconnect()
	watcher, err := backend.Watch(t.Context(), source.WatchRequest{Cursor: server.Version()})
	check(t, err)
	defer watcher.Close()

	lastQuarter := sharding.NewSelector(sharding.ShardRangeRequirement{Key: "object.metadata.uid", Start: "0xc000000000000000", End: "0x10000000000000000"})
	if got := server.Requests()[0].Query.Get("shardSelector"); got != lastQuarter.String() {
		t.Errorf("asked for %s", got)
	}
	for range 50 {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "p", UID: uuid.NewUUID()}}
		created, err := server.Put(pod)
		check(t, err)
		deleted, err := server.Delete(pod)
		check(t, err)
		ours, err := lastQuarter.Matches(pod)
		check(t, err)
		for _, cursor := range []string{created, deleted} {
			item, err := watcher.Next()
			if err != nil || item.Cursor != cursor || (item.Op != source.Progress) != ours {
				t.Fatalf("%s, ours %v: got %v, %v", pod.UID, ours, item, err)
			}
		}
	}
}
