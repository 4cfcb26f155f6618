package readiness_test

import (
	"context"
	"fmt"
	"log"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/readiness"
)

func waitForApp(ctx context.Context, cfg *rest.Config) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	statuses, err := kubestream.Wait(ctx, cfg, []readiness.Ref{
		{APIVersion: "apps/v1", Kind: "Deployment", Namespace: "prod", Name: "web"},
		{APIVersion: "batch/v1", Kind: "Job", Namespace: "prod", Name: "migrate"},
	})
	for _, s := range statuses {
		fmt.Println(s.Name, s.State)
	}
	return err
}

// newCluster serves one Deployment that has rolled out, web, and one that is stuck, api.
func newCluster() *kubetest.Server {
	server, err := kubetest.NewServer(kubetest.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for name, status := range map[string]appsv1.DeploymentStatus{
		"web": {ObservedGeneration: 1, Replicas: 1, UpdatedReplicas: 1, AvailableReplicas: 1},
		"api": {ObservedGeneration: 1, Conditions: []appsv1.DeploymentCondition{
			{Type: appsv1.DeploymentProgressing, Status: "False", Reason: "ProgressDeadlineExceeded"},
		}},
	} {
		meta := metav1.ObjectMeta{Namespace: "prod", Name: name, Generation: 1}
		if _, err := server.Put(&appsv1.Deployment{ObjectMeta: meta, Status: status}); err != nil {
			log.Fatal(err)
		}
	}
	return server
}

func Example() {
	server := newCluster()
	defer server.Close()
	done := batchv1.JobStatus{Conditions: []batchv1.JobCondition{{Type: batchv1.JobComplete, Status: "True"}}}
	if _, err := server.Put(&batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "migrate"}, Status: done}); err != nil {
		panic(err)
	}

	fmt.Println(waitForApp(context.Background(), server.Config()))
	// Output:
	// web ready
	// migrate ready
	// <nil>
}

func ExampleIsReady() {
	server := newCluster()
	defer server.Close()

	deployments := kube.ResourceOf(&appsv1.Deployment{})
	verdicts := kubestream.Pipeline(kubestream.Readiness(server.Config(), deployments, kube.Query{}, readiness.Rollout()))
	s := stream.Filter(verdicts, readiness.IsReady).Start(context.Background())
	defer s.Close()
	for ev := range s.Events() {
		if ev.Type == stream.Synced {
			break
		}
		fmt.Println(ev, "-", ev.Object)
	}
	// Output: added prod/web - ready: 1 of 1 replicas updated and available
}

func ExampleRule_FailOn() {
	rule := readiness.Condition("Ready", "True").FailOn(readiness.Condition("Stalled", "True"))

	fmt.Println(rule.Of(&unstructured.Unstructured{Object: map[string]any{
		"status": map[string]any{"conditions": []any{
			map[string]any{"type": "Stalled", "status": "True", "reason": "ChartNotFound"},
		}},
	}}))
	// Output: failed: Stalled is True: ChartNotFound
}
