package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/kubestream/kubestream/dedup"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/replay"
	"github.com/kubestream/kubestream/stream/pod"
)

func newReplay(c *console) *cobra.Command {
	var f viewFlags
	cmd := &cobra.Command{
		Use:   "replay FILE",
		Short: "Print the events of a recording",
		Long: `Print the events of a recording, as watch would. FILE is - for standard input.

It reads the output of "watch -o json", the output of "kubectl get" in JSON or YAML, with or
without -w and --output-watch-events, and the raw body of a list or a watch. The lists of
several namespaces, as in a support bundle, may be joined in one file.`,
		Example: `  # Record whole pods now, and ask later when each was ready
  kubestream watch pods -o json > pods.jsonl
  kubestream replay pods.jsonl --ready

  # Show which fields change, in a live pipe
  kubectl get nodes -w -o json --output-watch-events | kubestream replay -`,
		Args: oneArgument("one file, or - for standard input"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.check(); err != nil {
				return err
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
	return cmd
}

func play[T any](
	ctx context.Context, c *console, f *viewFlags, file string,
	newView func(on []string) (view[T], error), open func(io.Reader) source.Backend[T],
) error {
	v, err := newView(f.on)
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
	events := dedup.ByState(asRecorded(open(in), name), dedup.Options[T]{Equal: v.equal})
	return v.filter(events).Each(ctx, newPrinter(c, v, f.output, false))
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
			case errors.Is(item.Err, errNotPods):
				return fmt.Errorf("%s: %w", name, item.Err)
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

func recordedPods(r io.Reader) source.Backend[pod.Summary] {
	return source.Project(replay.New[recordedPod](r), func(p recordedPod) pod.Summary { return p.summary })
}

var errNotPods = errors.New("--ready is for pods")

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
	if kind, _ := recorded["kind"].(string); kind != "" && kind != "Pod" {
		return fmt.Errorf("%w, and this is a recording of kind %.60q; leave --ready out", errNotPods, kind)
	}
	if recorded["ready"] != nil {
		return utiljson.Unmarshal(data, &p.summary)
	}
	var needed corev1.Pod
	data, _ = json.Marshal(pick(summarized, recorded)) // it came from JSON
	err := utiljson.Unmarshal(data, &needed)
	p.summary = pod.Summarize(&needed)
	return err
}
