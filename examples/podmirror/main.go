// Podmirror mirrors the pods bound to one node into a provider, as a virtual kubelet
// does. Its sample provider keeps one file for each pod in a folder.
//
//	podmirror --node NAME [--dir FOLDER] [--kubeconfig FILE] [--context NAME]
//
// It does not register the node. It needs to list, watch, patch and delete pods, and to update pods/status.
//
//   - It creates a pod that the provider lacks, unless the pod has finished or is marked for deletion.
//   - It updates a pod whose desired state differs, by pod.SameDesiredState.
//   - It writes the provider's status to that pod, and never to a new pod of the same name. An invalid status is logged.
//   - When the cluster marks a pod for deletion, it writes the last status, and deletes the pod from
//     the provider and then from the cluster.
//   - It does the same when the provider sets a pod's deletion timestamp. It first sets the annotation
//     kubestream.example/evicted, so that the pod is not created again after a crash.
//   - It deletes from the provider a pod that has gone or been replaced, also after an outage or a restart.
//   - It leaves alone the provider's copy of a pod that cannot be decoded.
//
// The sample provider runs nothing. It keeps each pod in NAMESPACE_NAME.json, shortened with a hash past
// 200 bytes, in a folder that is for one node only. To act as the container runtime, edit a file's status,
// with its phase, or set its metadata.deletionTimestamp. The folder is read twice a second. Files are not
// locked, so an edit at the moment of an update can be lost. A file that does not parse, or is over
// 32 MiB, is logged and keeps its last good state.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/examples/internal/sample"
)

func main() { sample.Main(run) }

func run(ctx context.Context, args []string, stderr io.Writer) int {
	flags := flag.NewFlagSet("podmirror", flag.ContinueOnError)
	node := flags.String("node", "", "the `name` of the node whose pods to mirror (required)")
	dir := flags.String("dir", "", "the `folder` for this node's pods (default pods-NODE)")
	check := func() error {
		switch {
		case *node == "":
			return errors.New("--node is required")
		case len(validation.IsDNS1123Subdomain(*node)) > 0:
			return fmt.Errorf("--node %q is not a valid name for a node", *node)
		}
		return nil
	}
	work := func(cfg *rest.Config, log *zap.Logger) error {
		provider, err := openFolder(cmp.Or(*dir, "pods-"+*node), log)
		if err != nil {
			return err
		}
		return runMirror(ctx, cfg, *node, provider, log)
	}
	return sample.Program{Flags: flags, Check: check, Work: work}.Run(ctx, args, stderr)
}
