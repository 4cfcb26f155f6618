package fleet_test

import (
	"context"
	"log"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/derive"
	"github.com/kubestream/kubestream/stream/queue"
	"github.com/kubestream/kubestream/stream/store"
)

// These are the recipes that docs/fleets.md shows or links to.

// imagesInUse counts the containers of each image, in the clusters that answer.
func imagesInUse(ctx context.Context, clusters map[string]*rest.Config) (map[string]int, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pods, err := store.Start(ctx, kubestream.InClusters(clusters, func(cfg *rest.Config) stream.Pipeline[*corev1.Pod] {
		return kubestream.Pipeline(kube.HTTP[*corev1.Pod](cfg, kube.ResourceOf(&corev1.Pod{}), kube.Query{Only: "spec.containers.image"}))
	}))
	if err != nil {
		return nil, err
	}
	now, images := pods.Snapshot(), map[string]int{}
	for _, p := range now.All() {
		for _, c := range p.Spec.Containers {
			images[c.Image]++
		}
	}
	for cluster, health := range now.Health().Members() {
		log.Println(cluster, "is", health)
	}
	return images, nil
}

// mirror keeps a copy of default/settings in each namespace with the label mirror=yes.
func mirror(ctx context.Context, cfg *rest.Config, client corev1client.ConfigMapsGetter) error {
	settingsIn := func(namespace string) stream.Pipeline[*corev1.ConfigMap] {
		q := kube.Query{Namespace: namespace, Name: "settings"}
		return kubestream.Pipeline(kube.HTTP[*corev1.ConfigMap](cfg, kube.ResourceOf(&corev1.ConfigMap{}), q))
	}
	const labels = "mirror=yes"
	namespaces := derive.From(kubestream.Pipeline(kube.HTTP[struct{}](cfg, kube.ResourceOf(&corev1.Namespace{}), kube.Query{Labels: labels})))
	original := derive.From(settingsIn("default"))
	copies := derive.From(kubestream.InNamespaces(cfg, kubestream.Namespaces{Labels: labels}, settingsIn))

	outdated := derive.Map(namespaces, func(c *derive.Context, ns stream.Key, _ struct{}) (map[string]string, bool) {
		want, err := original.Get(c, stream.Key{Namespace: "default", Name: "settings"})
		if err != nil {
			return nil, false
		}
		got, err := copies.Get(c, stream.Key{Namespace: ns.Name, Name: "settings"})
		return want.Data, err != nil || !maps.Equal(got.Data, want.Data)
	})
	var todo store.Store[map[string]string]
	return queue.New("mirror", func(ctx context.Context, ns stream.Key) (err error) {
		if data, ok := todo.Snapshot().Get(ns); ok {
			_, err = client.ConfigMaps(ns.Name).Apply(ctx, corev1ac.ConfigMap("settings", ns.Name).WithData(data),
				metav1.ApplyOptions{FieldManager: "mirror", Force: true})
		}
		return err
	}).Run(ctx, queue.Keys(todo.Track(outdated)))
}
