package readiness

import (
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	// reactionTime is how long a working controller may take to write its next status.
	reactionTime = 3 * time.Second
	// slowReactionTime is the same for a controller that has not answered a change yet, and may never need to.
	slowReactionTime = 10 * time.Second
	// busyReactionTime is the same for a controller that is known to have work left, and may be behind.
	busyReactionTime = 30 * time.Second
)

// Rollout returns the rule for the built-in workloads.
//
//   - A Deployment is ready when all its replicas are updated and available, and no other
//     is left. It has failed when it has exceeded its progress deadline.
//   - A StatefulSet is ready when all its pods are available, no other is left, and those from
//     its partition upwards are updated.
//   - A DaemonSet is ready when every node that should run it has an updated, available pod.
//   - A Job is ready when it is complete, and has failed when its Failed condition is true.
//
// A status that was written for an older generation counts neither as ready nor as failed.
//
// A StatefulSet or DaemonSet with the OnDelete strategy has no rollout to wait for, and
// neither has any other kind. Their verdict is Failed, and the reason says why.
func Rollout() Rule {
	return Rule{Fields: workloadFields(), Judge: func(u *unstructured.Unstructured) Verdict {
		o := fields(u.Object)
		judge := workloads[o.kind()]
		switch {
		case judge == nil:
			return verdict(Failed, "the kind %q has no rollout; wait for one of its conditions", o.kind())
		case updatesOnDelete(o):
			return verdict(Failed, "its update strategy is OnDelete, so there is no rollout to wait for")
		default:
			return inLife(o, judge(o), true, false)
		}
	}}
}

var workloads = map[string]func(fields) Verdict{
	"Deployment.apps":  onceObserved(deployment),
	"StatefulSet.apps": onceObserved(statefulSet),
	"DaemonSet.apps":   onceObserved(daemonSet),
	"Job.batch":        job,
}

func workloadFields() []string {
	return append(lifeFields(),
		"metadata.generation", "metadata.managedFields.time", "metadata.managedFields.fieldsV1.f:spec.f:template",
		"spec.replicas", "spec.paused", "spec.suspend", "spec.updateStrategy", "spec.minReadySeconds",
		"status.observedGeneration", "status.replicas", "status.updatedReplicas", "status.readyReplicas", "status.availableReplicas",
		"status.currentRevision", "status.updateRevision",
		"status.desiredNumberScheduled", "status.updatedNumberScheduled", "status.numberAvailable",
		"status.active", "status.succeeded", "status.failed",
	)
}

// onceObserved calls judge only if the status describes the current spec.
func onceObserved(judge func(fields) Verdict) func(fields) Verdict {
	return func(o fields) Verdict {
		if generation := o.count("metadata", "generation"); o.count("status", "observedGeneration") < generation {
			return verdict(InProgress, "its controller has not seen generation %d yet", generation)
		}
		return judge(o)
	}
}

func deployment(o fields) Verdict {
	wanted, total := wantedReplicas(o), o.count("status", "replicas")
	updated, available := o.count("status", "updatedReplicas"), o.count("status", "availableReplicas")

	var v Verdict
	switch {
	case updated < wanted:
		v = verdict(InProgress, "%d of %d replicas updated", updated, wanted)
	case total > updated:
		v = verdict(InProgress, "%d of %d replicas are still old", total-updated, total)
	case total > wanted:
		v = surplus(total, wanted)
	case available < updated:
		v = verdict(InProgress, "%d of %d updated replicas available", available, updated)
	default:
		return verdict(Ready, "%d of %d replicas updated and available", updated, wanted)
	}
	if c := o.condition("Progressing"); c.text("reason") == "ProgressDeadlineExceeded" {
		v = pastDeadline(o, c)
	}
	if o.value("spec", "paused") == true {
		v.Reason = join(v.Reason, "it is paused")
	}
	return withReplicaFailure(o, v)
}

// pastDeadline judges a Deployment whose condition says that the deadline has passed.
//
// That condition has no generation. After a rollback, the controller copies it into the status
// of the new generation, and replaces it only when a pod has come or gone. The managed fields
// show whether the template was written after the condition. A change that only removes fields
// shows there only as a later write of the status, which can have other reasons. Their times are
// whole seconds, so the controller gets a moment to react in any case.
func pastDeadline(o, condition fields) Verdict {
	v := Verdict{State: Failed, Reason: join("it exceeded its progress deadline", condition.text("message")), Patience: reactionTime}
	passed := condition.time("lastUpdateTime")
	for _, write := range o.list("metadata", "managedFields") {
		switch at := write.time("time"); {
		case passed.IsZero(), at.Before(passed):
		case write.value("fieldsV1", "f:spec", "f:template") != nil:
			const reason = "it has made no progress since it exceeded its progress deadline and was changed"
			return Verdict{State: InProgress, Reason: reason, Patience: busyReactionTime}
		case at.After(passed):
			v.Patience = busyReactionTime
		}
	}
	return v
}

func replicaSet(o fields) Verdict {
	wanted, total, available := wantedReplicas(o), o.count("status", "replicas"), o.count("status", "availableReplicas")
	v := verdict(InProgress, "%d of %d replicas available", available, wanted)
	switch {
	case total > wanted:
		v = surplus(total, wanted)
	case available >= wanted:
		return because(Ready, v.Reason)
	}
	return withReplicaFailure(o, v)
}

// withReplicaFailure adds why pods cannot be created, such as a quota that is used up.
func withReplicaFailure(o fields, v Verdict) Verdict {
	if c := o.condition("ReplicaFailure"); c.isTrue() {
		v.Reason = join(v.Reason, c.explanation())
	}
	return v
}

func statefulSet(o fields) Verdict {
	wanted, total := wantedReplicas(o), o.count("status", "replicas")
	ready, available, updated := o.count("status", "readyReplicas"), o.count("status", "availableReplicas"), o.count("status", "updatedReplicas")
	// The pods below the partition keep their old revision on purpose.
	toUpdate := max(wanted-o.count("spec", "updateStrategy", "rollingUpdate", "partition"), 0)
	if revision := o.text("status", "updateRevision"); revision != "" && revision == o.text("status", "currentRevision") {
		// After a rollback, the pods below the partition count as updated too, and could stand in for one that is not.
		toUpdate = wanted
	}
	hasPartition := o.value("spec", "updateStrategy", "rollingUpdate") != nil

	switch {
	case ready < wanted:
		return verdict(InProgress, "%d of %d pods ready", ready, wanted)
	case total > wanted:
		return surplus(total, wanted)
	case available < wanted && o.count("spec", "minReadySeconds") > 0: // older servers have neither field
		return verdict(InProgress, "%d of %d pods available", available, wanted)
	case updatesOnDelete(o):
	case updated < toUpdate:
		return verdict(InProgress, "%d of %d pods updated", updated, toUpdate)
	case !hasPartition && o.text("status", "currentRevision") != o.text("status", "updateRevision"):
		return verdict(InProgress, "%d of %d pods at revision %s", updated, wanted, o.text("status", "updateRevision"))
	}
	return verdict(Ready, "%d of %d pods ready, %d updated", ready, wanted, updated)
}

func daemonSet(o fields) Verdict {
	wanted := o.count("status", "desiredNumberScheduled")
	updated, available := o.count("status", "updatedNumberScheduled"), o.count("status", "numberAvailable")
	switch {
	case updated < wanted && !updatesOnDelete(o):
		return verdict(InProgress, "%d of %d pods updated", updated, wanted)
	case available < wanted:
		return verdict(InProgress, "%d of %d pods available", available, wanted)
	default:
		return verdict(Ready, "%d of %d pods available, %d updated", available, wanted, updated)
	}
}

// job needs no generation: a Job's status has none, and a Job that has finished stays finished.
func job(o fields) Verdict {
	failed, failing := o.condition("Failed"), o.condition("FailureTarget")
	switch {
	case failed.isTrue():
		return because(Failed, "the Job failed", failed.explanation())
	case o.condition("Complete").isTrue():
		return verdict(Ready, "the Job is complete")
	case failing.isTrue():
		return because(InProgress, "the Job is stopping its pods, and will then fail", failing.explanation())
	case o.value("spec", "suspend") == true:
		return verdict(InProgress, "the Job is suspended")
	default:
		return verdict(InProgress, "its pods: %d active, %d succeeded, %d failed",
			o.count("status", "active"), o.count("status", "succeeded"), o.count("status", "failed"))
	}
}

func surplus(total, wanted int64) Verdict {
	return verdict(InProgress, "it is scaling down from %d replicas to %d", total, wanted)
}

func updatesOnDelete(o fields) bool { return o.text("spec", "updateStrategy", "type") == "OnDelete" }

func wantedReplicas(o fields) int64 {
	if n, set := o.number("spec", "replicas"); set {
		return n
	}
	return 1 // the API's default
}
