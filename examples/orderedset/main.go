// Orderedset manages ordered sets of pods, as the StatefulSet controller does, for the
// resource that crd.yaml defines.
//
//	orderedset [--namespace NAME] [--kubeconfig FILE] [--context NAME]
//
// To try it, apply crd.yaml, start the program, apply example.yaml, and run
// "kubectl scale orderedset web --replicas 5".
//
// It needs to get, list and watch orderedsets and pods; to create, patch and delete pods; to patch
// orderedsets/status; and to create and get persistentvolumeclaims.
//
//   - Pod web-N is created once all below it are running and ready. Its hostname is its name, and its
//     subdomain is serviceName. Its claims, such as data-web-N, are made first, and are never deleted.
//   - To scale down, the highest pod is deleted once those that stay are ready. The next waits until it has gone.
//   - Scaling, up or down, stops at a pod that is annotated kubestream.example/hold: "true".
//   - Deleted, failed and succeeded pods come back in order. The labels set, pod-name and pod-index,
//     under kubestream.example/, are repaired.
//   - A pod with one of the set's names, the labels in selector and no controller is adopted, if the server
//     confirms that the set is neither being deleted nor replaced. The rollout waits at any other pod with such a name.
//   - The status has replicas, readyReplicas and observedGeneration.
//   - Each step changes one pod or the status. No step is taken while the view is stale or older than
//     the set's last write, or while the set cannot be decoded.
//
// Unlike a StatefulSet, it has no rolling update: a changed template affects only new pods. Its selector
// is a plain map of labels, and a pod that stops matching it stays in the set. The cluster's garbage
// collector removes a deleted set's pods.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/examples/internal/sample"
)

func main() { sample.Main(run) }

func run(ctx context.Context, args []string, stderr io.Writer) int {
	flags := flag.NewFlagSet("orderedset", flag.ContinueOnError)
	namespace := flags.String("namespace", "", "the `name` of the namespace to manage (default all)")
	work := func(cfg *rest.Config, log *zap.Logger) error {
		err := runController(ctx, cfg, *namespace, log)
		if apierrors.IsNotFound(err) {
			return fmt.Errorf("%w\nInstall the resource first: kubectl apply -f crd.yaml", err)
		}
		return err
	}
	return sample.Program{Flags: flags, Work: work}.Run(ctx, args, stderr)
}
