package main

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestWaitReturnsAtOnceIfItIsTrueAlready(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(readyPod("a"), readyPod("b"), readyPod("c", unready), readyPod("a", inDev))
	for args, want := range map[string]string{
		"pods --ready 1":                "2 of 3 pods ready\n",
		"pods --ready 3 -n prod -n dev": "3 of 4 pods ready\n",
		"pods --ready 0 -l app=gone":    "0 of 0 pods ready\n",
		"pod/c --ready 0":               "0 of 1 pods ready\n",
	} {
		if p := c.start("wait " + args).exits(exitOK); p.out.String() != want || p.err.String() != "" {
			t.Errorf("%s: got %q and %q", args, &p.out, &p.err)
		}
	}
}

func TestWaitJudgesTheLiveSetAndShowsProgress(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(readyPod("a"), readyPod("b", unready))
	p := start(t, "wait pods --ready 2 --kubeconfig "+c.kubeconfig).await("1 of 2 ready, 2 wanted; waiting for pod/b in prod: Running", 1)
	c.remove(readyPod("a"))
	c.put(readyPod("c"))
	c.remove(readyPod("b"))
	p.await("1 of 1 ready", 1)
	c.put(readyPod("d"))
	if p.exits(exitOK); p.out.String() != "2 of 2 pods ready\n" || strings.ContainsAny(p.err.String(), "\r\x1b") {
		t.Errorf("got %q and %q", &p.out, &p.err)
	}
}

func TestReadyDoesNotCountAPodThatWasReadyAtAnOlderGeneration(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	observed := func(generation int64) *corev1.Pod {
		return readyPod("a", func(p *corev1.Pod) { p.Generation, p.Status.Conditions[0].ObservedGeneration = 2, generation })
	}
	c.put(observed(1))
	p := c.start("wait pods --ready 1").await("0 of 1 ready", 1)
	c.put(observed(2))
	p.exits(exitOK)
}

func TestAnInterruptedWaitIsNotASuccess(t *testing.T) {
	t.Parallel()
	p := newCluster(t).start("wait pods --ready 1").await("0 of 0 ready", 1)
	p.interrupt()
	if p.exits(exitInterrupted).await("interrupted: 0 of 0 ready, 1 wanted\n", 1); p.out.String() != "" {
		t.Errorf("got %q", &p.out)
	}
}

func TestWaitForNoneIsNotFooledByHalfARelist(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(readyPod("a"))
	p := start(t, "wait pods --ready 0 --kubeconfig "+c.kubeconfig).await("1 of 1", 1)
	c.Down()
	p.await("stale", 1)
	c.remove(readyPod("a"))
	c.put(readyPod("b"), readyPod("c"))
	c.Expire()
	must.OK(t, c.Up())
	p.await("2 of 2", 1)
	c.put(readyPod("b", unready), readyPod("c", unready))
	p.exits(exitOK).await("0 of 2 pods ready\n", 1)
}

func TestATimeoutNamesThePodsInTheWayAndSaysWhy(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(readyPod("fine"),
		readyPod("going", func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.Now()) }),
		readyPod("evict", func(p *corev1.Pod) { p.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "Evicted"} }),
		readyPod("gated", unready, func(p *corev1.Pod) { p.Status.Conditions[0].Reason = "ReadinessGatesNotReady" }),
		readyPod("large", func(p *corev1.Pod) {
			p.Status = corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: "Unschedulable", Message: "no\nroom"}}}
		}),
		readyPod("crash", unready, func(p *corev1.Pod) {
			p.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: "done", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}}}
			p.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}}}
		}))
	c.Inject(kubetest.Fault{Effect: kubetest.Hang, Namespace: "dev"})
	some, none, hung := c.start("wait pods --ready 2 --timeout 5s"), c.start("wait pods --ready 0 --timeout 5s"), c.start("wait pods -n dev --ready 0 --timeout 5s")

	contains(t, some.exits(exitFailure).err.String(), "error: timed out after 5s: 1 of 6 ready, 2 wanted", `
  pod/crash in prod: Running: container app: CrashLoopBackOff
  pod/evict in prod: Failed: Evicted
  pod/gated in prod: Running: ReadinessGatesNotReady
  pod/going in prod: Terminating
  pod/large in prod: Pending: Unschedulable: no\nroom
`)
	contains(t, none.exits(exitFailure).err.String(), "\n  pod/fine in prod: the pod is ready\n")
	hung.exits(exitFailure).await("pod in dev: it is not listed yet", 1)
}
