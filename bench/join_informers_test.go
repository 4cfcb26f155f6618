//go:build unix

package bench_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/kubestream/kubestream/bench/internal/joinload"
)

// joinTwin is the join as a careful author writes it on informers: with reverse indexes, handlers
// that ignore the updates that do not matter, and a work queue that merges repeated keys.
type joinTwin struct {
	pods, services, nodes cache.SharedIndexInformer
	queue                 workqueue.TypedInterface[string]
	results               map[string]*joinload.Result
}

func appOfPod(p *corev1.Pod) string { return p.Namespace + "/" + p.Labels["app"] }

func appOfService(s *corev1.Service) string { return s.Namespace + "/" + s.Spec.Selector["app"] }

func zoneOfNode(n *corev1.Node) string { return n.Labels[corev1.LabelTopologyZone] }

func hasReadyCondition(p *corev1.Pod) bool {
	for i := range p.Status.Conditions {
		if condition := &p.Status.Conditions[i]; condition.Type == corev1.PodReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}

func indexOn[T any](value func(T) string) cache.IndexFunc {
	return func(object any) ([]string, error) { return []string{value(object.(T))}, nil }
}

func joinOnInformers(transform cache.TransformFunc) joiner {
	return func(ctx context.Context, cfg *rest.Config, to *joinResults) error {
		client, err := kubernetes.NewForConfig(cfg)
		if err != nil {
			return err
		}
		t := &joinTwin{
			pods: coreinformers.NewPodInformer(client, metav1.NamespaceAll, 0, cache.Indexers{
				"app": indexOn(appOfPod), "node": indexOn(func(p *corev1.Pod) string { return p.Spec.NodeName }),
			}),
			services: coreinformers.NewServiceInformer(client, metav1.NamespaceAll, 0, cache.Indexers{"app": indexOn(appOfService)}),
			nodes:    coreinformers.NewNodeInformer(client, 0, cache.Indexers{}),
			queue:    workqueue.NewTyped[string](),
			results:  map[string]*joinload.Result{},
		}
		err = errors.Join(
			onRelevantChange(t.pods, transform, t.podChanged, func(a, b *corev1.Pod) bool {
				return hasReadyCondition(a) == hasReadyCondition(b) && a.Labels["app"] == b.Labels["app"] && a.Status.PodIP == b.Status.PodIP && a.Spec.NodeName == b.Spec.NodeName
			}),
			onRelevantChange(t.services, transform, t.serviceChanged, func(a, b *corev1.Service) bool {
				return a.Spec.Ports[0].Port == b.Spec.Ports[0].Port && a.Spec.Selector["app"] == b.Spec.Selector["app"]
			}),
			onRelevantChange(t.nodes, transform, t.nodeChanged, func(a, b *corev1.Node) bool { return zoneOfNode(a) == zoneOfNode(b) }),
		)
		if err != nil {
			return err
		}

		var running sync.WaitGroup
		defer running.Wait()
		for _, informer := range []cache.SharedIndexInformer{t.pods, t.services, t.nodes} {
			running.Go(func() { informer.RunWithContext(ctx) })
		}
		context.AfterFunc(ctx, t.queue.ShutDown)
		cache.WaitForCacheSync(ctx.Done(), t.pods.HasSynced, t.services.HasSynced, t.nodes.HasSynced)
		for key, done := t.queue.Get(); !done; key, done = t.queue.Get() {
			t.reconcile(key, to)
			t.queue.Done(key)
		}
		return context.Cause(ctx)
	}
}

func onRelevantChange[T any](informer cache.SharedIndexInformer, transform cache.TransformFunc, changed func(T), same func(a, b T) bool) error {
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { changed(object.(T)) },
		UpdateFunc: func(old, current any) {
			if !same(old.(T), current.(T)) {
				changed(old.(T))
				changed(current.(T))
			}
		},
		DeleteFunc: func(object any) {
			if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = tombstone.Obj
			}
			changed(object.(T))
		},
	})
	return errors.Join(err, informer.SetTransform(transform))
}

func (t *joinTwin) serviceChanged(s *corev1.Service) { t.queue.Add(s.Namespace + "/" + s.Name) }

func (t *joinTwin) podChanged(p *corev1.Pod) {
	keys, _ := t.services.GetIndexer().IndexKeys("app", appOfPod(p))
	for _, key := range keys {
		t.queue.Add(key)
	}
}

func (t *joinTwin) nodeChanged(n *corev1.Node) {
	pods, _ := t.pods.GetIndexer().ByIndex("node", n.Name)
	for _, p := range pods {
		if p := p.(*corev1.Pod); hasReadyCondition(p) {
			t.podChanged(p)
		}
	}
}

func (t *joinTwin) reconcile(key string, to *joinResults) {
	to.calls.Add(1)
	_, name, _ := strings.Cut(key, "/")
	old := t.results[key]
	object, exists, _ := t.services.GetStore().GetByKey(key)
	if !exists {
		delete(t.results, key)
		to.replace(name, old, nil)
		return
	}
	service := object.(*corev1.Service)
	pods, _ := t.pods.GetIndexer().ByIndex("app", appOfService(service))
	slices.SortFunc(pods, func(a, b any) int { return strings.Compare(a.(*corev1.Pod).Name, b.(*corev1.Pod).Name) })
	result := &joinload.Result{Port: service.Spec.Ports[0].Port}
	for _, p := range pods {
		if p := p.(*corev1.Pod); hasReadyCondition(p) {
			backend := joinload.Backend{IP: p.Status.PodIP}
			if node, exists, _ := t.nodes.GetStore().GetByKey(p.Spec.NodeName); exists {
				backend.Zone = zoneOfNode(node.(*corev1.Node))
			}
			result.Backends = append(result.Backends, backend)
		}
	}
	if old == nil || old.Port != result.Port || !slices.Equal(old.Backends, result.Backends) {
		t.results[key] = result
		to.replace(name, old, result)
	}
}

// trimForJoin keeps the fields that the join reads.
func trimForJoin(object any) (any, error) {
	identity := func(m *metav1.ObjectMeta) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: m.Namespace, Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion}
	}
	switch from := object.(type) {
	case *corev1.Pod:
		to := &corev1.Pod{ObjectMeta: identity(&from.ObjectMeta)}
		to.Labels, to.Spec.NodeName = map[string]string{"app": from.Labels["app"]}, from.Spec.NodeName
		to.Status.PodIP = from.Status.PodIP
		if hasReadyCondition(from) {
			to.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		}
		return to, nil
	case *corev1.Service:
		return &corev1.Service{ObjectMeta: identity(&from.ObjectMeta), Spec: corev1.ServiceSpec{Selector: from.Spec.Selector, Ports: from.Spec.Ports}}, nil
	case *corev1.Node:
		to := &corev1.Node{ObjectMeta: identity(&from.ObjectMeta)}
		to.Labels = map[string]string{corev1.LabelTopologyZone: zoneOfNode(from)}
		return to, nil
	default:
		return object, nil
	}
}
