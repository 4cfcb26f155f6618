package derive_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/derive"
	"github.com/kubestream/kubestream/stream/pod"
)

// These are the snippets of docs/joins.md.
var _ = []any{printZones, secretProblems}

func printZones(ctx context.Context, cfg *rest.Config) error {
	pods := derive.From(kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{Namespace: "prod"})))
	nodes := derive.From(kubestream.Pipeline(kube.HTTP[*corev1.Node](cfg, kube.ResourceOf(&corev1.Node{}), kube.Query{Only: "metadata.labels"})))

	zones := derive.Map(pods, func(c *derive.Context, _ stream.Key, p pod.Summary) (string, bool) {
		node, err := nodes.Get(c, stream.Key{Name: p.Node})
		if err != nil {
			return "", false // no result until the pod has a node
		}
		return node.Labels[corev1.LabelTopologyZone], true
	})
	for ev, err := range zones.Start(ctx).All() {
		if err != nil {
			return err
		}
		if ev.Type.IsChange() {
			fmt.Println(ev, ev.Object) // such as "added prod/web-0 east"
		}
	}
	return nil
}

// secretProblems has a result for each Ingress that names a Secret which cannot be read.
func secretProblems(cfg *rest.Config, ingresses *derive.Input[*networkingv1.Ingress]) stream.Pipeline[string] {
	secrets := derive.OnDemand(func(key stream.Key) stream.Pipeline[*corev1.Secret] {
		one := kube.Query{Namespace: key.Namespace, Name: key.Name}
		return kubestream.Pipeline(kube.HTTP[*corev1.Secret](cfg, kube.ResourceOf(&corev1.Secret{}), one))
	})
	return derive.Map(ingresses, func(c *derive.Context, key stream.Key, in *networkingv1.Ingress) (string, bool) {
		for _, entry := range in.Spec.TLS {
			if _, err := secrets.Get(c, key.WithName(entry.SecretName)); err != nil {
				return entry.SecretName + ": " + err.Error(), true
			}
		}
		return "", false
	})
}
