package waiting_test

import (
	"context"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream/readiness"
)

func TestAHookNeedNotExistButIsJudgedIfItDoes(t *testing.T) {
	simulate(t, func(t *testing.T, c cluster) {
		hook := migrate
		hook.Optional = true
		if w := c.wait(hook).ends(time.Second, nil); !w.statuses[0].Assumed {
			t.Errorf("got %v", w.statuses)
		}
		c.put(job("migrate", "Running"))
		w := c.wait(hook).goesOnFor(time.Minute)
		c.remove(job("migrate", ""))
		w.ends(time.Second, nil)
		c.put(job("migrate", batchv1.JobFailed))
		c.wait(hook).ends(3*time.Second, readiness.ErrFailed)
	})
}

func TestAMissingJobWithATTLFailsOnceTheRestIsThere(t *testing.T) {
	simulate(t, func(_ *testing.T, c cluster) {
		fleeting := migrate
		fleeting.Expires = true
		w := c.wait(web, fleeting).goesOnFor(time.Minute)
		c.put(deployment("web", 0))
		w.goesOnFor(4*time.Second).ends(4*time.Second, readiness.ErrFailed, "job.batch/migrate", "ttlSecondsAfterFinished")
	})
}

func TestASelectionOfSeveralKindsNeedsAnObjectOfOne(t *testing.T) {
	simulate(t, func(t *testing.T, c cluster) {
		list, all := c.wait(readiness.Ref{Kind: "deploy,sts,ds", Namespace: "prod"}), c.wait(readiness.Ref{Kind: "all", Namespace: "prod"})
		each := c.wait(readiness.Ref{Kind: "deploy,svc", Namespace: "prod", Name: "web"})
		list.goesOnFor(time.Minute)
		c.put(deployment("web", 1))
		for _, w := range []*call{list, all} {
			if w.ends(time.Second, nil); len(w.statuses) != 1 || w.statuses[0].Ref != web {
				t.Errorf("got %v", w.statuses)
			}
		}
		each.ends(timeout, context.DeadlineExceeded, "service/web in prod: it does not exist")
	})
}

func TestObjectsAndKindsCanBeLeftOut(t *testing.T) {
	simulate(t, func(_ *testing.T, c cluster) {
		c.put(deployment("web", 1), deployment("api", 0), job("migrate", batchv1.JobFailed))
		c.Inject(kubetest.Fault{Code: 403, Resource: "jobs"})
		opts := kubestream.WaitOptions{Exclude: func(ref readiness.Ref) bool { return ref.Kind == "Job" || ref.Name == "api" }}
		c.start(opts, readiness.Ref{Kind: "all", Namespace: "prod"}).ends(time.Second, nil)
		_, err := kubestream.Wait(c.t.Context(), c.Config(), []readiness.Ref{api, migrate}, opts)
		if err == nil || !strings.Contains(err.Error(), "every object is excluded") {
			c.t.Errorf("got %v", err)
		}
	})
}

func TestAWaitForAMisspeltKindEnds(t *testing.T) {
	simulate(t, func(_ *testing.T, c cluster) {
		c.must(c.Install(widgets))
		inKind, inGroup := toy, toy
		inKind.Kind, inGroup.APIVersion = "Widgte", "toys.exmaple.com/v1"
		for _, ref := range []readiness.Ref{inKind, inGroup, {Kind: "widgtes.toys.example.com", Name: "a"}} {
			c.wait(ref).ends(time.Minute, readiness.ErrFailed, "but it has widgets.toys.example.com")
			c.start(kubestream.WaitOptions{KeepTrying: true}, ref).goesOnFor(time.Minute)
		}
		c.start(kubestream.WaitOptions{Gone: true}, inKind).ends(time.Minute, readiness.ErrFailed)
		c.wait(readiness.Ref{Kind: "gizmo", Name: "a"}).ends(10*time.Second, kubestream.ErrUnknownKind)

		other := toy
		other.Kind = "Gadget"
		c.wait(other).goesOnFor(time.Minute)
	})
}

func TestAClaimThatWaitsForItsFirstConsumerIsNoObstacle(t *testing.T) {
	simulate(t, func(_ *testing.T, c cluster) {
		c.must(c.Install(kubetest.Resource{Group: storagev1.GroupName, Type: &storagev1.StorageClass{}, ClusterScoped: true}))
		c.must(c.Install(kubetest.Resource{Type: &corev1.PersistentVolumeClaim{}}))
		c.put(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "late"}, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer)})
		data := readiness.Ref{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: "prod", Name: "data"}
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: named("data"), Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending}}
		claim.Spec.StorageClassName = new("late")
		c.put(claim)
		c.wait(data).ends(time.Second, nil)
		c.start(kubestream.WaitOptions{Once: true}, data).ends(time.Second, nil)

		bound, err := readiness.JSONPath("status.phase=Bound")
		c.must(err)
		c.start(kubestream.WaitOptions{Rule: readiness.Default().And(bound)}, data).goesOnFor(time.Minute)

		allow := c.Inject(kubetest.Fault{Code: 403, Resource: "storageclasses"})
		c.wait(data).ends(timeout, context.DeadlineExceeded, "its StorageClass cannot be read")
		allow()

		claim.Annotations = map[string]string{"volume.kubernetes.io/selected-node": "n1"}
		c.put(claim)
		c.wait(data).ends(timeout, context.DeadlineExceeded, "it is not bound")
	})
}

// podOfWeb is the index-th pod that the Deployment has created. It is ready if it has no reason to wait.
func podOfWeb(index int64, hash, waiting string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: named("web-" + hash)}
	pod.CreationTimestamp, pod.Labels = metav1.Unix(index, 0), map[string]string{"pod-template-hash": hash}
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "web-" + hash, UID: "set", Controller: new(true)}}
	if waiting == "" {
		pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: "True"}}}
	} else {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: waiting}}}}
	}
	return pod
}

func TestFailFastEndsOnLastingTroubleOfTheNewestRevision(t *testing.T) {
	simulate(t, func(_ *testing.T, c cluster) {
		opts := kubestream.WaitOptions{FailFast: 30 * time.Second}
		c.put(deployment("web", 0), podOfWeb(1, "old", "CrashLoopBackOff"), podOfWeb(2, "new", ""))
		w := c.start(opts, web).goesOnFor(time.Minute)
		c.put(podOfWeb(2, "new", "ErrImagePull"))
		w.goesOnFor(20 * time.Second)
		c.put(podOfWeb(2, "new", "ImagePullBackOff"))
		w.ends(11*time.Second, readiness.ErrFailed, "pod web-new: Pending: container app: ImagePullBackOff")

		pod := readiness.Ref{APIVersion: "v1", Kind: "Pod", Namespace: "prod", Name: "web-old"}
		c.start(opts, pod).goesOnFor(25*time.Second).ends(10*time.Second, readiness.ErrFailed, "CrashLoopBackOff")
		c.wait(web).goesOnFor(time.Minute)
	})
}

func TestAWarningEventIsTheCauseUnlessTheReasonHasIt(t *testing.T) {
	simulate(t, func(t *testing.T, c cluster) {
		c.must(c.Install(kubetest.Resource{Type: &corev1.Event{}, SelectableFields: []string{"type"}}))
		c.must(c.Install(widgets))
		seed, pod, stuck := job("migrate", "Running"), podOfWeb(1, "new", "ContainerCreating"), widget(map[string]any{"type": "Ready", "status": "False", "message": "no disk"})
		seed.UID, pod.UID = "job", "pod"
		stuck.SetUID("widget")
		c.put(seed, pod, stuck, deployment("web", 0))
		for _, e := range [][3]string{{"job", "FailedCreate", "exceeded quota"}, {"pod", "FailedMount", "no Secret"}, {"widget", "Error", "no disk"}} {
			event := &corev1.Event{ObjectMeta: named(e[0]), Type: corev1.EventTypeWarning, Reason: e[1], Message: e[2]}
			event.InvolvedObject.UID = types.UID(e[0])
			c.put(event)
		}
		causes := func() string {
			var all []string
			for _, s := range c.start(kubestream.WaitOptions{Once: true}, migrate, web, toy).ends(5*time.Second, readiness.ErrNotReady).statuses {
				all = append(all, s.Cause)
			}
			return strings.Join(all, "|")
		}
		const starting = "pod web-new: Pending: container app: ContainerCreating"
		if got := causes(); got != "FailedCreate: exceeded quota|"+starting+"; FailedMount: no Secret|" {
			t.Errorf("got %q", got)
		}
		c.Inject(kubetest.Fault{Code: 403, Resource: "events"})
		if got := causes(); got != "|"+starting+"|" {
			t.Errorf("without the right to read Events, got %q", got)
		}
	})
}
