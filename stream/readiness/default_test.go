package readiness_test

import (
	"testing"

	"github.com/kubestream/kubestream/stream/readiness"
)

const (
	terminating = "metadata: {deletionTimestamp: '2030-01-01T00:00:00Z'}, "
	completeJob = "status: {conditions: [{type: Complete, status: 'True'}]}"
	failedJob   = "status: {conditions: [{type: Failed, status: 'True'}]}"
	widget      = "toys.example.com/v1 Widget"
)

func TestEachKindHasADefaultRule(t *testing.T) {
	const definition, balancer = "apiextensions.k8s.io/v1 CustomResourceDefinition", "spec: {type: LoadBalancer}, "
	const onDelete = "spec: {updateStrategy: {type: OnDelete}}, "
	for _, c := range [][3]string{
		{"v1 ConfigMap", "", "ready: it exists"},
		{"v1 ConfigMap", terminating, "in progress: it is terminating"},
		{"v1 PersistentVolumeClaim", "status: {phase: Pending}", "in progress: it is not bound: Pending"},
		{"v1 PersistentVolumeClaim", "status: {phase: Bound}", "ready: it is bound"},
		{"v1 Service", "spec: {type: NodePort}", "ready: it exists"},
		{"v1 Service", balancer + "status: {loadBalancer: {ingress: [{}]}}", "in progress: its load balancer has no address"},
		{"v1 Service", balancer + "status: {loadBalancer: {ingress: [{hostname: lb}]}}", "ready: its load balancer has the address lb"},
		{"v1 Pod", "status: {phase: Succeeded}", "ready: the pod has succeeded"},
		{"v1 Pod", "status: {phase: Failed, reason: Evicted}", "failed: Failed: Evicted"},
		{"v1 Pod", terminating + "status: {phase: Failed}", "in progress: it is terminating"},
		{definition, "", "in progress: it has no Established condition"},
		{definition, "status: {conditions: [{type: Established, status: 'True'}]}", "ready: Established is True"},
		{definition, "status: {conditions: [{type: NamesAccepted, status: 'False', reason: Taken}]}", "failed: its names are refused: Taken"},
		{"apps/v1 ReplicaSet", "status: {observedGeneration: 2, replicas: 1}", "in progress: 0 of 1 replicas available"},
		{"apps/v1 StatefulSet", onDelete + "status: {observedGeneration: 2, readyReplicas: 1, updateRevision: b}", "ready: 1 of 1 pods ready, 0 updated"},
		{"apps/v1 DaemonSet", onDelete + "status: {observedGeneration: 2, desiredNumberScheduled: 1}", "in progress: 0 of 1 pods available"},
		{widget, "", "ready: it exists, and does not say whether it is ready"},
		{widget, "status: {observedGeneration: 1, conditions: [{type: Stalled, status: 'True'}]}", "in progress: its controller has not seen generation 2 yet"},
		{widget, "status: {conditions: [{type: Stalled, status: 'True', observedGeneration: 1}]}", "in progress: its Stalled condition is from generation 1, not 2"},
		{widget, "status: {conditions: [{type: Ready, status: 'False'}, {type: Stalled, status: 'True'}]}", "failed: Stalled is True"},
		{widget, "status: {conditions: [{type: Ready, status: 'True'}, {type: Reconciling, status: 'True'}]}", "in progress: Reconciling is True"},
		{widget, "status: {conditions: [{type: Ready, status: Unknown}]}", "in progress: Ready is Unknown"},
		{widget, "status: {observedGeneration: 2}", "ready: it exists, and does not say whether it is ready"},
		{widget, "status: {conditions: [{type: Reconciling, status: 'True'}, {type: Ready, status: 'False', message: no chart}]}", "in progress: Reconciling is True; Ready is False: no chart"},
		{widget, "status: {conditions: [{type: Stalled, status: 'True', message: bad}, {type: Ready, status: 'False', message: bad}]}", "failed: Stalled is True: bad"},
		{widget, "spec: {suspend: true}, status: {observedGeneration: -1}", "in progress: its controller has not seen generation 2 yet; spec.suspend is set"},
	} {
		judges(t, readiness.Default(), c[0], c[1], c[2])
	}
}

func TestAWorkloadIsNotReadyUntilItsStatusHasReachedItsSpec(t *testing.T) {
	const three = "status: {observedGeneration: 2, replicas: 3, updatedReplicas: 3, readyReplicas: 3, availableReplicas: 3}"
	for _, kind := range []string{"apps/v1 Deployment", "apps/v1 StatefulSet"} {
		judges(t, readiness.Rollout(), kind, "spec: {replicas: 2}, "+three, "in progress: it is scaling down from 3 replicas to 2")
		judges(t, readiness.Rollout(), kind, terminating+"spec: {replicas: 3}, "+three, "in progress: it is terminating")
	}
	judges(t, readiness.Rollout(), "apps/v1 StatefulSet", "spec: {minReadySeconds: 9}, status: {observedGeneration: 2, readyReplicas: 1}", "in progress: 0 of 1 pods available")
}

// After a rollback, the controller's first status repeats the old condition under the new generation.
func TestADeadlineThatPassedBeforeTheTemplateChangedIsNoFailure(t *testing.T) {
	const (
		status = "status: {observedGeneration: 2, conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded, lastUpdateTime: '2030-01-01T00:00:05Z'}]}"
		failed = "failed: it exceeded its progress deadline"
	)
	for write, want := range map[string]string{
		"time: '2030-01-01T00:00:04Z', fieldsV1: {'f:spec': {'f:template': {}}}": failed,
		"time: '2030-01-01T00:00:06Z', fieldsV1: {'f:spec': {'f:replicas': {}}}": failed,
		"time: '2030-01-01T00:00:05Z', fieldsV1: {'f:spec': {'f:template': {}}}": "in progress: it has made no progress since it exceeded its progress deadline and was changed",
	} {
		judges(t, readiness.Rollout(), "apps/v1 Deployment", "metadata: {managedFields: [{"+write+"}]}, "+status, want)
	}
	judges(t, readiness.Condition("Available", "True"), "apps/v1 Deployment", status, "in progress: it has no Available condition")
}

func TestAFinishedJobKeepsItsOutcomeAndCanReachNoOther(t *testing.T) {
	complete, failed := readiness.Condition("Complete", "True"), readiness.Condition("Failed", "True")
	judges(t, readiness.Default(), "batch/v1 Job", terminating+completeJob, "ready: the Job is complete")
	judges(t, complete.FailOn(failed), "batch/v1 Job", terminating+completeJob, "ready: Complete is True")
	judges(t, complete.FailOn(failed.And(failed)), "batch/v1 Job", completeJob, "ready: Complete is True")
	judges(t, complete, "batch/v1 Job", terminating+failedJob, "failed: the Job failed")
	judges(t, failed, "batch/v1 Job", failedJob, "ready: Failed is True")
	judges(t, failed, "batch/v1 Job", completeJob, "failed: the Job is complete: it has no Failed condition")
}

func TestAnObjectThatIsBeingDeletedCanStillFailOrBeAskedAboutItsDeletion(t *testing.T) {
	const body = terminating + "status: {phase: Terminating, conditions: [{type: Ready, status: 'True'}, {type: DeletionFailure, status: 'True'}]}"
	ready := readiness.Condition("Ready", "True")
	judges(t, ready, widget, body, "in progress: it is terminating")
	judges(t, readiness.Exists().FailOn(ready), widget, body, "failed: Ready is True")
	judges(t, readiness.Condition("DeletionFailure", "True"), widget, body, "ready: DeletionFailure is True")
	phase, err := readiness.JSONPath("status.phase=Terminating")
	if err != nil {
		t.Fatal(err)
	}
	judges(t, phase, widget, body, "ready: {.status.phase} is Terminating")
}
