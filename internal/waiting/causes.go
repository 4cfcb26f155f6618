package waiting

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/internal/discovery"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/readiness"
	"github.com/kubestream/kubestream/stream/store"
)

// causeTimeout is how long a failure may be held back for the lists that explain it.
const causeTimeout = 2 * time.Second

// A suspect is an object that exists and is not ready.
type suspect struct {
	index   int // in the statuses of its report
	uid     string
	place   place
	hasPods bool // it is a workload, or a pod
}

// A place is where one side watch looks. Its namespace is empty for all.
type place struct {
	cluster   *discovery.Client
	namespace string
}

// sides are the watches of what was not asked for: pods, Warning Events and StorageClasses. Each starts
// when an object first needs it. The wait can do without them, so their errors are ignored.
type sides struct {
	ctx     context.Context
	running *sync.WaitGroup
	all     []store.Waitable

	pods     map[place]*pods
	warnings map[place]*warnings
	classes  map[*discovery.Client]*store.Store[storageClass]
}

func newSides(ctx context.Context, running *sync.WaitGroup) *sides {
	return &sides{
		ctx: ctx, running: running,
		pods: map[place]*pods{}, warnings: map[place]*warnings{}, classes: map[*discovery.Client]*store.Store[storageClass]{},
	}
}

func startSide[T any](s *sides, p stream.Pipeline[T]) *store.Store[T] {
	view := new(store.Store[T])
	s.all = append(s.all, view)
	s.running.Go(func() { _ = view.Run(s.ctx, p) })
	return view
}

// await waits briefly until the side watches have listed or been refused.
func (s *sides) await(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, causeTimeout)
	defer cancel()
	for _, view := range s.all {
		_ = store.UntilSynced(ctx, view)
	}
}

// explain gives the suspects of a report their causes, as far as they are known.
// It fails those with a pod that has been in trouble for failAfter, if that is set.
func (s *sides) explain(r *report, failAfter time.Duration) {
	for _, suspect := range r.suspects {
		status := &r.statuses[suspect.index]
		var family family
		if suspect.hasPods {
			family = s.podsAt(suspect.place).of(ownerOf(status, suspect.uid))
		}
		status.Cause = s.causeOf(status, suspect, family)
		if failAfter > 0 && status.State == readiness.InProgress && !family.troubledSince.IsZero() && time.Since(family.troubledSince) >= failAfter {
			status.State = readiness.Failed
			status.Cause = family.troubled.describeFor(suspect.uid)
		}
	}
}

// causeOf prefers a pod's fault to a warning, and a warning to a pod that is merely starting.
func (s *sides) causeOf(status *readiness.Status, suspect suspect, family family) string {
	where := suspect.place
	if status.Namespace == "" {
		where.namespace = metav1.NamespaceDefault // which has the Events of objects without a namespace
	}
	warnings, worst := s.warningsAt(where), family.worst
	if worst.Cause.Serious {
		return worst.describeFor(suspect.uid)
	}
	isNews := func(w warning) bool { return w.Message != "" && !strings.Contains(status.Reason, w.Message) }
	// A workload's warning, such as FailedCreate, is out of date once a later pod has been created.
	if own := warnings.latest(suspect.uid); isNews(own) && own.Time >= family.newest.Created {
		return own.String()
	}
	if ofPod := warnings.latest(worst.UID); isNews(ofPod) {
		return cmp.Or(worst.describeFor(suspect.uid), "pod "+worst.Name) + "; " + ofPod.String()
	}
	return worst.describeFor(suspect.uid)
}
