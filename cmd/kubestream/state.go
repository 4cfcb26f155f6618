package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubestream/kubestream/stream/diff"
	"github.com/kubestream/kubestream/stream/readiness"
)

var defaultRule = readiness.Default()

// stateOf returns what a person looks for first, such as "2/3 ready" or "CrashLoopBackOff", or "" if the object has no state.
func stateOf(o object) string {
	u := &unstructured.Unstructured{Object: o}
	count := func(path ...string) int64 {
		n, _, _ := unstructured.NestedInt64(o, path...)
		return n
	}
	if u.GetDeletionTimestamp() != nil {
		return "Terminating"
	}
	switch kind := u.GroupVersionKind().GroupKind().String(); kind {
	case "Pod":
		return stateOfPod(o)
	case "Deployment.apps", "StatefulSet.apps":
		wanted, updated := count("spec", "replicas"), count("status", "updatedReplicas")
		return stateOfWorkload(u, count("status", "readyReplicas"), wanted, count("status", "replicas")-updated)
	case "DaemonSet.apps":
		outdated := count("status", "currentNumberScheduled") - count("status", "updatedNumberScheduled")
		return stateOfWorkload(u, count("status", "numberReady"), count("status", "desiredNumberScheduled"), outdated)
	case "ReplicaSet.apps", "ReplicationController":
		return stateOfWorkload(u, count("status", "readyReplicas"), count("spec", "replicas"), 0)
	}
	if phase, _, _ := unstructured.NestedString(o, "status", "phase"); phase != "" {
		return phase
	}
	if verdict := defaultRule.Judge(u); !verdict.Assumed {
		return verdict.Reason
	}
	return ""
}

func stateOfWorkload(u *unstructured.Unstructured, ready, wanted, outdated int64) string {
	state := fmt.Sprintf("%d/%d ready", ready, wanted)
	if outdated > 0 {
		state += fmt.Sprintf(", %d old", outdated)
	}
	if verdict := defaultRule.Judge(u); verdict.State == readiness.Failed {
		state += "; " + verdict.Reason
	}
	return state
}

// stateOfPod resembles the columns of kubectl get.
func stateOfPod(o object) string {
	var status corev1.PodStatus
	content, _ := o["status"].(object)
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(content, &status) // an odd field of a recording stays empty
	var ready, restarts int32
	trouble, isReady := status.Reason, false
	for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		restarts += c.RestartCount
		if ended := c.State.Terminated; ended != nil && ended.ExitCode != 0 {
			trouble = cmp.Or(trouble, ended.Reason)
		} else if c.State.Waiting != nil {
			trouble = cmp.Or(trouble, c.State.Waiting.Reason)
		}
	}
	for _, c := range status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			trouble = cmp.Or(trouble, c.Reason)
		}
		isReady = isReady || c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	}
	for _, c := range status.ContainerStatuses {
		if c.Ready {
			ready++
		}
	}
	state := cmp.Or(trouble, string(status.Phase))
	switch containers := len(status.ContainerStatuses); {
	case state != string(corev1.PodRunning):
	case !isReady && int(ready) == containers: // as with a readiness gate, or a node that is lost
		state += ", not ready"
	case containers > 0:
		state += fmt.Sprintf(", %d/%d ready", ready, containers)
	}
	if restarts > 0 {
		state += fmt.Sprintf(", restarts: %d", restarts)
	}
	return state
}

// isTimestamp is true of a change that only notes the time. In a template, a time is how kubectl asks for a restart.
func isTimestamp(c diff.Change) bool {
	isTime := func(value json.RawMessage) bool { return value == nil || json.Unmarshal(value, new(time.Time)) == nil }
	return !c.Hidden && isTime(c.Old) && isTime(c.New) && !strings.HasPrefix(c.Path, "spec.template.") && c.Path != "metadata.deletionTimestamp"
}

// isRoutine is true of what changes along with the fields that a person wants to see.
func isRoutine(c diff.Change) bool {
	return c.Path == "status.observedGeneration" || strings.HasPrefix(c.Path, "metadata.deletion") ||
		strings.HasPrefix(c.Path, "metadata.annotations['deployment.kubernetes.io/") || strings.Contains(c.Path, "last-applied-configuration")
}

func isInStatus(c diff.Change) bool { return strings.HasPrefix(c.Path, "status.") }

// isBusyKind is true of the kinds whose status changes many times in each rollout, mostly in ways that nobody looks for.
func isBusyKind(o object) bool {
	kind := (&unstructured.Unstructured{Object: o}).GroupVersionKind()
	return kind.Group == "apps" || kind.Group == "" && kind.Kind == "Pod"
}
