package main

import (
	"context"
	"slices"
	"testing"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/controllertest"
)

func TestAnEvictedPodRunsOnceAndLeavesWhicheverWriteFails(t *testing.T) {
	controllertest.FailEachWrite(t, func(t *testing.T, fault kubetest.Fault) {
		r := &rig{Rig: &controllertest.Rig{T: t}, node: "default"}
		var err error
		r.folder, err = openFolder(t.TempDir(), zap.NewNop())
		r.Must(err)
		server, pods := controllertest.Simulate(t, func(ctx context.Context, cfg *rest.Config) error {
			return runMirror(ctx, cfg, r.node, r, r.log)
		})
		server.Inject(fault)
		settle := func() (*corev1.Pod, error) {
			time.Sleep(20 * time.Second)
			return pods.Get(t.Context(), "a", metav1.GetOptions{})
		}

		_, err = server.Put(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: corev1.PodSpec{NodeName: r.node}})
		r.Must(err)
		_, err = settle()
		r.Must(err)
		r.edit("a", func(p *corev1.Pod) { p.Status.Phase = corev1.PodRunning })
		if p, err := settle(); err != nil || p.Status.Phase != corev1.PodRunning {
			t.Fatalf("the cluster has %v, %v", p, err)
		}
		r.edit("a", func(p *corev1.Pod) { exit(p); evict(p) })
		if p, err := settle(); !apierrors.IsNotFound(err) || r.inFolder("a") != nil {
			t.Errorf("the cluster has %v, and the folder has %v", p, r.inFolder("a"))
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if want := []string{"create a", "delete a"}; !slices.Equal(r.calls, want) {
			t.Errorf("calls: %q, want %q", r.calls, want)
		}
	})
}
