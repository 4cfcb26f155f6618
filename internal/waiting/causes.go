package waiting

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/internal/discovery"
	"github.com/kubestream/kubestream/internal/podcause"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/store"
)

// causeTimeout is how long a failure may be held back for the list of pods that explains it.
const causeTimeout = 2 * time.Second

// A workload is an object that has pods and is not ready.
type workload struct {
	index int // in the statuses of its report
	uid   string
	place place
}

// A place is where one watch of pods looks. Its namespace is empty for all.
type place struct {
	cluster   *discovery.Client
	namespace string
}

// causes follows the pods of each place that has had a workload that was not ready.
// No verdict depends on them, so their errors are ignored.
type causes struct {
	ctx     context.Context
	running *sync.WaitGroup
	pods    map[place]*pods
}

type pods struct {
	view store.Store[stuckPod]

	indexed *store.Snapshot[stuckPod] // the one that worst was made from
	worst   map[string]stuckPod       // by owner
}

// A stuckPod is a pod that is not ready. It is the zero value for any other pod.
type stuckPod struct {
	Cause    podcause.Cause
	Revision string
	Created  int64

	// Owner is the UID of the pod's controller. Deployment is "namespace/name", if that controller belongs to one.
	Owner, Deployment string
}

// explain gives the workloads of a report their causes, as far as they are known.
func (c *causes) explain(r *report) {
	for _, w := range r.workloads {
		status := &r.statuses[w.index]
		owner := w.uid
		if status.Kind == "Deployment" {
			owner = status.Namespace + "/" + status.Name
		}
		status.Cause = c.at(w.place).byOwner()[owner].Cause.Text
	}
}

// await waits briefly until the pods have been listed or refused.
func (c *causes) await(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, causeTimeout)
	defer cancel()
	for _, p := range c.pods {
		_ = store.UntilSynced(ctx, &p.view)
	}
}

func (c *causes) at(where place) *pods {
	if c.pods[where] == nil {
		only := append(podcause.Fields(), "metadata.creationTimestamp", "metadata.labels", "metadata.ownerReferences")
		q := kube.Query{Namespace: where.namespace, Only: strings.Join(only, ",")}
		all := pipeline(source.Project(kube.HTTP[*corev1.Pod](where.cluster.Config(), kube.ResourceOf(&corev1.Pod{}), q), diagnose), false)
		p := &pods{}
		c.pods[where] = p
		c.running.Go(func() { _ = p.view.Run(c.ctx, stream.Filter(all, func(p stuckPod) bool { return p.Owner != "" })) })
	}
	return c.pods[where]
}

func diagnose(p *corev1.Pod) stuckPod {
	owner, cause := metav1.GetControllerOfNoCopy(p), podcause.Of(p)
	if owner == nil || cause.Text == "" || p.DeletionTimestamp != nil || p.Status.Phase == corev1.PodSucceeded {
		return stuckPod{}
	}
	cause.Text = "pod " + p.Name + ": " + cause.Text
	hash := p.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
	stuck := stuckPod{
		Cause: cause, Owner: string(owner.UID), Created: p.CreationTimestamp.Unix(),
		Revision: cmp.Or(hash, p.Labels[appsv1.ControllerRevisionHashLabelKey]),
	}
	// A Deployment names its ReplicaSets after itself and the hash, so they need not be read.
	if name, ok := strings.CutSuffix(owner.Name, "-"+hash); ok && owner.Kind == "ReplicaSet" {
		stuck.Deployment = p.Namespace + "/" + name
	}
	return stuck
}

func (p *pods) byOwner() map[string]stuckPod {
	now := p.view.Snapshot()
	if !now.Health().OK() {
		return nil
	}
	if now != p.indexed {
		p.indexed, p.worst = now, map[string]stuckPod{}
		for _, stuck := range now.All() {
			for _, owner := range []string{stuck.Owner, stuck.Deployment} {
				if other, ok := p.worst[owner]; !ok || stuck.tellsMoreThan(other) {
					p.worst[owner] = stuck
				}
			}
		}
	}
	return p.worst
}

// tellsMoreThan prefers the newer revision, since a rollout waits for that, and within a revision a real fault.
func (p stuckPod) tellsMoreThan(other stuckPod) bool {
	if p.Cause.Serious != other.Cause.Serious && (p.Revision == other.Revision || p.Created == other.Created) {
		return p.Cause.Serious
	}
	return p.Created > other.Created
}
