package waiting_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream/readiness"
)

const timeout = 10 * time.Minute

var (
	web     = readiness.Ref{APIVersion: "apps/v1", Kind: "Deployment", Namespace: "prod", Name: "web"}
	api     = readiness.Ref{APIVersion: "apps/v1", Kind: "Deployment", Namespace: "prod", Name: "api"}
	migrate = readiness.Ref{APIVersion: "batch/v1", Kind: "Job", Namespace: "prod", Name: "migrate"}
	allJobs = readiness.Ref{APIVersion: "batch/v1", Kind: "Job", Namespace: "prod"}
	toy     = readiness.Ref{APIVersion: "toys.example.com/v1", Kind: "Widget", Namespace: "prod", Name: "a"}
	widgets = kubetest.Resource{Group: "toys.example.com", Kind: "Widget"}
)

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "prod", Name: name} }

func deployment(name string, available int32) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: named(name), Status: appsv1.DeploymentStatus{ObservedGeneration: 1, Replicas: 1, UpdatedReplicas: 1, AvailableReplicas: available}}
}

func job(name string, outcome batchv1.JobConditionType) *batchv1.Job {
	return &batchv1.Job{ObjectMeta: named(name), Status: batchv1.JobStatus{Conditions: []batchv1.JobCondition{{Type: outcome, Status: "True"}}}}
}

func widget(conditions ...any) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": toy.APIVersion, "kind": toy.Kind, "metadata": map[string]any{"namespace": "prod", "name": "a"},
		"status": map[string]any{"conditions": conditions},
	}}
}

type cluster struct {
	*kubetest.Server
	t *testing.T
}

// simulate runs a test in simulated time, which also fails it if a goroutine is left.
func simulate(t *testing.T, test func(*testing.T, cluster)) {
	synctest.Test(t, func(t *testing.T) { test(t, newCluster(t)) })
}

func newCluster(t *testing.T) cluster {
	server, err := kubetest.NewServer(kubetest.Options{InMemory: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return cluster{server, t}
}

func (c cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c cluster) put(objects ...runtime.Object) {
	c.t.Helper()
	for _, o := range objects {
		_, err := c.Put(o)
		c.must(err)
	}
}

func (c cluster) remove(objects ...runtime.Object) {
	c.t.Helper()
	for _, o := range objects {
		_, err := c.Delete(o)
		c.must(err)
	}
}

// A call is a running wait. Its results may be read once done is closed.
type call struct {
	t        *testing.T
	done     chan struct{}
	statuses []readiness.Status
	err      error
	lines    []string
}

// start returns once the wait has had a second to look at the objects.
func (c cluster) start(opts kubestream.WaitOptions, refs ...readiness.Ref) *call {
	w := &call{t: c.t, done: make(chan struct{})}
	opts.Progress = func(line string) { w.lines = append(w.lines, line) }
	ctx, cancel := context.WithTimeout(c.t.Context(), timeout)
	go func() {
		defer close(w.done)
		defer cancel()
		w.statuses, w.err = kubestream.Wait(ctx, c.Config(), refs, opts)
	}()
	c.t.Cleanup(func() { <-w.done })
	time.Sleep(time.Second)
	return w
}

func (c cluster) wait(refs ...readiness.Ref) *call { return c.start(kubestream.WaitOptions{}, refs...) }

func (w *call) goesOnFor(d time.Duration) *call {
	w.t.Helper()
	select {
	case <-w.done:
		w.t.Fatalf("the wait has ended with %v: %v", w.err, w.statuses)
	case <-time.After(d):
	}
	return w
}

// ends checks the time and the error, whose text must have all the parts.
func (w *call) ends(within time.Duration, want error, parts ...string) *call {
	w.t.Helper()
	select {
	case <-w.done:
	case <-time.After(within):
		w.t.Fatalf("the wait has not ended within %v", within)
	}
	if !errors.Is(w.err, want) {
		w.t.Fatalf("got %v, want %v: %v", w.err, want, w.statuses)
	}
	for _, part := range parts {
		if !strings.Contains(w.err.Error(), part) {
			w.t.Errorf("want %q in %q", part, w.err)
		}
	}
	return w
}

func TestAllMustBeReadyAtTheSameMomentAndEachChangeIsOneLine(t *testing.T) {
	simulate(t, func(t *testing.T, c cluster) {
		c.put(deployment("web", 1), deployment("other", 0))
		w := c.wait(web, api)
		for _, d := range []*appsv1.Deployment{deployment("api", 0), deployment("web", 0), deployment("api", 1)} {
			c.put(d)
			w.goesOnFor(time.Minute)
		}
		c.put(deployment("web", 1))
		w.ends(time.Millisecond, nil)
		if want := []string{
			"1 of 2 ready; waiting for deployment.apps/api in prod: it does not exist",
			"1 of 2 ready; waiting for deployment.apps/api in prod: 0 of 1 updated replicas available",
			"0 of 2 ready; waiting for deployment.apps/web in prod: 0 of 1 updated replicas available",
			"1 of 2 ready; waiting for deployment.apps/web in prod: 0 of 1 updated replicas available",
		}; !slices.Equal(w.lines, want) {
			t.Errorf("got %q", w.lines)
		}
		if len(w.statuses) != 2 || w.statuses[0].Ref != web || w.statuses[1].Ref != api || w.statuses[1].State != readiness.Ready {
			t.Errorf("got %v", w.statuses)
		}
	})
}

func TestAReadyObjectDoesNotCountWhileItsViewIsStale(t *testing.T) {
	simulate(t, func(_ *testing.T, c cluster) {
		c.put(deployment("web", 1))
		w := c.wait(web, migrate)
		c.Inject(kubetest.Fault{Code: 500, Resource: "deployments"})
		c.Disconnect()
		w.goesOnFor(time.Minute)
		c.put(job("migrate", batchv1.JobComplete))
		w.ends(timeout, context.DeadlineExceeded, "1 of 2 ready; waiting for deployment.apps/web in prod: the view is stale")
	})
}

func TestJobsThatFinishAndAreRemovedDuringAnOutageKeepTheirOutcome(t *testing.T) {
	simulate(t, func(_ *testing.T, c cluster) {
		c.put(job("migrate", "Running"), job("bad", "Running"), job("kept", batchv1.JobComplete))
		one, all := c.wait(migrate), c.wait(allJobs)
		c.Down()
		c.put(job("migrate", batchv1.JobComplete), job("bad", batchv1.JobFailed))
		c.remove(job("migrate", ""), job("bad", ""))
		c.put(job("bad", batchv1.JobComplete)) // a later run does not undo the failure
		time.Sleep(2 * time.Second)
		c.must(c.Up())
		one.ends(time.Minute, nil)
		all.ends(time.Minute, readiness.ErrFailed, "job.batch/bad in prod: the Job failed")
	})
}

func TestAJobWhoseEndIsLostWithTheHistoryIsNoSuccess(t *testing.T) {
	simulate(t, func(_ *testing.T, c cluster) {
		c.put(job("bad", "Running"), job("kept", batchv1.JobComplete))
		w := c.wait(allJobs)
		c.Down()
		c.put(job("bad", batchv1.JobFailed))
		c.remove(job("bad", ""))
		c.Expire()
		c.must(c.Up())
		w.ends(time.Minute, readiness.ErrFailed, "job.batch/bad", "its outcome is unknown")
	})
}

func TestADeletedObjectFailsUnlessAnotherTakesItsName(t *testing.T) {
	simulate(t, func(_ *testing.T, c cluster) {
		c.put(deployment("web", 0))
		w := c.wait(web)
		c.remove(deployment("web", 0))
		w.goesOnFor(4 * time.Second)
		c.put(deployment("web", 0))
		w.goesOnFor(time.Minute)
		c.remove(deployment("web", 0))
		w.ends(6*time.Second, readiness.ErrFailed, "it was deleted")

		// A wait that begins during a deletion is for the next object.
		old := deployment("web", 1)
		old.DeletionTimestamp = new(metav1.Now())
		c.put(old)
		w = c.wait(web)
		c.remove(old)
		w.goesOnFor(time.Minute)
		c.put(deployment("web", 1))
		w.ends(time.Second, nil)
	})
}

func TestAnOldDeadlineFailsOnlyIfNoProgressFollows(t *testing.T) {
	simulate(t, func(_ *testing.T, c cluster) {
		stuck := deployment("web", 0)
		stuck.Status.Conditions = []appsv1.DeploymentCondition{{Type: "Progressing", Reason: "ProgressDeadlineExceeded", Status: "False", LastUpdateTime: metav1.Now()}}
		c.put(stuck)
		c.wait(web).ends(3*time.Second, readiness.ErrFailed, "exceeded its progress deadline")

		// A rollback that only removes fields leaves no trace but the controller's next status.
		stuck.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "controller", Subresource: "status", Time: new(metav1.Now())}}
		c.put(stuck)
		c.wait(web).goesOnFor(20*time.Second).ends(20*time.Second, readiness.ErrFailed, "exceeded its progress deadline")

		template := &metav1.FieldsV1{}
		c.must(template.UnmarshalJSON([]byte(`{"f:spec":{"f:template":{"f:spec":{}}}}`)))
		stuck.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "undo", Time: new(metav1.Now()), FieldsV1: template}}
		c.put(stuck)
		c.wait(web).goesOnFor(20*time.Second).ends(20*time.Second, readiness.ErrFailed, "no progress since")
		w := c.wait(web).goesOnFor(20 * time.Second)
		c.put(deployment("web", 0))
		w.goesOnFor(time.Minute)
	})
}

func TestAKindIsWaitedForAndItsControllerGetsAMomentToSpeak(t *testing.T) {
	simulate(t, func(_ *testing.T, c cluster) {
		c.wait(toy).ends(timeout, context.DeadlineExceeded, "widget.toys.example.com/a in prod: the server does not have this kind")
		c.put(job("migrate", batchv1.JobFailed))
		c.wait(toy, migrate).ends(time.Second, readiness.ErrFailed)

		w := c.wait(toy)
		c.must(c.Install(widgets))
		w.goesOnFor(time.Minute)
		c.put(widget())
		w.goesOnFor(2 * time.Second)
		c.put(widget(map[string]any{"type": "Ready", "status": "False"}))
		w.goesOnFor(time.Minute)
		c.put(widget())
		w.ends(4*time.Second, nil)

		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_, err := kubestream.Wait(ctx, c.Config(), []readiness.Ref{toy})
		c.must(err)
	})
}

func TestOnlyTheAPIServerCanSayThatAKindIsGone(t *testing.T) {
	simulate(t, func(_ *testing.T, c cluster) {
		c.must(c.Install(widgets))
		c.put(widget())
		older := toy
		older.APIVersion = "toys.example.com/v1beta1"
		w := c.start(kubestream.WaitOptions{Gone: true}, older).goesOnFor(time.Minute)

		lift := c.Inject(kubetest.Fault{Code: 404, Match: func(kubetest.Request) bool { return true }}) // as from a proxy
		c.Disconnect()
		w.goesOnFor(time.Minute)
		lift()
		w.goesOnFor(time.Minute)
		c.must(c.Uninstall(widgets))
		w.ends(time.Minute, nil)
	})
}

func TestTheCauseIsTheWorstPodOfTheNewestRevision(t *testing.T) {
	simulate(t, func(t *testing.T, c cluster) {
		for i, p := range [][3]string{
			{"web", "old", "CrashLoopBackOff"}, {"web", "new", "ImagePullBackOff"}, {"web", "new", "ContainerCreating"}, {"web-other", "new", "InvalidImageName"},
		} {
			pod := &corev1.Pod{ObjectMeta: named(fmt.Sprint("pod-", i))}
			pod.CreationTimestamp, pod.Labels = metav1.Unix(int64(i+1), 0), map[string]string{"pod-template-hash": p[1]}
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: p[0] + "-" + p[1], UID: "set", Controller: new(true)}}
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", Image: "web:2", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: p[2]}}}}
			c.put(pod)
		}
		c.put(deployment("web", 0))
		const reason = "0 of 1 updated replicas available"
		c.wait(web).ends(timeout, context.DeadlineExceeded, reason+"; pod pod-1: Pending: container app: ImagePullBackOff: image web:2")
		c.start(kubestream.WaitOptions{Once: true}, web).ends(time.Second, readiness.ErrNotReady, "ImagePullBackOff")

		c.Inject(kubetest.Fault{Code: 403, Resource: "pods"})
		if w := c.wait(web).ends(timeout, context.DeadlineExceeded, reason); w.statuses[0].Cause != "" {
			t.Errorf("got %v", w.statuses)
		}
	})
}

func TestManyObjectsTakeOneWatchForEachKindAndNamespace(t *testing.T) {
	simulate(t, func(t *testing.T, c cluster) {
		var refs []readiness.Ref
		for i := range 250 {
			name := fmt.Sprint("app-", i)
			secret := &corev1.Secret{ObjectMeta: named(name)}
			secret.Namespace = []string{"prod", "dev"}[i%2]
			c.put(deployment(name, 1), secret)
			refs = append(refs,
				readiness.Ref{APIVersion: "apps/v1", Kind: "Deployment", Namespace: "prod", Name: name},
				readiness.Ref{APIVersion: "v1", Kind: "Secret", Namespace: secret.Namespace, Name: name})
		}
		if w := c.wait(refs...).ends(time.Second, nil); len(w.statuses) != 500 {
			t.Errorf("got %d statuses", len(w.statuses))
		}
		watches := 0
		for _, r := range c.Requests() {
			if r.Verb == kubetest.Watch {
				watches++
			}
			if r.Resource == "secrets" && !strings.Contains(r.Accept, "PartialObjectMetadata") {
				t.Errorf("the data of Secrets is read: %v", r)
			}
		}
		if requests := len(c.Requests()); watches != 3 || requests > 10 {
			t.Errorf("got %d watches in %d requests", watches, requests)
		}
	})
}

func TestEveryClusterMustAnswer(t *testing.T) {
	simulate(t, func(t *testing.T, c cluster) {
		other, there := newCluster(t), web
		there.Cluster = "west"
		c.put(deployment("web", 1))
		other.put(deployment("web", 1))
		other.Down()
		w := c.start(kubestream.WaitOptions{Clusters: map[string]*rest.Config{"west": other.Config()}}, web, there).goesOnFor(time.Minute)
		c.must(other.Up())
		w.ends(time.Minute, nil)
	})
}

func TestAMistakeOrARefusalIsAPromptError(t *testing.T) {
	simulate(t, func(t *testing.T, c cluster) {
		c.Inject(kubetest.Fault{Code: 403, Resource: "jobs"})
		for want, refs := range map[string][]readiness.Ref{
			"no object":               nil,
			"needs a Kind":            {{APIVersion: "v1"}},
			`no resource "deplyo"`:    {{Kind: "deplyo"}},
			"not an API version":      {{APIVersion: "../v1", Kind: "Pod"}},
			`no kind "Deploymnet"`:    {{APIVersion: "apps/v1", Kind: "Deploymnet"}},
			"label selector":          {web, {APIVersion: "v1", Kind: "Pod", Labels: "a=("}},
			"there is no rest.Config": {{APIVersion: "v1", Kind: "Pod", Cluster: "nowhere"}},
			"jobs.batch/migrate":      {web, migrate},
		} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			_, err := kubestream.Wait(ctx, c.Config(), refs, kubestream.WaitOptions{Gone: true})
			if !strings.Contains(fmt.Sprint(err), want) || ctx.Err() != nil || slices.Contains(refs, migrate) != apierrors.IsForbidden(err) {
				t.Errorf("got %v, want %q", err, want)
			}
			cancel()
		}
	})
}
