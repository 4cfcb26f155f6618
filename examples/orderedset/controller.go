package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/queue"
	"github.com/kubestream/kubestream/stream/store"
)

const stepTimeout = 30 * time.Second

type controller struct {
	core    corev1client.CoreV1Interface
	dynamic dynamic.Interface
	log     *zap.Logger

	sets      store.Store[*orderedSet]
	pods      store.Store[*member]
	podsOfSet *store.Index[*member, stream.Key]
	unseen    sync.Map // from a set's key to its last *write, until the view shows that
}

func runController(ctx context.Context, cfg *rest.Config, namespace string, log *zap.Logger) (err error) {
	c := &controller{log: log}
	c.core, err = corev1client.NewForConfig(cfg)
	if err != nil {
		return err
	}
	c.dynamic, err = dynamic.NewForConfig(cfg)
	if err != nil {
		return err
	}
	c.podsOfSet = store.NewKeyedIndex(&c.pods, setOf)

	// There is no selector, so each of our writes shows up in the views.
	all := kube.Query{Namespace: namespace, OmitManagedFields: true}
	sets := kubestream.Pipeline(kube.HTTP[*orderedSet](cfg, setResource, all), kubestream.Options[*orderedSet]{Logger: log})
	pods := kubestream.Pipeline(kube.HTTP[*member](cfg, podResource, all), kubestream.Options[*member]{Logger: log})

	q := queue.New("orderedset", c.step, queue.Options{Workers: 4, Logger: log})
	return q.Run(ctx,
		queue.Keys(c.sets.Track(sets)),
		queue.KeysOf(c.pods.Track(pods), setOf),
	)
}

// step changes at most one pod, or the status. That change runs the set again.
func (c *controller) step(ctx context.Context, key stream.Key) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := c.catchUp(ctx, key); err != nil {
		return err
	}
	sets, pods := c.sets.Snapshot(), c.pods.Snapshot()
	set, err := sets.Find(key)
	if errors.Is(err, store.ErrNotFound) {
		return nil // the garbage collector removes its pods
	} else if err != nil {
		return err
	}
	if !sets.Health().OK() || !pods.Health().OK() {
		return queue.After(time.Second) // a pod that looks ready may no longer be
	}

	owned, strangers := map[int]*member{}, map[int]bool{}
	status := setStatus{ObservedGeneration: set.Generation}
	for _, p := range c.podsOfSet.Lookup(pods, key) {
		_, index, _ := splitName(p.Name)
		switch {
		case metav1.IsControlledBy(p, set):
			owned[index] = p
			status.Replicas++
			if p.ready() {
				status.ReadyReplicas++
			}
		case set.DeletionTimestamp == nil && metav1.GetControllerOf(p) == nil && !p.terminating() && hasLabels(p, set.Spec.Selector):
			return c.adopt(ctx, set, p)
		default:
			strangers[index] = true
		}
	}
	switch {
	case status != set.Status:
		return c.writeStatus(ctx, set, status)
	case set.DeletionTimestamp != nil:
		return nil
	default:
		return c.advance(ctx, set, owned, strangers)
	}
}

// advance holds the ordering rules.
func (c *controller) advance(ctx context.Context, set *orderedSet, owned map[int]*member, strangers map[int]bool) error {
	indexes := slices.Sorted(maps.Keys(owned))
	for _, index := range indexes {
		if p := owned[index]; !p.terminating() && !hasLabels(p, set.identity(index)) {
			return c.patchPod(ctx, "repair the labels of", set, p, object{"labels": set.identity(index)})
		}
	}

	for index := range set.Spec.Replicas {
		switch p := owned[index]; {
		case strangers[index]:
			return queue.GiveUp(fmt.Errorf("the pod %s belongs to someone else", set.podName(index)))
		case p == nil:
			return c.createPod(ctx, set, index)
		case p.finished() && !p.terminating():
			return c.deletePod(ctx, set, p)
		case !p.ready() || p.held():
			return nil
		}
	}

	// All that are wanted are ready, so any others are surplus.
	surplus := indexes[set.Spec.Replicas:]
	if len(surplus) == 0 || slices.ContainsFunc(surplus, func(index int) bool { return owned[index].terminating() }) {
		return nil
	}
	if highest := owned[slices.Max(surplus)]; !highest.held() {
		return c.deletePod(ctx, set, highest)
	}
	return nil
}
