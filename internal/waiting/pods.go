package waiting

import (
	"cmp"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/internal/podcause"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/readiness"
	"github.com/kubestream/kubestream/stream/store"
)

// A livePod is what a wait keeps of a pod that is neither being deleted nor has succeeded.
type livePod struct {
	Name, UID string
	Revision  string
	Created   int64

	Cause    podcause.Cause // zero if it is ready
	Troubled bool           // see podcause.IsTroubled

	// Owner is the UID of the pod's controller. Deployment is "namespace/name", if that controller belongs to one.
	Owner, Deployment string
}

func summarize(p *corev1.Pod) livePod {
	if p.DeletionTimestamp != nil || p.Status.Phase == corev1.PodSucceeded {
		return livePod{}
	}
	hash := p.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
	live := livePod{
		Name: p.Name, UID: string(p.UID), Created: p.CreationTimestamp.Unix(),
		Revision: cmp.Or(hash, p.Labels[appsv1.ControllerRevisionHashLabelKey]),
		Cause:    podcause.Of(p), Troubled: podcause.IsTroubled(p),
	}
	if owner := metav1.GetControllerOfNoCopy(p); owner != nil {
		live.Owner = string(owner.UID)
		// A Deployment names its ReplicaSets after itself and the hash, so they need not be read.
		if name, ok := strings.CutSuffix(owner.Name, "-"+hash); ok && owner.Kind == "ReplicaSet" {
			live.Deployment = p.Namespace + "/" + name
		}
	}
	return live
}

// ownerOf returns the key of an object's family.
func ownerOf(status *readiness.Status, uid string) string {
	if status.Kind == "Deployment" {
		return status.Namespace + "/" + status.Name
	}
	return uid
}

// describeFor returns the cause for the object with this UID. If that is the pod itself, its reason has the cause already.
func (p livePod) describeFor(uid string) string {
	if p.Cause.Text == "" || p.UID == uid {
		return ""
	}
	return "pod " + p.Name + ": " + p.Cause.Text
}

// tellsMoreThan prefers the newer revision, since a rollout waits for that, and within a revision a real fault.
func (p livePod) tellsMoreThan(other livePod) bool {
	if p.Cause.Serious != other.Cause.Serious && (p.Revision == other.Revision || p.Created == other.Created) {
		return p.Cause.Serious
	}
	return p.Created > other.Created
}

// A family is the pods of one workload, or one pod on its own.
type family struct {
	newest livePod
	worst  livePod // the one that best explains why the workload is not ready

	// troubled is the pod of the newest revision that has been in trouble the longest.
	// A pod of an older revision does not count, since the rollout may be its cure.
	troubled      livePod
	troubledSince time.Time
}

// pods follows the pods of one place.
type pods struct {
	view *store.Store[livePod]

	indexed       *store.Snapshot[livePod] // the one that the rest was made from
	families      map[string]family        // by owner
	troubledSince map[string]time.Time     // by UID
}

func (s *sides) podsAt(where place) *pods {
	if s.pods[where] == nil {
		only := append(podcause.Fields(), "metadata.creationTimestamp", "metadata.labels", "metadata.ownerReferences")
		q := kube.Query{Namespace: where.namespace, Only: strings.Join(only, ",")}
		all := pipeline(source.Project(kube.HTTP[*corev1.Pod](where.cluster.Config(), kube.ResourceOf(&corev1.Pod{}), q), summarize), false)
		s.pods[where] = &pods{view: startSide(s, stream.Filter(all, func(p livePod) bool { return p.Name != "" }))}
	}
	return s.pods[where]
}

func (p *pods) of(owner string) family {
	now := p.view.Snapshot()
	if !now.Health().OK() {
		p.troubledSince, p.indexed = nil, nil
		return family{}
	}
	if now != p.indexed {
		p.index(now)
	}
	return p.families[owner]
}

func (p *pods) index(now *store.Snapshot[livePod]) {
	before := p.troubledSince
	p.indexed, p.families, p.troubledSince = now, map[string]family{}, map[string]time.Time{}
	for _, pod := range now.All() {
		// A container that crashes runs for a moment now and then. Its trouble is over only when the pod is ready.
		if since, wasTroubled := before[pod.UID]; pod.Troubled || wasTroubled && pod.Cause.Text != "" {
			p.troubledSince[pod.UID] = cmp.Or(since, time.Now())
		}
		p.updateFamilies(pod, func(f *family) {
			if f.newest.Name == "" || pod.Created > f.newest.Created {
				f.newest = pod
			}
			if pod.Cause.Text != "" && (f.worst.Name == "" || pod.tellsMoreThan(f.worst)) {
				f.worst = pod
			}
		})
	}
	for _, pod := range now.All() {
		if !pod.Troubled {
			continue
		}
		p.updateFamilies(pod, func(f *family) {
			since := p.troubledSince[pod.UID]
			if pod.Revision == f.newest.Revision && (f.troubledSince.IsZero() || since.Before(f.troubledSince)) {
				f.troubled, f.troubledSince = pod, since
			}
		})
	}
}

func (p *pods) updateFamilies(pod livePod, update func(*family)) {
	for _, owner := range [...]string{pod.UID, pod.Owner, pod.Deployment} {
		if owner != "" && (owner != pod.UID || pod.Cause.Text != "") { // a ready pod is no suspect
			f := p.families[owner]
			update(&f)
			p.families[owner] = f
		}
	}
}
