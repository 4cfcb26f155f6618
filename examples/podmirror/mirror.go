package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/queue"
	"github.com/kubestream/kubestream/stream/store"
)

const (
	// evictedAnnotation records in the cluster that the provider wants a pod deleted.
	evictedAnnotation = "kubestream.example/evicted"

	stepTimeout = time.Minute
)

// A mirror compares two views, the cluster's and the provider's, one name at a time.
// Both are listed at the start, so a change made while the mirror was down shows as a difference.
type mirror struct {
	client      corev1client.PodsGetter
	provider    Provider
	log         *zap.Logger
	bound, held store.Store[*corev1.Pod]
}

func runMirror(ctx context.Context, cfg *rest.Config, node string, provider Provider, log *zap.Logger) error {
	client, err := corev1client.NewForConfig(cfg)
	if err != nil {
		return err
	}
	m := &mirror{client: client, provider: provider, log: log}

	pods := kube.Resource{Version: "v1", Name: "pods"}
	onNode := kube.Query{Fields: "spec.nodeName=" + node, OmitManagedFields: true}
	bound := kubestream.Pipeline(kube.HTTP[*corev1.Pod](cfg, pods, onNode), kubestream.Options[*corev1.Pod]{Logger: log})

	q := queue.New("podmirror", m.step, queue.Options{Workers: 4, Logger: log})
	return q.Run(ctx, queue.Keys(m.bound.Track(bound)), queue.Keys(m.held.Track(provider.Pods())))
}

// step brings one name closer to agreement. Each write changes a view, which runs the
// name again for whatever is left.
func (m *mirror) step(ctx context.Context, key stream.Key) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	want, bound := m.bound.Snapshot().Get(key)
	have, held := m.held.Snapshot().Get(key)

	switch {
	case held && (!bound || have.UID != want.UID):
		return m.remove(ctx, key, have)
	case !bound:
		return nil
	case !held && doomed(want):
		return m.finishDeletion(ctx, want)
	case !held && (want.Status.Phase == corev1.PodSucceeded || want.Status.Phase == corev1.PodFailed):
		return nil // it has run, and must not run again
	case !held:
		return m.call(ctx, "create", m.provider.Create, key, want, func(now *corev1.Pod) bool { return now != nil })
	case !doomed(want) && !upToDate(have, want):
		err := m.call(ctx, "update", m.provider.Update, key, want, func(now *corev1.Pod) bool { return now == nil || upToDate(now, want) })
		if err != nil { // the status may say why
			return errors.Join(err, m.writeStatus(ctx, want, have))
		}
		return nil
	}

	// The status goes first, so that how a pod ended is not lost with it.
	if err := m.writeStatus(ctx, want, have); err != nil {
		return err
	}
	switch {
	case doomed(want):
		return m.remove(ctx, key, have)
	case have.DeletionTimestamp != nil:
		return m.markEvicted(ctx, want)
	default:
		return nil
	}
}

func doomed(p *corev1.Pod) bool {
	return p.DeletionTimestamp != nil || p.Annotations[evictedAnnotation] == string(p.UID)
}

// upToDate reports whether the provider needs no update, as it never does for a pod on its way out.
func upToDate(have, want *corev1.Pod) bool {
	return have.DeletionTimestamp != nil || pod.SameDesiredState(have, want)
}

func (m *mirror) remove(ctx context.Context, key stream.Key, have *corev1.Pod) error {
	return m.call(ctx, "delete", m.provider.Delete, key, have, func(now *corev1.Pod) bool { return now == nil })
}

// call calls the provider, and waits until its view shows the result. The next step
// would otherwise make the same call again.
func (m *mirror) call(ctx context.Context, verb string, do func(context.Context, *corev1.Pod) error, key stream.Key, p *corev1.Pod, done func(now *corev1.Pod) bool) error {
	err := do(ctx, p)
	if err == nil {
		m.log.Info(verb, zap.Stringer("pod", key), zap.String("uid", string(p.UID)))
		_, err = m.held.Until(ctx, func(view *store.Snapshot[*corev1.Pod]) bool {
			now, _ := view.Get(key)
			return done(now)
		})
	}
	if err != nil {
		return fmt.Errorf("%s in the provider: %w", verb, err)
	}
	return nil
}

func (m *mirror) writeStatus(ctx context.Context, want, have *corev1.Pod) error {
	if have.Status.Phase == "" {
		return nil
	}
	next := *want // with its UID and version, so the server refuses it for a successor
	next.Status = have.Status
	next.Status.QOSClass = want.Status.QOSClass // which the server has decided
	if equality.Semantic.DeepEqual(next.Status, want.Status) {
		return nil
	}
	written, err := m.client.Pods(want.Namespace).UpdateStatus(ctx, &next, metav1.UpdateOptions{})
	if apierrors.IsInvalid(err) { // no retry would fix it, and it must not hold up a deletion
		m.log.Error("the provider's status is not valid", zap.Error(err))
		return nil
	}
	return m.awaitWrite(ctx, "write the status", written, err)
}

// markEvicted copies the provider's mark to the cluster. Without that, a crash between
// the two deletions would leave a pod that looks as if it had never been created.
func (m *mirror) markEvicted(ctx context.Context, want *corev1.Pod) error {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:%[1]q}}}`, want.UID, evictedAnnotation)
	written, err := m.client.Pods(want.Namespace).Patch(ctx, want.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return m.awaitWrite(ctx, "mark the pod as evicted", written, err)
}

func (m *mirror) awaitWrite(ctx context.Context, what string, written *corev1.Pod, err error) error {
	if err == nil {
		_, err = m.bound.UntilSeen(ctx, "", written.ResourceVersion, kube.CompareCursors)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// finishDeletion tells the cluster that nothing of a pod runs any more.
func (m *mirror) finishDeletion(ctx context.Context, want *corev1.Pod) error {
	if grace := want.DeletionGracePeriodSeconds; grace != nil && *grace == 0 {
		return nil // only finalizers keep it now
	}
	now := metav1.DeleteOptions{GracePeriodSeconds: new(int64), Preconditions: &metav1.Preconditions{UID: &want.UID}}
	err := m.client.Pods(want.Namespace).Delete(ctx, want.Name, now)
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete from the cluster: %w", err)
	}
	return nil
}
