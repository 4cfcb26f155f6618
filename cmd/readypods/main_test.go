package main

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func readyPod(name, app, ip string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: name, Labels: map[string]string{"app": app}},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, PodIP: ip,
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		},
	}
}

func TestItFollowsTheReadyPodsThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := must.Get(kubetest.NewServer(kubetest.Options{InMemory: true}))
		defer server.Close()
		must.Get(server.Put(readyPod("web-0", "web", "10.0.0.1")))
		must.Get(server.Put(readyPod("db-0", "db", "10.0.0.2")))
		time.AfterFunc(10*time.Second, server.Down)
		time.AfterFunc(20*time.Second, func() {
			must.Get(server.Delete(readyPod("web-0", "web", "")))
			must.Get(server.Put(readyPod("web-1", "web", "10.0.0.3")))
			if err := server.Up(); err != nil {
				t.Error(err)
			}
		})

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var out strings.Builder
		err := printReadyPods(ctx, server.Config(), kube.Query{Namespace: "prod", Labels: "app=web"}, &out)

		got := regexp.MustCompile(`(stale: .*\n)+`).ReplaceAllString(out.String(), "stale\n")
		const want = "ready prod/web-0 [10.0.0.1]\nin sync\nstale\ngone prod/web-0\nready prod/web-1 [10.0.0.3]\nin sync\n"
		if got != want || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("it ended with %v, after\n%s", err, &out)
		}
	})
}

func TestWithoutRightsItEndsWithTheReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := must.Get(kubetest.NewServer(kubetest.Options{InMemory: true}))
		defer server.Close()
		server.Inject(kubetest.Fault{Code: 403})
		var out strings.Builder
		if err := printReadyPods(t.Context(), server.Config(), kube.Query{}, &out); !apierrors.IsForbidden(err) || out.Len() > 0 {
			t.Errorf("it ended with %v, after %q", err, &out)
		}
	})
}
