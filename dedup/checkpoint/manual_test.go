package checkpoint_test

import (
	"context"
	"fmt"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

// This function is that of docs/checkpoints.md.
var _ = printChanges

func printChanges(ctx context.Context, cfg *rest.Config, path string) error {
	saved := checkpoint.New(checkpoint.File(path), checkpoint.Options[pod.Summary]{ChangesOnly: true})
	pods := kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{}), kubestream.Options[pod.Summary]{Checkpoint: saved})
	return saved.Run(ctx, pods, func(ev stream.Event[pod.Summary]) error {
		if ev.Type.IsChange() {
			fmt.Println(ev)
		}
		return nil // the event is finished, and may be saved
	})
}
