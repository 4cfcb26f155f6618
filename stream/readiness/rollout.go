package readiness

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Rollout returns the rule for the built-in workloads. For the first three kinds it
// agrees with kubectl rollout status.
//
//   - A Deployment is ready when all its replicas are updated and available, and no old
//     one is left. It has failed when it has exceeded its progress deadline.
//   - A StatefulSet is ready when all its pods are ready, and those from its partition
//     upwards are updated.
//   - A DaemonSet is ready when every node that should run it has an updated, available pod.
//   - A Job is ready when it is complete, and has failed when its Failed condition is true.
//
// A StatefulSet or DaemonSet with the OnDelete strategy has no rollout to wait for, and
// neither has any other kind. Their verdict is Failed, and the reason says why.
func Rollout() Rule {
	return Rule{
		Fields: []string{
			"metadata.generation", "spec.replicas", "spec.paused", "spec.suspend", "spec.updateStrategy",
			"status.observedGeneration", "status.conditions",
			"status.replicas", "status.updatedReplicas", "status.readyReplicas", "status.availableReplicas",
			"status.currentRevision", "status.updateRevision",
			"status.desiredNumberScheduled", "status.updatedNumberScheduled", "status.numberAvailable",
			"status.active", "status.succeeded", "status.failed",
		},
		Judge: func(u *unstructured.Unstructured) Verdict {
			switch kind := u.GroupVersionKind().GroupKind().String(); kind {
			case "Deployment.apps":
				return rolledOut(u.Object, deployment)
			case "StatefulSet.apps":
				return rolledOut(u.Object, statefulSet)
			case "DaemonSet.apps":
				return rolledOut(u.Object, daemonSet)
			case "Job.batch":
				return job(u.Object)
			default:
				return verdict(Failed, "the kind %q has no rollout; wait for one of its conditions", kind)
			}
		},
	}
}

// rolledOut calls judge only if the status describes the current spec.
func rolledOut(o fields, judge func(fields) Verdict) Verdict {
	if strategy := o.text("spec", "updateStrategy", "type"); strategy != "" && strategy != "RollingUpdate" {
		return verdict(Failed, "its update strategy is %s, so there is no rollout to wait for", strategy)
	}
	generation, observed := o.count("metadata", "generation"), o.count("status", "observedGeneration")
	if observed < generation {
		return verdict(InProgress, "its controller has not seen generation %d yet", generation)
	}
	return judge(o)
}

func deployment(o fields) Verdict {
	if c := o.condition("Progressing"); c.text("reason") == "ProgressDeadlineExceeded" {
		return Verdict{Failed, join("it exceeded its progress deadline", c.text("message"))}
	}
	wanted, total := wantedReplicas(o), o.count("status", "replicas")
	updated, available := o.count("status", "updatedReplicas"), o.count("status", "availableReplicas")

	var v Verdict
	switch {
	case updated < wanted:
		v = verdict(InProgress, "%d of %d replicas updated", updated, wanted)
	case total > updated:
		v = verdict(InProgress, "%d of %d replicas are still old", total-updated, total)
	case available < updated:
		v = verdict(InProgress, "%d of %d updated replicas available", available, updated)
	default:
		return verdict(Ready, "%d of %d replicas updated and available", updated, wanted)
	}
	if o.value("spec", "paused") == true {
		v.Reason = join(v.Reason, "it is paused")
	}
	if c := o.condition("ReplicaFailure"); c.isTrue() { // such as a quota that is used up
		v.Reason = join(v.Reason, c.explanation())
	}
	return v
}

func statefulSet(o fields) Verdict {
	wanted, ready, updated := wantedReplicas(o), o.count("status", "readyReplicas"), o.count("status", "updatedReplicas")
	// The pods below the partition keep their old revision on purpose.
	toUpdate := max(wanted-o.count("spec", "updateStrategy", "rollingUpdate", "partition"), 0)
	hasPartition := o.value("spec", "updateStrategy", "rollingUpdate") != nil

	switch {
	case ready < wanted:
		return verdict(InProgress, "%d of %d pods ready", ready, wanted)
	case hasPartition && updated < toUpdate:
		return verdict(InProgress, "%d of %d pods updated", updated, toUpdate)
	case !hasPartition && o.text("status", "currentRevision") != o.text("status", "updateRevision"):
		return verdict(InProgress, "%d of %d pods at revision %s", updated, wanted, o.text("status", "updateRevision"))
	default:
		return verdict(Ready, "%d of %d pods ready, %d updated", ready, wanted, updated)
	}
}

func daemonSet(o fields) Verdict {
	wanted := o.count("status", "desiredNumberScheduled")
	updated, available := o.count("status", "updatedNumberScheduled"), o.count("status", "numberAvailable")
	switch {
	case updated < wanted:
		return verdict(InProgress, "%d of %d pods updated", updated, wanted)
	case available < wanted:
		return verdict(InProgress, "%d of %d updated pods available", available, wanted)
	default:
		return verdict(Ready, "%d of %d pods updated and available", available, wanted)
	}
}

// job needs no generation: a Job's status has none, and a Job that has finished stays finished.
func job(o fields) Verdict {
	failed, failing := o.condition("Failed"), o.condition("FailureTarget")
	switch {
	case failed.isTrue():
		return Verdict{Failed, join("the Job failed", failed.explanation())}
	case o.condition("Complete").isTrue():
		return verdict(Ready, "the Job is complete")
	case failing.isTrue():
		return Verdict{InProgress, join("the Job is stopping its pods, and will then fail", failing.explanation())}
	case o.value("spec", "suspend") == true:
		return verdict(InProgress, "the Job is suspended")
	default:
		return verdict(InProgress, "its pods: %d active, %d succeeded, %d failed",
			o.count("status", "active"), o.count("status", "succeeded"), o.count("status", "failed"))
	}
}

func wantedReplicas(o fields) int64 {
	if n, set := o.number("spec", "replicas"); set {
		return n
	}
	return 1 // the API's default
}
