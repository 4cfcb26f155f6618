package pod_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

func policiesPassed[P pod.Pod](p P) string {
	var passed []string
	for name, accepts := range map[string]func(P) bool{
		"ready": pod.IsReady[P], "serving": pod.IsServing[P], "addressable": pod.IsAddressable[P], "unfinished": pod.IsUnfinished[P],
	} {
		if accepts(p) {
			passed = append(passed, name)
		}
	}
	slices.Sort(passed)
	return strings.Join(passed, " ")
}

func TestThePoliciesJudgeBothFormsAlike(t *testing.T) {
	for name, tc := range map[string]struct {
		pod  *corev1.Pod
		want string
	}{
		"ready":                         {readyPod(), "addressable ready serving unfinished"},
		"terminating, and still ready":  {readyPod(terminating), "addressable serving unfinished"},
		"terminating, and not ready":    {readyPod(terminating, unready), "addressable unfinished"},
		"only the containers are ready": {readyPod(unready), "addressable unfinished"},
		"readiness is unknown":          {readyPod(func(p *corev1.Pod) { p.Status.Conditions[0].Status = corev1.ConditionUnknown }), "addressable unfinished"},
		"no conditions":                 {readyPod(func(p *corev1.Pod) { p.Status.Conditions = nil }), "addressable unfinished"},
		"running with no address":       {readyPod(unready, ips()), "unfinished"},
		"pending with an address":       {readyPod(phase(corev1.PodPending)), "unfinished"},
		"its node is lost":              {readyPod(phase(corev1.PodUnknown)), "unfinished"},
		"no status":                     {&corev1.Pod{}, "unfinished"},
		"succeeded, and still ready":    {readyPod(phase(corev1.PodSucceeded)), ""},
		"failed, and still ready":       {readyPod(phase(corev1.PodFailed)), ""},
	} {
		t.Run(name, func(t *testing.T) {
			if whole, summary := policiesPassed(tc.pod), policiesPassed(pod.Summarize(tc.pod)); whole != tc.want || summary != tc.want {
				t.Errorf("the pod is %q and its summary %q, want %q", whole, summary, tc.want)
			}
		})
	}
}

func TestATerminatingPodLeavesTheReadySetOnceAndGoesOnServing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, kubetest.Options{})
		c.put(readyPod())
		ready, whole := eventtest.Start(t, pod.Ready(c.summaries())), eventtest.Start(t, pod.Ready(c.wholePods()))
		serving := eventtest.Start(t, stream.Filter(c.summaries(), pod.IsServing))
		ready.UntilOK()
		whole.UntilOK()
		serving.UntilOK()

		c.put(readyPod(terminating))
		ready.Expect("deleted prod/web (filtered)")
		whole.Expect("deleted prod/web (filtered)")
		serving.Expect("modified prod/web")
		if _, err := c.Delete(readyPod()); err != nil {
			t.Fatal(err)
		}
		serving.Expect("deleted prod/web (removed)")
		ready.Quiet()
		whole.Quiet()
	})
}

func TestADualStackPodIsOnePodAndItsEvictionCarriesBothAddresses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, kubetest.Options{})
		c.put(readyPod(ips("fd00::1", "10.0.0.1")))
		r := eventtest.Start(t, pod.Ready(c.summaries()))
		r.Expect("added prod/web +", "synced (listed)")
		c.put(readyPod(ips(), phase(corev1.PodFailed)))
		if got := r.Expect("deleted prod/web (filtered)")[0]; fmt.Sprint(got.Object.IPs) != "[fd00::1 10.0.0.1]" || got.Final.Phase != corev1.PodFailed {
			t.Errorf("got %+v", got)
		}
	})
}

func TestPeersFindEachOtherBeforeTheyAreReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, kubetest.Options{})
		c.put(readyPod(unready, ips(), phase(corev1.PodPending)))
		lift := c.Inject(kubetest.Fault{Effect: kubetest.Hang})
		peers := eventtest.Start(t, stream.Filter(c.summaries(), pod.IsAddressable))
		time.Sleep(time.Second)
		if peers.Stats().Health.Synced {
			t.Error("synced before the server has answered")
		}
		lift()
		peers.Expect("synced (listed)")

		ready := eventtest.Start(t, pod.Ready(c.summaries()))
		ready.Expect("synced (listed)")
		c.put(readyPod(unready))
		peers.Expect("added prod/web")
		ready.Quiet()
		c.put(readyPod())
		ready.Expect("added prod/web")
	})
}

func TestReadinessFromAnOlderGenerationIsOutdatedButStillTakesTraffic(t *testing.T) {
	for name, tc := range map[string]struct {
		condition, status int64
		want              bool
	}{
		"the kubelet reports no generation": {0, 0, false},
		"the condition is current":          {2, 1, false},
		"the condition is older":            {1, 2, true},
		"only the status tells, and is old": {0, 1, true},
		"only the status tells, and is new": {0, 2, false},
	} {
		p := readyPod()
		p.Generation, p.Status.Conditions[0].ObservedGeneration, p.Status.ObservedGeneration = 2, tc.condition, tc.status
		if pod.IsOutdated(p) != tc.want {
			t.Errorf("%s: IsOutdated is %v", name, !tc.want)
		}
		if !pod.IsReady(p) || !pod.Summarize(p).Equal(pod.Summarize(readyPod())) {
			t.Errorf("%s: the generation changes the summary", name)
		}
	}
}
