package readiness_test

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/readiness"
)

// judges checks the verdict of an object at generation 2. It must be the same when
// the object has only the fields that the rule asks for.
func judges(t *testing.T, rule readiness.Rule, apiVersionAndKind, body, want string) {
	t.Helper()
	apiVersion, kind, _ := strings.Cut(apiVersionAndKind, " ")
	whole := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte("{"+body+"}"), &whole.Object); err != nil {
		t.Fatal(err)
	}
	whole.SetGeneration(2)
	paths, err := kube.ParsePaths(strings.Join(rule.Fields, ","))
	if err != nil {
		t.Fatal(err)
	}
	for _, o := range []*unstructured.Unstructured{paths.Pick(whole), whole} {
		o.SetAPIVersion(apiVersion)
		o.SetKind(kind)
		if got := rule.Of(o).String(); got != want {
			t.Errorf("%s {%s}:\n got %s\nwant %s", kind, body, got, want)
		}
	}
}

func TestADeploymentIsReadyWhenOnlyNewAvailableReplicasAreLeft(t *testing.T) {
	const timedOut = "conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded, message: too slow}]"
	for status, want := range map[string]string{
		"": "in progress: its controller has not seen generation 2 yet",
		"observedGeneration: 1, replicas: 3, updatedReplicas: 3, availableReplicas: 3":                   "in progress: its controller has not seen generation 2 yet",
		"observedGeneration: 1, " + timedOut:                                                             "in progress: its controller has not seen generation 2 yet",
		"observedGeneration: 2, " + timedOut:                                                             "failed: it exceeded its progress deadline: too slow",
		"observedGeneration: 2, replicas: 4, updatedReplicas: 1, availableReplicas: 3":                   "in progress: 1 of 3 replicas updated",
		"observedGeneration: 2, replicas: 4, updatedReplicas: 3, availableReplicas: 3":                   "in progress: 1 of 4 replicas are still old",
		"observedGeneration: 2, replicas: 3, updatedReplicas: 3, availableReplicas: 2":                   "in progress: 2 of 3 updated replicas available",
		"observedGeneration: 2, replicas: 3, updatedReplicas: 3, availableReplicas: 3":                   "ready: 3 of 3 replicas updated and available",
		"observedGeneration: 2, conditions: [{type: ReplicaFailure, status: 'True', message: no quota}]": "in progress: 0 of 3 replicas updated: no quota",
	} {
		judges(t, readiness.Rollout(), "apps/v1 Deployment", "spec: {replicas: 3}, status: {"+status+"}", want)
	}
	judges(t, readiness.Rollout(), "apps/v1 Deployment", "spec: {replicas: 0}, status: {observedGeneration: 2}", "ready: 0 of 0 replicas updated and available")
	judges(t, readiness.Rollout(), "apps/v1 Deployment", "spec: {paused: true}, status: {observedGeneration: 2}", "in progress: 0 of 1 replicas updated: it is paused")
}

func TestAStatefulSetIsReadyWhenThePodsFromItsPartitionAreUpdated(t *testing.T) {
	const revisions = "currentRevision: a, updateRevision: b, "
	for _, c := range []struct{ strategy, status, want string }{
		{"rollingUpdate: {partition: 0}", "readyReplicas: 2, updatedReplicas: 3", "in progress: 2 of 3 pods ready"},
		{"rollingUpdate: {partition: 0}", "readyReplicas: 3, updatedReplicas: 2", "in progress: 2 of 3 pods updated"},
		{"rollingUpdate: {partition: 0}", "readyReplicas: 3, updatedReplicas: 3", "ready: 3 of 3 pods ready, 3 updated"},
		{"rollingUpdate: {partition: 2}", revisions + "readyReplicas: 3", "in progress: 0 of 1 pods updated"},
		{"rollingUpdate: {partition: 2}", revisions + "readyReplicas: 3, updatedReplicas: 1", "ready: 3 of 3 pods ready, 1 updated"},
		{"rollingUpdate: {partition: 7}", revisions + "readyReplicas: 3", "ready: 3 of 3 pods ready, 0 updated"},
		{"type: RollingUpdate", revisions + "readyReplicas: 3, updatedReplicas: 3", "in progress: 3 of 3 pods at revision b"},
		{"type: RollingUpdate", "currentRevision: b, updateRevision: b, readyReplicas: 3, updatedReplicas: 3", "ready: 3 of 3 pods ready, 3 updated"},
		{"type: RollingUpdate", "currentRevision: a, updateRevision: a, readyReplicas: 3, updatedReplicas: 2", "in progress: 2 of 3 pods updated"},
		{"rollingUpdate: {partition: 2}", "currentRevision: a, updateRevision: a, readyReplicas: 3, updatedReplicas: 2", "in progress: 2 of 3 pods updated"},
		{"type: OnDelete", "readyReplicas: 3", "failed: its update strategy is OnDelete, so there is no rollout to wait for"},
	} {
		body := "spec: {replicas: 3, updateStrategy: {" + c.strategy + "}}, status: {observedGeneration: 2, " + c.status + "}"
		judges(t, readiness.Rollout(), "apps/v1 StatefulSet", body, c.want)
	}
}

func TestADaemonSetIsReadyWhenEveryNodeHasAnUpdatedAvailablePod(t *testing.T) {
	for status, want := range map[string]string{
		"observedGeneration: 1, updatedNumberScheduled: 2, numberAvailable: 2": "in progress: its controller has not seen generation 2 yet",
		"observedGeneration: 2, updatedNumberScheduled: 1, numberAvailable: 2": "in progress: 1 of 2 pods updated",
		"observedGeneration: 2, updatedNumberScheduled: 2, numberAvailable: 1": "in progress: 1 of 2 pods available",
		"observedGeneration: 2, updatedNumberScheduled: 2, numberAvailable: 2": "ready: 2 of 2 pods available, 2 updated",
	} {
		judges(t, readiness.Rollout(), "apps/v1 DaemonSet", "status: {desiredNumberScheduled: 2, "+status+"}", want)
	}
}

func TestAJobIsJudgedByItsFinalConditions(t *testing.T) {
	for body, want := range map[string]string{
		"status: {active: 1, succeeded: 3, failed: 2}": "in progress: its pods: 1 active, 3 succeeded, 2 failed",
		"spec: {suspend: true}":                        "in progress: the Job is suspended",
		"status: {conditions: [{type: Failed, status: 'False'}, {type: Complete, status: 'True'}]}": "ready: the Job is complete",
		"status: {conditions: [{type: FailureTarget, status: 'True', reason: DeadlineExceeded}]}":   "in progress: the Job is stopping its pods, and will then fail: DeadlineExceeded",
		"status: {conditions: [{type: Failed, status: 'True', reason: BackoffLimitExceeded}]}":      "failed: the Job failed: BackoffLimitExceeded",
	} {
		judges(t, readiness.Rollout(), "batch/v1 Job", body, want)
	}
}

func TestACustomKindHasNoRolloutWhateverItsName(t *testing.T) {
	judges(t, readiness.Rollout(), "toys.example.com/v1 Deployment", "spec: {}",
		`failed: the kind "Deployment.toys.example.com" has no rollout; wait for one of its conditions`)
}

func TestAConditionCountsUnlessItIsFromAnOlderGeneration(t *testing.T) {
	const old = "in progress: its Ready condition is from generation 1, not 2"
	for status, want := range map[string]string{
		"":                 "in progress: it has no ready condition",
		"conditions: nope": "in progress: it has no ready condition",
		"conditions: [7, {type: Ready, status: true}]":                                              "in progress: it has no ready condition",
		"conditions: [{type: Ready, status: 'True'}]":                                               "ready: Ready is True",
		"conditions: [{type: Ready, status: 'False', reason: Slow, message: soon}]":                 "in progress: Ready is False: Slow: soon",
		"observedGeneration: 1, conditions: [{type: Ready, status: 'True'}]":                        old,
		"observedGeneration: '1', conditions: [{type: Ready, status: 'True'}]":                      old,
		"observedGeneration: 2, conditions: [{type: Ready, status: 'True', observedGeneration: 1}]": old,
		"observedGeneration: 1, conditions: [{type: Ready, status: 'True', observedGeneration: 2}]": "ready: Ready is True",
	} {
		judges(t, readiness.Condition("ready", "true"), "toys.example.com/v1 Widget", "status: {"+status+"}", want)
	}
}

func TestRulesCombine(t *testing.T) {
	rule := readiness.Condition("A", "True").And(readiness.Condition("B", "True").FailOn(readiness.Condition("C", "True")))
	const a, b = "{type: A, status: 'True'}, ", "{type: B, status: 'True'}, "
	for conditions, want := range map[string]string{
		a:                                   "in progress: it has no B condition",
		b:                                   "in progress: it has no A condition",
		a + b:                               "ready: B is True",
		"{type: C, status: 'True'}":         "failed: C is True",
		a + b + "{type: C, status: 'True'}": "failed: C is True",
		a + b + "{type: C, status: 'True', observedGeneration: 1}": "ready: B is True",
	} {
		judges(t, rule, "toys.example.com/v1 Widget", "status: {conditions: ["+conditions+"]}", want)
	}
	if fields := rule.And(readiness.Rule{Judge: rule.Judge}).Fields; fields != nil {
		t.Errorf("one rule reads the whole object, but only %v is decoded", fields)
	}
}

func TestATypedObjectNeedsNoKindAndAMistakeIsAVerdict(t *testing.T) {
	for want, object := range map[string]runtime.Object{
		"has not seen generation 4": &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Generation: 4}},
		"ready: the Job is complete": &batchv1.Job{Status: batchv1.JobStatus{
			Conditions: []batchv1.JobCondition{{Type: batchv1.JobComplete, Status: corev1.ConditionTrue}},
		}},
		"has no rollout":    &corev1.Pod{},
		"the object is nil": (*appsv1.Deployment)(nil),
	} {
		if got := readiness.Rollout().Of(object).String(); !strings.Contains(got, want) {
			t.Errorf("%T: got %q, want %q", object, got, want)
		}
	}
	if got := readiness.Rollout().And(readiness.Rule{}).Of(&corev1.Pod{}); !strings.Contains(got.String(), "failed: the rule has no Judge") {
		t.Errorf("got %v", got)
	}
}

func TestASetFailsWithOneObjectAndIsNotReadyWhileEmpty(t *testing.T) {
	set := map[stream.Key]readiness.Verdict{}
	is := func(want string) {
		t.Helper()
		if got := readiness.All(maps.All(set)).String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	is("in progress: no object matches")
	set[stream.Key{Name: "a"}] = readiness.Verdict{State: readiness.Ready}
	is("ready: 1 of 1 objects ready")
	if got := readiness.All(maps.All(set), stream.Key{Name: "a"}, stream.Key{Name: "b"}).String(); got != "in progress: b: it does not exist" {
		t.Errorf("with a named object missing, got %q", got)
	}
	set[stream.Key{Name: "b"}] = readiness.Verdict{Reason: "slow"}
	is("in progress: b: slow")
	set[stream.Key{Name: "c"}] = readiness.Verdict{State: readiness.Failed, Reason: "broken"}
	is("failed: c: broken")
}

func TestEachKindCanHaveItsOwnRule(t *testing.T) {
	rule := readiness.Default().ForKind("service.", readiness.Exists()).ForKind("Widget", readiness.Condition("Done", "True"))
	const balancer = "spec: {type: LoadBalancer}, status: {phase: Pending}"
	judges(t, rule, "v1 Service", balancer, "ready: it exists")
	judges(t, rule, "serving.example.com/v1 Service", balancer, "in progress: status.phase is Pending")
	judges(t, rule, widget, "", "in progress: it has no Done condition")
}

func TestAStatusHasStableNamesInJSON(t *testing.T) {
	const want = `{"apiVersion":"apps/v1","kind":"Deployment","namespace":"prod","name":"web","state":"in progress","reason":"slow","cause":"no image"}`
	status := readiness.Status{
		Ref:     readiness.Ref{APIVersion: "apps/v1", Kind: "Deployment", Namespace: "prod", Name: "web"},
		Verdict: readiness.Verdict{Reason: "slow"}, Cause: "no image",
	}
	var again readiness.Status
	if got, _ := json.Marshal(status); string(got) != want || json.Unmarshal(got, &again) != nil || again != status {
		t.Errorf("got %s and %#v", got, again)
	}
}
