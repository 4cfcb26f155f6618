package readiness_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/readiness"
	"github.com/kubestream/kubestream/stream/store"
)

func waitForRollout(ctx context.Context, cfg *rest.Config, namespace, name string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	deployments := kube.ResourceOf(&appsv1.Deployment{})
	backend := kubestream.Readiness(cfg, deployments, kube.Query{Namespace: namespace, Name: name}, readiness.Rollout())

	var verdicts store.Store[readiness.Verdict]
	go func() { _ = verdicts.Run(ctx, kubestream.Pipeline(backend)) }() // its error also ends Until

	var verdict readiness.Verdict
	_, err := verdicts.Until(ctx, func(now *store.Snapshot[readiness.Verdict]) bool {
		verdict = readiness.All(now.All())
		return verdict.State != readiness.InProgress
	})
	switch {
	case err != nil && verdict.Reason != "":
		return fmt.Errorf("%w: %s", err, verdict.Reason) // what it was still waiting for
	case verdict.State == readiness.Failed:
		return errors.New(verdict.Reason)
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

	fmt.Println(waitForRollout(context.Background(), server.Config(), "prod", "web"))
	fmt.Println(waitForRollout(context.Background(), server.Config(), "prod", "api"))
	// Output:
	// <nil>
	// prod/api: it exceeded its progress deadline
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
