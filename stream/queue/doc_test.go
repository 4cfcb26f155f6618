package queue_test

import (
	"context"
	"errors"
	"log"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/queue"
	"github.com/kubestream/kubestream/stream/store"
)

// The functions in this file are the snippet of docs/controllers.md.
var _ = countPods

func countPods(ctx context.Context, cfg *rest.Config) error {
	var sets store.Store[*appsv1.ReplicaSet]
	var pods store.Store[*corev1.Pod]
	podsOfSet := store.NewKeyedIndex(&pods, owner)

	q := queue.New("sets", func(_ context.Context, key stream.Key) error {
		set, err := sets.Snapshot().Find(key)
		if errors.Is(err, store.ErrNotFound) {
			return nil // it has been deleted
		} else if err != nil {
			return err // the view cannot tell, so the key runs again
		}
		count := 0
		for range podsOfSet.Lookup(pods.Snapshot(), key) {
			count++
		}
		log.Println(key, "has", count, "pods and wants", *set.Spec.Replicas)
		return nil
	})

	setBackend := kube.HTTP[*appsv1.ReplicaSet](cfg, kube.ResourceOf(&appsv1.ReplicaSet{}), kube.Query{})
	podBackend := kube.HTTP[*corev1.Pod](cfg, kube.ResourceOf(&corev1.Pod{}), kube.Query{})
	return q.Run(ctx,
		queue.Keys(sets.Track(kubestream.Pipeline(setBackend))),
		queue.KeysOf(pods.Track(kubestream.Pipeline(podBackend)), owner),
	)
}

// owner returns the key of the pod's ReplicaSet, if it has one.
func owner(key stream.Key, p *corev1.Pod) []stream.Key {
	if ref := metav1.GetControllerOf(p); ref != nil && ref.Kind == "ReplicaSet" {
		return []stream.Key{key.WithName(ref.Name)}
	}
	return nil
}
