package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/kubestream/kubestream/dedup"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/replay"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

type replayFlags struct {
	viewFlags
	kind string
}

func newReplay(c *console) *cobra.Command {
	var f replayFlags
	cmd := &cobra.Command{
		Use:   "replay FILE",
		Short: "Print the events of a recording",
		Long: `Print the events of a recording, as watch would. FILE is - for standard input.

It reads the output of "watch -o json", the output of "kubectl get" in JSON or YAML, with or
without -w and --output-watch-events, the raw body of a list or a watch, manifests, and the
output of "kubectl cluster-info dump". If the file has several kinds, choose one with --kind.`,
		Example: `  # Record whole pods now, and ask later when each was ready
  kubestream watch pods -o json > pods.jsonl
  kubestream replay pods.jsonl --ready

  # The Events in a dump of a cluster
  kubectl cluster-info dump | kubestream replay - --kind Event

  # Show which fields change, in a live pipe
  kubectl get nodes -w -o json --output-watch-events | kubestream replay -`,
		Args: oneArgument("one file, or - for standard input"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.check(); err != nil {
				return err
			}
			if f.ready && f.kind != "" && !isPods(f.kind) {
				return usagef("--ready is for pods, not %q: leave it out, or use --on", f.kind)
			}
			ctx, cancel := c.whileRead(cmd.Context())
			defer cancel()
			if f.ready {
				return play(ctx, c, &f, args[0], readyPods, recordedPods)
			}
			return play(ctx, c, &f, args[0], wholeObjects, replay.New[object])
		},
	}
	f.bind(cmd)
	cmd.Flags().StringVar(&f.kind, "kind", "", "the `KIND` to pick out of a file that has several, as in Pod or deployments.apps")
	return cmd
}

func play[T any](
	ctx context.Context, c *console, f *replayFlags, file string,
	newView func(*viewFlags) (view[T], error), open func(io.Reader, ...replay.Options) source.Backend[T],
) error {
	v, err := newView(&f.viewFlags)
	if err != nil {
		return err
	}
	in, name := c.in, "standard input"
	if file != "-" {
		opened, err := os.Open(file)
		if err != nil {
			return fmt.Errorf("%w; give a recording, or - for standard input", err)
		}
		defer opened.Close()
		in, name = opened, file
	}
	opts := replay.Options{Kind: f.kind, Clock: new(replay.Clock)}
	if f.ready {
		opts.Kind = "Pod"
	}
	recorded := func(kind stream.Type, cursor string, _ bool) time.Time { return opts.Clock.At(kind, cursor) }
	events := dedup.ByState(asRecorded(open(in, opts), name))
	return v.distinct(v.filter(events)).Each(ctx, newPrinter(c, v, &f.viewFlags, recorded))
}

// asRecorded takes the place of the List/Watch stage. That stage would start with a SYNCED
// even if the recording has none, for example because its first list is cut off.
func asRecorded[T any](b source.Backend[T], name string) source.Feed[T] {
	return func(ctx context.Context, out chan<- source.Item[T]) error {
		watcher, err := b.Watch(ctx, source.WatchRequest{})
		if err != nil {
			return err
		}
		defer watcher.Close()
		for {
			item, err := watcher.Next()
			switch {
			case errors.Is(err, source.ErrDone):
				return nil
			case errors.Is(err, replay.ErrSeveralKinds):
				return fmt.Errorf("%s: %w with --kind", name, err)
			case err != nil:
				return fmt.Errorf("%s: %w", name, err)
			}
			select {
			case out <- item:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
}

func recordedPods(r io.Reader, options ...replay.Options) source.Backend[pod.Summary] {
	return source.Project(replay.New[recordedPod](r, options...), func(p recordedPod) pod.Summary { return p.summary })
}

// A recordedPod is read from a whole pod, or from the summary that --ready prints.
type recordedPod struct{ summary pod.Summary }

// summarized are the fields that pod.Summarize reads. An odd value in any other must not hide the pod.
var summarized, _ = kube.ParsePaths("metadata.deletionTimestamp,spec.nodeName,spec.containers.ports," +
	"spec.initContainers.ports,spec.initContainers.restartPolicy," +
	"status.phase,status.podIP,status.podIPs,status.conditions.type,status.conditions.status")

func (p *recordedPod) UnmarshalJSON(data []byte) error {
	var recorded object
	if err := utiljson.Unmarshal(data, &recorded); err != nil {
		return err
	}
	if recorded["ready"] != nil {
		return utiljson.Unmarshal(data, &p.summary)
	}
	var needed corev1.Pod
	data, _ = json.Marshal(summarized.Pick(&unstructured.Unstructured{Object: recorded}).Object) // it came from JSON
	err := utiljson.Unmarshal(data, &needed)
	p.summary = pod.Summarize(&needed)
	return err
}
