package readiness_test

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kubestream/kubestream/stream/readiness"
	"github.com/kubestream/kubestream/test/rig/must"
)

// conditions takes each as TYPE=STATUS, TYPE=STATUS/REASON or TYPE=STATUS/REASON/GENERATION.
func conditions(all ...string) string {
	var list []string
	for _, c := range all {
		kind, rest, _ := strings.Cut(c, "=")
		parts := append(strings.Split(rest, "/"), "", "")
		list = append(list, "{type: "+kind+", status: '"+parts[0]+"', reason: '"+parts[1]+"', observedGeneration: "+parts[2]+"}")
	}
	return "conditions: [" + strings.Join(list, ", ") + "]"
}

func TestSignsOfWorkOrOfAFaultKeepACustomResourceInProgress(t *testing.T) {
	for status, want := range map[string]string{
		conditions("Accepted=True", "Programmed=Unknown/Pending"):           "Programmed is Unknown: Pending",
		conditions("Ready=True", "Synced=False"):                            "Synced is False",
		conditions("Ready=True", "Healthy=False"):                           "Healthy is False",
		conditions("Valid=False"):                                           "Valid is False",
		conditions("DNSReady=False"):                                        "DNSReady is False",
		conditions("Available=True", "Degraded=True"):                       "Degraded is True",
		conditions("NotReady=True"):                                         "NotReady is True",
		conditions("Available=True", "Progressing=True/Updating"):           "Progressing is True: Updating",
		conditions("Available=True", "Progressing=False/RolloutAborted"):    "Progressing is False: RolloutAborted",
		conditions("Available=True", "Advertised=False/ZoneNotFound"):       "Advertised is False: ZoneNotFound",
		conditions("Discoverable=False"):                                    "Discoverable is False",
		conditions("Programmed=True//1"):                                    "its conditions are from generation 1, not 2",
		"parents: [{" + conditions("Accepted=True//1") + "}]":               "its conditions are from generation 1, not 2",
		"parents: [{" + conditions("ResolvedRefs=False/BadKind/2") + "}]":   "in status.parents[0], ResolvedRefs is False: BadKind",
		"phase: Degraded, message: no quorum, " + conditions("Ready=True"):  "status.phase is Degraded: no quorum",
		"state: ClusterRollingUpgrade":                                      "status.state is ClusterRollingUpgrade",
		"currentState: Waiting for pods to be ready":                        "status.currentState is Waiting for pods to be ready",
		"sync: {status: OutOfSync}":                                         "status.sync.status is OutOfSync",
		"healthy: false":                                                    "status.healthy is false",
		"errorMessage: no disk":                                             "status.errorMessage is set: no disk",
		"state: 2, reason: no such route":                                   "status.reason is set: no such route",
		"phase: Running, startTime: '2030-01-01T00:00:00Z'":                 "it has started, and status.phase is still Running",
		"racks: {east: {members: 3, readyMembers: 1}}":                      "in status.racks.east, 1 of 3 members are ready",
		"readyReplicas: 3, updatedReplicas: 2, " + conditions("Ready=True"): "status.updatedReplicas is 2 of 3",
		"replicas: 3, updatedReplicas: 3":                                   "0 of 3 replicas are ready",
	} {
		judges(t, readiness.Default(), widget, "spec: {replicas: 3}, status: {"+status+"}", "in progress: "+want)
	}
	judges(t, readiness.Default(), "apiregistration.k8s.io/v1 APIService", "status: {"+conditions("Available=False")+"}", "in progress: Available is False")
}

func TestHarmlessSignsDoNotHoldAnObjectBack(t *testing.T) {
	const silent = "it exists, and does not say whether it is ready"
	for status, want := range map[string]string{
		conditions("Available=True", "Progressing=True/NewReplicaSetAvailable", "Degraded=False/Failures"): "Available is True",
		conditions("Available=True", "UpdateAvailable=False", "Fallback=False/NoErrors"):                   "Available is True",
		conditions("Ready=True", "Active=False", "BackupReady=False", "Warning=True", "Archiving=True"):    "Ready is True",
		conditions("Available=True//2", "Degraded=True//1"):                                                "Available is True",
		conditions("Paused=False"): silent,
		"parents: [{" + conditions("Accepted=False//1") + "}, {" + conditions("Accepted=True//2") + "}]": "in status.parents[1], Accepted is True",
		"phase: Running, history: [{phase: Failed}], lastRun: {state: Error}, lastError: once":           "status.phase is Running",
		"atProvider: {state: pending}, " + conditions("Ready=True"):                                      "Ready is True",
		"phase: ProvisioningSucceeded, failureDomain: east":                                              "status.phase is ProvisioningSucceeded",
		"replicas: 3":                      silent,
		"phase: [1], conditions: 7, ready": silent,
	} {
		judges(t, readiness.Default(), widget, "spec: {replicas: 3}, status: {"+status+"}", "ready: "+want)
	}
	judges(t, readiness.Default(), "policy/v1 PodDisruptionBudget", "status: {"+conditions("DisruptionAllowed=False/InsufficientPods")+"}", "ready: it exists")
}

func TestAControllerGetsTimeForAStatusThatMayBeIncompleteOrOld(t *testing.T) {
	written := func(spec, status string) string {
		return "metadata: {generation: 2, managedFields: [{time: '2030-01-01T00:00:0" + spec + "Z', fieldsV1: {'f:spec': {}}}, " +
			"{time: '2030-01-01T00:00:0" + status + "Z', fieldsV1: {'f:status': {}}}]}, "
	}
	ready := "status: {" + conditions("Ready=True") + "}"
	for _, c := range []struct {
		body     string
		patience time.Duration
		assumed  bool
	}{
		{"", 3 * time.Second, true},
		{"metadata: {generation: 1}, status: {observedGeneration: 1}", 3 * time.Second, true},
		{"status: {" + conditions("Accepted=True") + "}", 3 * time.Second, false},
		{written("1", "2") + ready, 0, false},
		{written("2", "2") + ready, 3 * time.Second, false},
		{written("3", "2") + ready, 10 * time.Second, false},
		{written("3", "2") + "status: {" + conditions("Ready=True//2") + "}", 0, false},
	} {
		u := &unstructured.Unstructured{}
		must.OK(t, yaml.Unmarshal([]byte("{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, "+c.body+"}"), &u.Object))
		rules := []readiness.Rule{readiness.Default()}
		if strings.Contains(c.body, "Ready") {
			rules = append(rules, readiness.Condition("Ready", "True").And(readiness.Exists()), must.Get(readiness.JSONPath("status.conditions[0].status=True")))
		}
		for i, rule := range rules {
			if v := rule.Of(u); v.State != readiness.Ready || v.Patience != c.patience || v.Assumed != c.assumed {
				t.Errorf("rule %d, %s: got %#v", i, c.body, v)
			}
		}
	}
}

func TestAJSONPathIsNotMetByAnOlderGeneration(t *testing.T) {
	phase := must.Get(readiness.JSONPath("status.phase=Running"))
	judges(t, phase, widget, "status: {phase: Running, observedGeneration: 1}", "in progress: its controller has not seen generation 2 yet")
	judges(t, readiness.Exists().FailOn(phase), widget, "status: {phase: Running, observedGeneration: 1}", "ready: it exists")

	const path = `{.status.conditions[?(@.type=="Ready")].status}`
	condition := must.Get(readiness.JSONPath(path + "=True"))
	judges(t, condition, widget, "status: {"+conditions("Ready=True//1")+"}", "in progress: its Ready condition is from generation 1, not 2")
	judges(t, condition, widget, "status: {"+conditions("Other=True//1", "Ready=True//2")+"}", "ready: "+path+" is True")
}
