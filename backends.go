package kubestream

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/internal/podfields"
	"github.com/kubestream/kubestream/internal/slicefields"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/stream/pod"
)

// summary names the functions below in a checkpoint.
const summary = "a summary"

// Pods returns a backend with a summary of each pod that q selects, ready or not.
func Pods(cfg *rest.Config, q kube.Query) source.Backend[pod.Summary] {
	return source.ProjectAs(kube.HTTP[podfields.Summary](cfg, pods(), q), summary, podfields.Summary.Summarize)
}

// PodRuntimes returns a backend with the states of the containers of each pod that q selects.
func PodRuntimes(cfg *rest.Config, q kube.Query) source.Backend[pod.Runtime] {
	return source.ProjectAs(kube.HTTP[podfields.Runtime](cfg, pods(), q), summary, podfields.Runtime.Summarize)
}

func pods() kube.Resource { return kube.Resource{Version: "v1", Name: "pods", Type: &corev1.Pod{}} }

// EndpointSlices returns a backend with the slices of one Service. Pass its pipeline to
// [address.Endpoints], or to [address.OfSlices] for only the ready addresses.
func EndpointSlices(cfg *rest.Config, namespace, service string) source.Backend[address.Slice] {
	res := kube.Resource{Group: discoveryv1.GroupName, Version: "v1", Name: "endpointslices", Type: &discoveryv1.EndpointSlice{}}
	q := kube.Query{Namespace: namespace, Labels: discoveryv1.LabelServiceName + "=" + service, OmitManagedFields: true}
	if service == "" {
		return source.Invalid[address.Slice](errors.New("the name of the Service is empty"))
	}
	return source.ProjectAs(kube.HTTP[slicefields.Slice](cfg, res, q), summary, slicefields.Slice.Summarize)
}
