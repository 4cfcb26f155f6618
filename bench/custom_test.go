//go:build unix

package bench_test

import (
	"context"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/bench/internal/workload"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
)

// The contestants in this file follow a custom resource, which comes as JSON.

func oursCustom[T any](name string, ready func(T) bool, ip func(T) netip.Addr) contestant {
	return contestant{name, func(ctx context.Context, cfg *rest.Config, views []*view) error {
		res := kube.Resource{Group: workload.Custom.Group, Version: workload.Custom.Version, Name: workload.Custom.Resource}
		return read(stream.Filter(kubestream.Pipeline(kube.HTTP[T](cfg, res, kube.Query{})), ready).Start(ctx), views[0], ip)
	}}
}

// replicaFields are the few fields that the job needs.
type replicaFields struct {
	Status struct {
		IP         netip.Addr `json:"podIP"`
		Conditions []struct {
			Type   string `json:"type"`
			Status string `json:"status"`
		} `json:"conditions"`
	} `json:"status"`
}

func (r replicaFields) ready() bool {
	for _, condition := range r.Status.Conditions {
		if condition.Type == "Ready" {
			return condition.Status == "True"
		}
	}
	return false
}

func (r replicaFields) ip() netip.Addr { return r.Status.IP }

// A replica is the custom resource's whole Go type.
type replica struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              corev1.PodSpec   `json:"spec"`
	Status            corev1.PodStatus `json:"status"`
}

func (r *replica) DeepCopyObject() runtime.Object {
	return &replica{r.TypeMeta, *r.DeepCopy(), *r.Spec.DeepCopy(), *r.Status.DeepCopy()}
}

func (r *replica) ready() bool {
	for i := range r.Status.Conditions {
		if condition := &r.Status.Conditions[i]; condition.Type == corev1.PodReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}

func (r *replica) ip() netip.Addr { return netip.MustParseAddr(r.Status.PodIP) }

// typedInformer is set up as a generated clientset and its informer would be.
var typedInformer = contestant{"informer", func(ctx context.Context, cfg *rest.Config, views []*view) error {
	version, scheme := workload.Custom.GroupVersion(), runtime.NewScheme()
	scheme.AddKnownTypeWithName(version.WithKind("Replica"), &replica{})
	metav1.AddToGroupVersion(scheme, version)
	cfg.GroupVersion, cfg.APIPath, cfg.NegotiatedSerializer = &version, "/apis", serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(cfg)
	if err != nil {
		return err
	}
	replicas := cache.NewListWatchFromClient(client, workload.Custom.Resource, metav1.NamespaceAll, fields.Everything())
	return inform(ctx, cache.NewSharedIndexInformer(replicas, &replica{}, 0, cache.Indexers{}), views, (*replica).ready, (*replica).ip)
}}

var dynamicInformer = contestant{"informer", func(ctx context.Context, cfg *rest.Config, views []*view) error {
	client, err := dynamic.NewForConfig(cfg)
	if err != nil {
		return err
	}
	replicas := dynamicinformer.NewFilteredDynamicInformer(client, workload.Custom, metav1.NamespaceAll, 0, cache.Indexers{}, nil)
	return inform(ctx, replicas.Informer(), views, unstructuredReady, unstructuredIP)
}}

func unstructuredReady(u *unstructured.Unstructured) bool {
	conditions, _, _ := unstructured.NestedFieldNoCopy(u.Object, "status", "conditions")
	for _, entry := range conditions.([]any) {
		if condition := entry.(map[string]any); condition["type"] == "Ready" {
			return condition["status"] == "True"
		}
	}
	return false
}

func unstructuredIP(u *unstructured.Unstructured) netip.Addr {
	text, _, _ := unstructured.NestedString(u.Object, "status", "podIP")
	return netip.MustParseAddr(text)
}
