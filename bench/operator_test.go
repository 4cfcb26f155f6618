//go:build unix

package bench_test

import (
	"context"
	"net/netip"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubestream/kubestream/bench/internal/manager"
	"github.com/kubestream/kubestream/bench/internal/workload"
	"github.com/kubestream/kubestream/contrib/ctrlcache"
	"github.com/kubestream/kubestream/stream/pod"
)

var sixFields = map[client.Object][]string{&corev1.Pod{}: {
	"metadata.labels", "metadata.ownerReferences", "spec.nodeName", "status.phase", "status.podIP", "status.conditions",
}}

func keepSixFields(object any) (any, error) {
	from, to := object.(*corev1.Pod), &corev1.Pod{}
	to.Namespace, to.Name, to.UID, to.ResourceVersion = from.Namespace, from.Name, from.UID, from.ResourceVersion
	to.Labels, to.OwnerReferences, to.Spec.NodeName = from.Labels, from.OwnerReferences, from.Spec.NodeName
	to.Status.Phase, to.Status.PodIP, to.Status.Conditions = from.Status.Phase, from.Status.PodIP, from.Status.Conditions
	return to, nil
}

var operatorScenarios = []scenario{
	{name: "whole", measure: (*trial).syncAndChurn, contestants: []contestant{
		operatorOn("stock", ctrl.Options{}),
		operatorOn("kubestream", ctrl.Options{NewCache: ctrlcache.New}),
	}},
	{name: "six-fields", measure: (*trial).syncAndChurn, contestants: []contestant{
		operatorOn("stock", ctrl.Options{Cache: cache.Options{DefaultTransform: keepSixFields}}),
		operatorOn("kubestream", ctrlcache.Configure(ctrl.Options{}, ctrlcache.Options{Only: sixFields})),
	}},
}

// operatorOn runs one reconciler, the same for every contestant, in a manager with the given options.
func operatorOn(name string, opts ctrl.Options) contestant {
	return contestant{name, func(ctx context.Context, cfg *rest.Config, views []*view) error {
		mgr, err := manager.New(cfg, opts)
		if err != nil {
			return err
		}
		controller := ctrl.NewControllerManagedBy(mgr).For(&corev1.Pod{})
		if err := controller.Complete(&readyReconciler{Reader: mgr.GetClient(), view: views[0]}); err != nil {
			return err
		}
		if err := mgr.Start(ctx); err != nil {
			return err
		}
		return context.Cause(ctx)
	}}
}

// A readyReconciler gets each pod from the cache, and keeps the view of the ready ones right.
type readyReconciler struct {
	client.Reader
	view  *view
	ready []bool // by the number that ends a pod's name, so that it takes almost no memory
}

func (r *readyReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var p corev1.Pod
	if err := r.Get(ctx, req.NamespacedName, &p); err != nil {
		return ctrl.Result{}, err
	}
	n, err := strconv.ParseInt(p.Name[len(p.Name)-5:], 16, 32)
	if err != nil {
		return ctrl.Result{}, err
	}
	for len(r.ready) <= int(n) {
		r.ready = append(r.ready, false)
	}
	if ready := pod.IsReady(&p); ready != r.ready[n] {
		r.ready[n] = ready
		r.view.change(p.Name, netip.MustParseAddr(p.Status.PodIP), ready)
	}
	return ctrl.Result{}, nil
}

// syncAndChurn is the CPU of an operator's whole run: the first list, and then the updates.
// Its heap is that after the updates, so that sharing which wears off does not count.
func (t *trial) syncAndChurn() figures {
	f := t.churn()
	pods, updates := float64(t.server.Pods), float64(t.server.Updates)
	for _, unit := range []string{cpuUnit, allocsUnit} {
		f[unit] = (t.sync[unit]*pods + f[unit]*updates) / (pods + updates)
	}
	f[retainedUnit] = t.retained()
	return f
}

// drip is the CPU of the whole process at 100 updates a second, when most of it goes on waking up.
func (t *trial) drip() figures {
	return cost(t.tb, t.server.DripLength(), func() {
		t.do(workload.Drip)
		t.await(t.server.Dripped, t.server.DripLength())
	})
}

func BenchmarkOperator(b *testing.B) { compareIn(b, operatorScenarios) }

func TestEveryOperatorEndsInTheSameView(t *testing.T) {
	server := servers(t)(t, workload.Spec{Pods: 70, Updates: 280, Individual: true})
	for _, s := range operatorScenarios {
		for _, c := range s.contestants {
			if got := s.run(t, server, c); got[allocsUnit] == 0 {
				t.Errorf("%s/%s: nothing was measured: %v", s.name, c.name, got)
			}
		}
	}
}
