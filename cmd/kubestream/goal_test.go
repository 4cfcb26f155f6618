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

	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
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
	p := c.start("wait deploy web --for rollout", onTerminal).await("waiting: deployment.apps/web does not exist in prod", 1)
	c.put(deployment("web", 1, 2))
	p.await("prod/web: its controller has not seen generation 2 yet", 1)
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
	some := c.start("wait deploy --all --for rollout", onTerminal).await("1 of 2 deployments ready", 1)
	none := c.start("wait deploy -l app=gone --for rollout --timeout 5s")
	slow := c.start("wait deploy/b --for rollout --timeout 5s")
	half := c.start("wait deploy/a -n prod -n dev --for rollout --timeout 5s")

	none.fails(exitFailure, "timed out after 5s: no deployment.apps matches the selection in prod")
	half.fails(exitFailure, "deployment.apps/a does not exist in dev")
	slow.exits(exitFailure).await("prod/b: 1 of 2 replicas updated\n", 1)
	c.remove(deployment("b", 0, 0))
	some.exits(exitOK).await("deployment.apps/a condition met\n", 1)
}

func TestWhatWasReadyOnlyDuringAnOutageIsNotASuccess(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(deployment("web", 2, 0))
	p := c.start("wait deploy/web --for rollout", onTerminal).await("0 of 2", 1)
	c.Down()
	p.await("stale", 1)
	c.put(deployment("web", 2, 2), deployment("web", 2, 1))
	must(t, c.Up())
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
		"deploy --for rollout":                                                     "error: deployment.apps prod/web: it exceeded its progress deadline",
		"job/migrate --for condition=Complete":                                     `the Job failed: BackoffLimitExceeded: \x1b[2J`,
		"job/migrate --for condition=Complete --fail-on condition=Failed":          "Failed is True: BackoffLimitExceeded",
		"widget/a --for condition=Ready --fail-on jsonpath={.status.phase}=Broken": "{.status.phase} is Broken",
	} {
		c.start("wait "+args).fails(exitFailure, want)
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
	c.start("wait pod/b --for delete --timeout 3s").exits(exitFailure).await("prod/b  it is terminating, with the finalizers example.com/hold", 1)

	all := c.start("wait pods -l app=web --for delete", onTerminal).await("to be deleted: 2", 1)
	one := c.start("wait pod/a --for delete", onTerminal).await("to be deleted: 1", 1)
	c.Down()
	one.await("stale", 1)
	c.remove(readyPod("a"))
	c.remove(readyPod("b"))
	c.put(readyPod("a"))
	must(t, c.Up())
	one.exits(exitOK)
	all.await("to be deleted: 1", 1)
	c.remove(readyPod("a"))
	all.exits(exitOK)
}

const sampleStatus = `phase: Running, replicas: 3, done: false, empty: [], none: null, mixed: [null, 1, {a: null}], ingress: [{ip: 192.0.2.1}],
  conditions: [{type: Ready, status: 'True'}, {type: Old, status: 'False'}]`

var jsonPaths = map[string]string{
	"{.status.phase}=Running": "ready", "status.phase='Running'": "ready", "{status.phase}= Running": "ready", ".status.phase": "ready",
	"{.status.replicas}=3": "ready", "{.status.done}=false": "ready", "{.status.ingress}": "ready", "{.status.empty}": "ready",
	`{.metadata.labels.a\.b/c}=d`: "ready", "{..ip}=192.0.2.1": "ready", `{.status.conditions[?(@.type=="Ready")].status}=True`: "ready",

	"{.status.phase}=running": "in progress", "{.status.absent.too}": "in progress", "{.status.empty[0]}": "in progress",
	`{.status.conditions[?(@.type=="New")].status}`: "in progress",

	"{.status.conditions[*].status}=True": "failed", "{.status.ingress}=x": "failed", "{.status.phase[0]}": "failed",
}

func TestAJSONPathMatchesAsInKubectlOnTheFieldsThatAreDecoded(t *testing.T) {
	t.Parallel()
	c := newCluster(t, widgets)
	sample := widget(t, sampleStatus)
	c.put(sample)
	for text, want := range jsonPaths {
		rule, err := jsonPathRule(text)
		must(t, err)
		if got := rule.Of(sample); got.State.String() != want {
			t.Errorf("%s: got %v, want %s", text, got, want)
		}
		if want == "ready" && !strings.Contains(text, " ") {
			c.start("wait widget/a --for jsonpath=" + text).exits(exitOK)
		}
	}
}

func TestAWaitNeverShowsASecretsValues(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "s", Annotations: map[string]string{"k": "hunter2"}}})
	const args = "wait secret/s --for jsonpath={.metadata.annotations.k"
	for _, p := range []*process{c.start(args+"}=x", onTerminal), c.start(args + "[?(@.a)]}")} {
		if p.await("(hidden)", 1); strings.Contains(p.err.String(), "hunter2") {
			t.Errorf("a value is shown: %s", &p.err)
		}
	}
}

func FuzzAJSONPathIsRefusedOrJudgesTheDecodedFieldsAsTheWhole(f *testing.F) {
	for text := range jsonPaths {
		f.Add(text)
	}
	sample := widget(f, sampleStatus)
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := parseRule("--for", "jsonpath="+text, forForms)
		if err != nil {
			return
		}
		paths, err := kube.ParsePaths(strings.Join(rule.Fields, ","))
		must(t, err)
		whole, part := rule.Judge(sample), rule.Judge(paths.Pick(sample))
		// A wildcard visits a map in random order, so it may meet a different mistake each time.
		if whole.State != part.State && !strings.Contains(text, "*") && !strings.Contains(text, "..") {
			t.Errorf("%q: %v, but with only %v: %v", text, whole, rule.Fields, part)
		}
	})
}
