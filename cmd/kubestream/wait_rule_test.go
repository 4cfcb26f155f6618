package main

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

var widgets = kubetest.Resource{Group: "toys.example.com", Kind: "Widget"}

// widget is called "a", and has the given fields, in YAML, in its status.
func widget(t testing.TB, status string) *unstructured.Unstructured {
	var u unstructured.Unstructured
	text := "{apiVersion: toys.example.com/v1, kind: Widget, status: {" + status + "}, metadata: {namespace: prod, labels: {a.b/c: d}, name: a}}"
	if err := yaml.Unmarshal([]byte(text), &u.Object); err != nil {
		t.Fatal(err)
	}
	return &u
}

// deployment wants two replicas at generation 2.
func deployment(name string, observed int64, updated int32) *appsv1.Deployment {
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: name, Generation: 2},
		Spec:       appsv1.DeploymentSpec{Replicas: new(int32(2))},
		Status:     appsv1.DeploymentStatus{ObservedGeneration: observed, Replicas: 2, UpdatedReplicas: updated, AvailableReplicas: 2},
	}
}

func TestARolloutIsAwaitedFromBeforeItExists(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	p := c.start("wait deploy web --for rollout").await("0 of 1 ready; waiting for deployment.apps/web in prod: it does not exist", 1)
	c.put(deployment("web", 1, 2))
	p.await("web in prod: its controller has not seen generation 2 yet", 1)
	c.put(deployment("web", 2, 1))
	p.await("1 of 2 replicas updated", 1)
	c.put(deployment("web", 2, 2))
	if p.exits(exitOK); p.out.String() != "deployment.apps/web condition met\n" {
		t.Errorf("got %q", &p.out)
	}
	c.start("wait cm --for rollout").fails(exitUsage, "is for Deployments")
}

func TestEverySelectedObjectAndEveryNamespaceMustBeReady(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(deployment("a", 2, 2), deployment("b", 2, 1))
	some := c.start("wait deploy --all --for rollout").await("1 of 2 ready", 1)
	none := c.start("wait deploy -l app=gone --for rollout --timeout 5s")
	slow := c.start("wait deploy/b --for rollout --timeout 5s")
	half := c.start("wait deploy/a -n prod -n dev --for rollout --timeout 5s")

	none.exits(exitFailure).await("timed out after 5s: 0 of 1 ready; waiting for deployment.apps with app=gone in prod: nothing matches", 1)
	half.exits(exitFailure).await("\n  deployment.apps/a in dev: it does not exist", 1)
	slow.exits(exitFailure).await("\n  deployment.apps/b in prod: 1 of 2 replicas updated\n", 1)
	c.remove(deployment("b", 0, 0))
	some.exits(exitOK).await("deployment.apps/a condition met\n", 1)
}

func TestWhatWasReadyOnlyDuringAnOutageIsNotASuccess(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(deployment("web", 2, 0))
	p := c.start("wait deploy/web --for rollout").await("0 of 2", 1)
	c.Down()
	p.await("stale", 1)
	c.put(deployment("web", 2, 2), deployment("web", 2, 1))
	must.OK(t, c.Up())
	p.await("1 of 2 replicas updated", 1)
	c.put(deployment("web", 2, 2))
	p.exits(exitOK)
}

func TestAFailureEndsTheWaitAtOnceWithItsReason(t *testing.T) {
	t.Parallel()
	c := newCluster(t, widgets)
	stuck := deployment("web", 2, 1)
	stuck.Status.Conditions = []appsv1.DeploymentCondition{{Type: "Progressing", Status: "False", Reason: "ProgressDeadlineExceeded"}}
	c.put(stuck, widget(t, "phase: Broken, conditions: [{type: Ready, status: 'True'}]"), &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "migrate"},
		Status:     batchv1.JobStatus{Conditions: []batchv1.JobCondition{{Type: "Failed", Status: "True", Reason: "BackoffLimitExceeded", Message: "\x1b[2J"}}},
	})
	for args, want := range map[string]string{
		"deploy --for rollout":                                                     "error: failed: deployment.apps/web in prod: it exceeded its progress deadline",
		"job/migrate --for condition=Complete":                                     `the Job failed: BackoffLimitExceeded: \x1b[2J`,
		"job/migrate --for condition=Complete --fail-on condition=Failed":          "Failed is True: BackoffLimitExceeded",
		"widget/a --for condition=Ready --fail-on jsonpath={.status.phase}=Broken": "{.status.phase} is Broken",
	} {
		c.start("wait "+args).exits(exitFailure).await(want, 1)
	}
	c.start("wait job/migrate --for condition=failed").exits(exitOK)
	c.start("wait deploy/web --for create --for condition=Progressing=false").exits(exitOK)
}

func TestDeleteIsReachedWhenNothingMatchesOrTheNamedObjectIsReplaced(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.start("wait pod/a --for DELETE").exits(exitOK).await("pod/a condition met\n", 1)
	c.put(readyPod("a"), readyPod("b", func(p *corev1.Pod) {
		p.DeletionTimestamp, p.Finalizers = new(metav1.Now()), []string{"example.com/hold"}
	}))
	c.start("wait pod/b --for delete --timeout 3s").exits(exitFailure).await("  pod/b in prod: it is terminating, with the finalizers example.com/hold", 1)

	all := c.start("wait pods -l app=web --for delete").await("2 still to be deleted", 1)
	one := c.start("wait pod/a --for delete").await("1 still to be deleted", 1)
	c.Down()
	one.await("stale", 1)
	c.remove(readyPod("a"))
	c.remove(readyPod("b"))
	c.put(readyPod("a"))
	must.OK(t, c.Up())
	one.exits(exitOK)
	all.await("1 still to be deleted", 1)
	c.remove(readyPod("a"))
	all.exits(exitOK)
}

func TestAJSONPathIsJudgedOnTheFieldsThatAreDecoded(t *testing.T) {
	t.Parallel()
	c := newCluster(t, widgets)
	c.put(configMap("a", "b=="), widget(t, "phase: Running, ingress: [{ip: 192.0.2.1}], conditions: [{type: Ready, status: 'True'}]"))
	for _, args := range []string{
		"widget/a --for jsonpath={.status.phase}=Running", `widget/a --for jsonpath={.metadata.labels.a\.b/c}=d`, "widget/a --for jsonpath={..ip}",
		`widget/a --for jsonpath={.status.conditions[?(@.type!="Failed")].status}=True`, "cm/a --for jsonpath={.data.v}=b==",
	} {
		c.start("wait --timeout 0 " + args).exits(exitOK)
	}
}

func TestATimeoutOfZeroChecksOnceAndANegativeOneWaits(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(deployment("a", 2, 2), deployment("b", 2, 1))
	c.start("wait deploy/a --timeout=0").exits(exitOK)
	once := c.start("wait deploy a b c --timeout=0").exits(exitFailure)
	contains(t, once.err.String(), "error: not ready: 1 of 3 ready", "\n  deployment.apps/b in prod: 1 of 2 replicas updated\n  deployment.apps/c in prod: it does not exist\n")

	long := c.start("wait deploy/b --timeout=-1s").await("1 of 2 replicas updated", 1)
	c.put(deployment("b", 2, 2))
	long.exits(exitOK)
}

func TestAKindThatIsTypedWithItsGroupIsWaitedForButNeverCountsAsDeleted(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(configMap("a", ""))
	c.start("wait widget/a --for delete").fails(exitFailure, `no resource "widget"`)
	c.start("wait widget.toys.example.com/a --for delete").fails(exitFailure, "no resource")
	p := c.start("wait cm/a widget.toys.example.com/a").await("1 of 2 ready; waiting for widget.toys.example.com/a in prod: the server does not have this kind", 1)
	must.OK(t, c.Install(widgets))
	c.put(widget(t, "conditions: [{type: Ready, status: 'True'}]"))
	if p.exits(exitOK); p.out.String() != "configmap/a condition met (assumed: it exists)\nwidget.toys.example.com/a condition met\n" {
		t.Errorf("got %q", &p.out)
	}
}

func TestAWaitNeverShowsASecretsValues(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "s", Annotations: map[string]string{"k": "hunter2"}}})
	const args = "wait secret/s --for jsonpath={.metadata.annotations.k"
	for _, p := range []*process{c.start(args + "}=x"), c.start(args + "[?(@.a)]}")} {
		if p.await("(hidden)", 1); strings.Contains(p.err.String(), "hunter2") {
			t.Errorf("a value is shown: %s", &p.err)
		}
	}
}

func TestObjectsCanBeLeftOutAndOneKindCanHaveItsOwnGoal(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(deployment("a", 2, 1), configMap("a", ""))
	manifest := input(mapInJSON + "\n---\n" + document("apps/v1", "Deployment", "---\n") + document("toys.example.com/v1", "Widget", ""))
	wait := func(args string) *process {
		return start(t, "wait -f - --timeout 0 --kubeconfig "+c.kubeconfig+" "+args, manifest)
	}
	wait("--exclude widget,deploy/a").exits(exitOK)
	wait("--exclude widget --for deploy:create").exits(exitOK)
	wait("--exclude widget --for rollout --for cm:create").exits(exitFailure).await("deployment.apps/a in prod: 1 of 2 replicas updated", 2)
	wait("--exclude deplyo").fails(exitUsage, "but it has deployments.apps")
	wait("--for sts:create").fails(exitUsage, "none of the objects")
	c.start("wait all,cm --exclude deploy --timeout 0").exits(exitOK)

	const want = `{"apiVersion":"v1","kind":"ConfigMap","namespace":"prod","name":"a","state":"ready","assumed":true,"reason":"it exists"}
{"apiVersion":"apps/v1","kind":"Deployment","namespace":"prod","name":"a","state":"in progress","reason":"1 of 2 replicas updated"}
`
	if p := wait("--exclude widget --exclude deploy/b -o json").exits(exitFailure); p.out.String() != want {
		t.Errorf("got %s", &p.out)
	}
}
