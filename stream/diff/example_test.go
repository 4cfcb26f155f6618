package diff_test

import (
	"fmt"
	"log"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/kubestream/kubestream/stream/diff"
)

func ExampleBetween() {
	// In a loop over a stream, these are ev.Old and ev.Object.
	old := &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: new(int32(3))}}
	now := &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: new(int32(5))}}

	changes, err := diff.Between(old, now)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(changes)
	// Output: spec.replicas: 3 → 5
}
