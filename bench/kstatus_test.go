package bench_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/kubestream/kubestream/stream/readiness"
)

// A difference is a kind of object on which we disagree with kstatus on purpose. docs/readiness.md lists them.
type difference struct {
	why          string
	object       string // a pattern for its YAML
	theirs, ours readiness.State
}

var differences = []difference{
	{"a running Job is not ready", `kind: Job.*startTime: now, conditions: \[(\]|.type: FailureTarget)`, readiness.Ready, readiness.InProgress},
	{"a complete Job stays ready while it is removed", `kind: Job.*deletionTimestamp.*Complete`, readiness.InProgress, readiness.Ready},
	{"a failed Job stays failed while it is removed", `kind: Job.*deletionTimestamp.*Failed`, readiness.InProgress, readiness.Failed},
	{"a load balancer needs an address", `type: LoadBalancer.*ingress: \[\]`, readiness.Ready, readiness.InProgress},
	{"a failed pod has failed", `kind: Pod,.*phase: Failed`, readiness.Ready, readiness.Failed},
	{"a pod may still recover", `CrashLoopBackOff|Unschedulable`, readiness.Failed, readiness.InProgress},
	{"OnDelete still needs ready pods", `kind: StatefulSet.*OnDelete`, readiness.Ready, readiness.InProgress},
	{"OnDelete needs no updated pods", `kind: DaemonSet.*OnDelete`, readiness.InProgress, readiness.Ready},
	{"a StatefulSet honours minReadySeconds", `kind: StatefulSet.*minReadySeconds`, readiness.Ready, readiness.InProgress},
	{"a StatefulSet is not ready during a rollback", `kind: StatefulSet.*currentRevision: old, updateRevision: old`, readiness.Ready, readiness.InProgress},
	{"a phase or a good condition counts", `kind: Widget.*(phase: Degraded|type: Available)`, readiness.Ready, readiness.InProgress},
	{"a deadline from before a rollback is no failure", `f:template.*ProgressDeadlineExceeded`, readiness.Failed, readiness.InProgress},
	{"an old Ready condition does not count", `type: Ready, status: 'True', observedGeneration: 1`, readiness.Ready, readiness.InProgress},
	{"an old Stalled condition does not count", `type: Stalled, status: 'True', observedGeneration: 1`, readiness.Failed, readiness.InProgress},
}

// each returns every text that has one of the choices from each list.
func each(lists ...[]string) []string {
	texts := []string{""}
	for _, choices := range lists {
		var longer []string
		for _, text := range texts {
			for _, choice := range choices {
				longer = append(longer, text+choice)
			}
		}
		texts = longer
	}
	return texts
}

func oneOf(choices ...string) []string { return choices }

// eachCount calls format with all counts of up to three pods that a controller can report.
func eachCount(format func(total, updated, ready, available int) []string) (texts []string) {
	for total := range 4 {
		for updated := range total + 1 {
			for ready := range total + 1 {
				for available := range ready + 1 {
					texts = append(texts, format(total, updated, ready, available)...)
				}
			}
		}
	}
	return texts
}

// bodies has specs and statuses for each kind. Every object is at generation 2, and every workload wants two pods.
func bodies() map[string][]string {
	observed := oneOf("status: {observedGeneration: 1, ", "status: {observedGeneration: 2, ")
	const counts = "replicas: %d, updatedReplicas: %d, readyReplicas: %d, availableReplicas: %d, "
	isTrue := func(condition string) string { return "{type: " + condition + ", status: 'True'}" }

	return map[string][]string{
		"apps/v1 Deployment": each(oneOf("spec: {replicas: 2, progressDeadlineSeconds: 600}, "), observed, eachCount(func(total, updated, ready, available int) []string {
			progress := oneOf("status: 'True', reason: ReplicaSetUpdated", "status: 'False', reason: ProgressDeadlineExceeded")
			if total == 2 && updated == 2 && available == 2 {
				progress = oneOf("status: 'True', reason: NewReplicaSetAvailable")
			}
			start := fmt.Sprintf(counts+"conditions: [{type: Available, status: '%s'}, ", total, updated, ready, available, []string{"False", "True"}[available/2])
			return each(oneOf(start+"{type: Progressing, lastUpdateTime: '2020-01-01T00:00:00Z', "), progress, oneOf("}]}"))
		})),
		"apps/v1 StatefulSet": eachCount(func(total, updated, ready, available int) []string {
			spec, current, revision := "spec: {replicas: 2, ", total-updated, "old"
			if available < ready {
				spec += "minReadySeconds: 5, "
			}
			if updated == total && ready == total {
				current, revision = total, "new"
			}
			strategies := oneOf("type: RollingUpdate", "rollingUpdate: {partition: 0}", "rollingUpdate: {partition: 1}", "type: OnDelete")
			const status = counts + "currentReplicas: %d, currentRevision: %s, updateRevision: %s}"
			rolledOut, rolledBack := fmt.Sprintf(status, total, updated, ready, available, current, revision, "new"), fmt.Sprintf(status, total, updated, ready, available, updated, "old", "old")
			return each(oneOf(spec+"updateStrategy: {"), strategies, oneOf("}}, "), observed, oneOf(rolledOut, rolledBack))
		}),
		"apps/v1 DaemonSet": each(oneOf("", "spec: {updateStrategy: {type: OnDelete}}, "), observed, eachCount(func(total, updated, ready, available int) []string {
			const format = "desiredNumberScheduled: 3, currentNumberScheduled: %d, updatedNumberScheduled: %d, numberReady: %d, numberAvailable: %d}"
			return oneOf(fmt.Sprintf(format, total, updated, ready, available))
		})),
		"apps/v1 ReplicaSet": each(oneOf("spec: {replicas: 2}, "), observed, eachCount(func(total, _, ready, available int) []string {
			return oneOf(fmt.Sprintf("replicas: %d, fullyLabeledReplicas: %[1]d, readyReplicas: %d, availableReplicas: %d}", total, ready, available))
		})),
		"batch/v1 Job": append(
			each(oneOf("status: {startTime: now, conditions: ["), oneOf("", isTrue("Complete"), isTrue("Failed"), isTrue("FailureTarget")), oneOf("]}")),
			"", "spec: {suspend: true}, status: {conditions: ["+isTrue("Suspended")+"]}"),
		"v1 Pod": each(oneOf("status: {"), oneOf(
			"", "phase: Pending", "phase: Running", "phase: Succeeded", "phase: Failed", "phase: Running, conditions: ["+isTrue("Ready")+"]",
			"phase: Pending, conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]",
			"phase: Running, containerStatuses: [{name: app, state: {waiting: {reason: CrashLoopBackOff}}}]",
		), oneOf("}")),
		"v1 Service": each(oneOf("spec: {clusterIP: 10.0.0.1, type: "), oneOf("ClusterIP", "NodePort", "LoadBalancer"),
			oneOf("}, status: {loadBalancer: {ingress: ["), oneOf("", "{ip: 192.0.2.1}", "{hostname: lb}"), oneOf("]}}")),
		"v1 PersistentVolumeClaim":      oneOf("", "status: {phase: Pending}", "status: {phase: Bound}", "status: {phase: Lost}"),
		"v1 ConfigMap":                  oneOf(""),
		"batch/v1 CronJob":              oneOf(""),
		"networking.k8s.io/v1 Ingress":  oneOf(""),
		"policy/v1 PodDisruptionBudget": each(observed, oneOf("}")),
		"apiextensions.k8s.io/v1 CustomResourceDefinition": each(oneOf("status: {conditions: ["), oneOf(
			"", isTrue("NamesAccepted")+", "+isTrue("Established"), isTrue("NamesAccepted")+", {type: Established, status: 'False', reason: Installing}",
			"{type: NamesAccepted, status: 'False'}, {type: Established, status: 'False', reason: NotAccepted}",
		), oneOf("]}")),
		"toys.example.com/v1 Widget": each(append(observed, "status: {"), oneOf("", "phase: Degraded, "), oneOf("conditions: [", "conditions: [{type: Available, status: 'False'}, "),
			oneOf("", isTrue("Reconciling")+", ", "{type: Reconciling, status: 'False'}, "),
			oneOf("", isTrue("Stalled")+", ", "{type: Stalled, status: 'False'}, ", "{type: Stalled, status: 'True', observedGeneration: 1}, "),
			oneOf("", isTrue("Ready"), "{type: Ready, status: 'False'}", "{type: Ready, status: Unknown}", "{type: Ready, status: 'True', observedGeneration: 1}"),
			oneOf("]}")),
	}
}

func TestVerdictsDifferFromThoseOfKstatusOnlyOnPurpose(t *testing.T) {
	states := map[status.Status]readiness.State{status.CurrentStatus: readiness.Ready, status.FailedStatus: readiness.Failed}
	metadata := oneOf("", "deletionTimestamp: '2020-01-01T00:00:00Z'", "managedFields: [{time: '2020-01-01T00:00:09Z', fieldsV1: {'f:spec': {'f:template': {}}}}]")
	var patterns []*regexp.Regexp
	for _, d := range differences {
		patterns = append(patterns, regexp.MustCompile(d.object))
	}

	rule, objects, seen := readiness.Default(), 0, map[string]int{}
	for kind, bodies := range bodies() {
		apiVersion, kind, _ := strings.Cut(kind, " ")
		start := fmt.Sprintf("apiVersion: %s, kind: %s, metadata: {generation: 2, ", apiVersion, kind)
	texts:
		for _, text := range each(oneOf(start), metadata, oneOf("}, "), bodies) {
			var u unstructured.Unstructured
			if err := yaml.Unmarshal([]byte("{"+text+"}"), &u.Object); err != nil {
				t.Fatalf("%s: %v", text, err)
			}
			theirs, err := status.Compute(&u)
			if err != nil {
				t.Fatalf("%s: %v", text, err)
			}
			ours := rule.Judge(&u)
			if objects++; ours.State == states[theirs.Status] {
				continue
			}
			for i, d := range differences {
				if d.theirs == states[theirs.Status] && d.ours == ours.State && patterns[i].MatchString(text) {
					seen[d.why]++
					continue texts
				}
			}
			t.Errorf("%s\nkstatus: %s: %s\nours:    %s", text, theirs.Status, theirs.Message, ours)
		}
	}
	for _, d := range differences {
		if seen[d.why] == 0 {
			t.Errorf("no object shows the difference %q", d.why)
		}
	}
	t.Logf("%d objects; the differences: %v", objects, seen)
}
