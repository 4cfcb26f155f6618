package waiting

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream/internal/discovery"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/readiness"
)

// storageClass has its own type, so that the storage API is not linked into every program.
type storageClass struct {
	VolumeBindingMode string `json:"volumeBindingMode"`
}

var storageClasses = kube.Resource{Group: "storage.k8s.io", Version: "v1", Name: "storageclasses", Type: &unstructured.Unstructured{}}

// judgeClaim chooses between the two verdicts of a claim that no pod has asked for. See package claim.
func (s *sides) judgeClaim(cluster *discovery.Client, o object) readiness.Verdict {
	if s.classes[cluster] == nil {
		s.classes[cluster] = startSide(s, pipeline(kube.HTTP[storageClass](cluster.Config(), storageClasses, kube.Query{}), false))
	}
	now := s.classes[cluster].Snapshot()
	class, _ := now.Get(stream.Key{Name: o.UnusedClass})
	if now.Health().OK() && class.VolumeBindingMode == "WaitForFirstConsumer" {
		return o.IfDelayed
	}
	if source.ClassOf(now.Health().Err) == source.Refused {
		o.Verdict.Reason += "; it may only lack a pod, but its StorageClass cannot be read"
	}
	return o.Verdict
}
