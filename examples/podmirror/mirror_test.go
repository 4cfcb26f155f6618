package main

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var errInjected = errors.New("injected failure")

const newImage = `{"spec":{"containers":[{"name":"app","image":"app:2"}]}}`

func exit(p *corev1.Pod) {
	p.Status.Phase = corev1.PodFailed
	p.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: "app", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 3, Reason: "Error"}},
	}}
}

func evict(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.Now()) }

func TestAPodIsCreatedOnceAndEachChangeOfSpecUpdatesItOnce(t *testing.T) {
	r := newRig(t)
	r.create("before")
	r.start()
	r.create("after")
	r.create("elsewhere", func(p *corev1.Pod) { p.Spec.NodeName = "another" })
	r.expectCalls("create before", "create after")

	r.edit("after", func(p *corev1.Pod) { p.Status.Phase = corev1.PodRunning })
	r.patch("after", newImage)
	r.expectCalls("update after")
	if p := r.inFolder("after"); p.Spec.Containers[0].Image != "app:2" || p.Status.Phase != corev1.PodRunning {
		t.Errorf("the folder has %v", p)
	}

	r.patch("before", `{"status":{"message":"only the status"}}`, "status")
	r.expectCalls()
	r.Stop()
	r.start().expectCalls()
}

func TestTheProvidersStatusIsWrittenBackOnceAndKept(t *testing.T) {
	r := newRig(t)
	var writes atomic.Int32
	r.onRequest = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if strings.HasSuffix(req.URL.Path, "/a/status") {
			writes.Add(1)
		}
		return next.RoundTrip(req)
	}
	r.start().awaitHeld(r.create("a"))
	r.edit("a", func(p *corev1.Pod) { p.Status.Phase = corev1.PodRunning })
	r.awaitPhase("a", corev1.PodRunning)
	r.patch("a", `{"status":{"phase":"Pending"}}`, "status")
	r.awaitPhase("a", corev1.PodRunning)

	r.edit("a", exit)
	r.awaitPhase("a", corev1.PodFailed)
	if got := r.FindPod("a").Status.ContainerStatuses; len(got) != 1 || got[0].State.Terminated.ExitCode != 3 {
		t.Errorf("the containers are %v", got)
	}
	r.expectCalls("create a")
	if writes.Load() != 3 {
		t.Errorf("%d writes for 3 changes", writes.Load())
	}
}

func TestAWriteThatIsOvertakenByASuccessorDoesNotTouchIt(t *testing.T) {
	for method, cause := range map[string]func(*corev1.Pod){http.MethodPut: exit, http.MethodPatch: evict, http.MethodDelete: evict} {
		t.Run(method, func(t *testing.T) {
			r := newRig(t)
			sent, replaced := make(chan struct{}), make(chan struct{})
			announce := sync.OnceFunc(func() { close(sent) })
			r.onRequest = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
				if req.Method == method {
					announce()
					select {
					case <-replaced:
					case <-req.Context().Done():
					}
				}
				return next.RoundTrip(req)
			}
			r.start().awaitHeld(r.create("a"))
			r.edit("a", cause)
			<-sent
			r.ForceDelete("a")
			successor := r.create("a")
			close(replaced)

			r.expectCalls("create a", "delete a", "create a")
			if now := r.FindPod("a"); now == nil || now.ResourceVersion != successor.ResourceVersion {
				t.Errorf("the successor has become %v", now)
			}
		})
	}
}

func TestAMarkedPodLeavesTheProviderAndThenTheCluster(t *testing.T) {
	for name, mark := range map[string]func(*rig){
		"by the cluster":  func(r *rig) { r.Must(r.Rig.Pods.Delete(r.T.Context(), "a", metav1.DeleteOptions{})) },
		"by the provider": func(r *rig) { r.edit("a", evict) },
		"after it exited": func(r *rig) { r.edit("a", func(p *corev1.Pod) { exit(p); evict(p) }) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			var attempts atomic.Int32
			r.onCall = func(call string) error {
				if call != "delete a" {
					return nil
				}
				if p := r.FindPod("a"); p == nil {
					t.Error("the pod left the cluster first")
				} else if name == "after it exited" && p.Status.Phase != corev1.PodFailed {
					t.Error("the last status was lost")
				}
				if attempts.Add(1) < 3 {
					return errInjected
				}
				return nil
			}
			r.start().awaitHeld(r.create("a"))
			mark(r)
			r.awaitGone("a")
			r.expectCalls("create a", "delete a")
		})
	}
}

func TestAnEvictedPodStaysDeadIfTheProgramStopsBetweenTheTwoDeletions(t *testing.T) {
	r := newRig(t)
	r.onRequest = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.Method == http.MethodDelete {
			return nil, errInjected
		}
		return next.RoundTrip(req)
	}
	r.start().awaitHeld(r.create("a"))
	r.edit("a", evict)
	r.expectCalls("create a", "delete a")
	r.Stop()
	r.onRequest = nil
	r.start().awaitGone("a")
	r.expectCalls()
}

func TestPodsThatHaveFinishedOrAreBeingDeletedAreNotStarted(t *testing.T) {
	r := newRig(t)
	r.create("finished")
	r.patch("finished", `{"status":{"phase":"Succeeded"}}`, "status")
	r.create("leaving")
	r.Must(r.Rig.Pods.Delete(t.Context(), "leaving", metav1.DeleteOptions{}))
	r.start().awaitGone("leaving")
	r.expectCalls()
}

func TestFailuresOfTheProviderAndOfTheServerAreRetried(t *testing.T) {
	r := newRig(t)
	var failed sync.Map
	failOnce := func(what string) error {
		if _, before := failed.LoadOrStore(what, true); !before {
			return errInjected
		}
		return nil
	}
	r.onCall = failOnce
	r.onRequest = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if err := failOnce(req.Method); err != nil {
			return nil, err
		}
		return next.RoundTrip(req)
	}
	r.start().awaitHeld(r.create("a"))
	r.patch("a", newImage)
	r.expectCalls("create a", "update a")
	r.edit("a", evict)
	r.awaitGone("a")
	r.expectCalls("delete a")
}

func TestAnInvalidStatusDoesNotHoldUpADeletion(t *testing.T) {
	r := newRig(t).start()
	r.awaitHeld(r.create("a"))
	r.edit("a", func(p *corev1.Pod) {
		p.Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "no address"}
		evict(p)
	})
	r.awaitGone("a")
}

func TestBrokenAndForeignFilesAreLeftAlone(t *testing.T) {
	r := newRig(t)
	foreign := map[string]string{"notes.json": `{}`, "list.json": `[`, "copy.json": `{"metadata":{"name":"a","uid":"1"}}`}
	for name, text := range foreign {
		r.writeFile(name, text)
	}
	r.create("a")
	long := strings.Repeat("n", 253)
	r.create(long)
	r.start().expectCalls("create a", "create "+long)
	r.writeFile(r.file("a"), `{"metadata":`)
	r.expectCalls()
	r.ForceDelete("a")
	r.expectCalls("delete a")
	for name := range foreign {
		_, err := os.Stat(filepath.Join(r.dir, name))
		r.Must(err)
	}
}
