package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
)

// mostNamed bounds the list of pods that are not ready.
const mostNamed = 100

var (
	errReached  = errors.New("the pods are ready")
	errTimedOut = errors.New("timed out")
)

func newWait(c *console) *cobra.Command {
	var (
		s       selection
		wanted  int
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "wait pods --ready N",
		Short: "Return once N pods are ready",
		Long: `Return once at least N of the selected pods are ready, or with --ready 0, once none is.

It judges the pods that exist now, so it follows replacements, and pods that have not
been created yet. On a timeout it names those that are not ready, says why, and exits 1.`,
		Example: `  # Three replicas, within two minutes
  kubestream wait pods -n prod -l app=web --ready 3 --timeout 2m

  # Until the old version takes no more traffic
  kubestream wait pods -l app=web,version=1 --ready 0`,
		Args:      oneArgument("pods, or one pod as in pod/web-0"),
		ValidArgs: []string{"pods"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case !isPods(args[0]):
				return usagef("wait is for pods, not %q: select them with -l", args[0])
			case !cmd.Flags().Changed("ready") || wanted < 0:
				return usagef("give --ready N, the number of pods that must be ready")
			case timeout < 0:
				return usagef("--timeout must not be negative")
			}
			return (&waiter{console: c, wanted: wanted, pods: map[stream.Key]string{}}).wait(cmd.Context(), &s, args[0], timeout)
		},
	}
	s.bind(cmd)
	cmd.Flags().IntVar(&wanted, "ready", 0, "the number `N` of pods that must be ready; 0 waits until none is")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "give up after `D`, such as 90s or 5m (default: never)")
	return cmd
}

type waiter struct {
	console *console
	wanted  int

	pods   map[stream.Key]string // why each is not ready; empty if it is
	ready  int
	health stream.Health
	shown  string // the progress on the terminal
}

func (w *waiter) wait(ctx context.Context, s *selection, resource string, timeout time.Duration) error {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%w after %v", errTimedOut, timeout))
		defer cancel()
	}
	t, err := s.resolve(ctx, resource)
	if err != nil {
		return err
	}
	pipeline := func(b source.Backend[string]) stream.Pipeline[string] { return kubestream.Pipeline(b) }
	err = eachNamespace(t, readiness, pipeline).Batches(ctx, w.judge)
	w.show("")

	switch {
	case errors.Is(err, errReached):
		return w.console.write([]byte(w.count() + "\n"))
	case errors.Is(err, errTimedOut):
		return detailedError{fmt.Errorf("%w: %s", err, w.status()), w.obstacles()}
	case ctx.Err() != nil:
		fmt.Fprintf(w.console.err, "interrupted: %s\n", escape(w.status()))
	}
	return err
}

func readiness(t *target, q kube.Query) source.Backend[string] {
	q.OmitManagedFields = true
	return source.Project(kube.HTTP[*corev1.Pod](t.config, t.resource, q), whyNotReady)
}

// judge sees whole batches only, so a relist never shows a count that was not true.
func (w *waiter) judge(batch []stream.Event[string]) error {
	for _, ev := range batch {
		switch {
		case ev.Type.IsMarker():
			w.health = ev.Health
		case ev.Type == stream.Skipped:
			w.show("")
			fmt.Fprintf(w.console.err, "warning: %s\n", escape(fmt.Sprintf("%s cannot be read: %v", podName(ev.Key), ev.Err)))
		default:
			if why, known := w.pods[ev.Key]; known && why == "" {
				w.ready--
			}
			if delete(w.pods, ev.Key); ev.Type == stream.Deleted {
				continue
			}
			if w.pods[ev.Key] = ev.Object; ev.Object == "" {
				w.ready++
			}
		}
	}
	if w.health.OK() && w.ready >= w.wanted && (w.wanted > 0 || w.ready == 0) {
		return errReached
	}
	w.show("waiting: " + w.status())
	return nil
}

func (w *waiter) count() string { return fmt.Sprintf("%d of %d pods ready", w.ready, len(w.pods)) }

func (w *waiter) status() string {
	switch {
	case !w.health.Synced:
		return "the pods are not listed yet: " + cmp.Or(w.health.Err, errors.New("the server has not answered")).Error()
	case w.health.Err != nil:
		return fmt.Sprintf("%s, %d wanted, but the view is stale: %v", w.count(), w.wanted, w.health.Err)
	case len(w.pods) == 0:
		return fmt.Sprintf("no pod matches the selection, %d wanted", w.wanted)
	default:
		return fmt.Sprintf("%s, %d wanted", w.count(), w.wanted)
	}
}

// obstacles names the pods that stand in the way.
func (w *waiter) obstacles() []string {
	var keys []stream.Key
	width := 0
	for _, key := range slices.SortedFunc(maps.Keys(w.pods), stream.Key.Compare) {
		if (w.pods[key] == "") == (w.wanted == 0) {
			keys, width = append(keys, key), max(width, len(podName(key)))
		}
	}
	var lines []string
	for i, key := range keys {
		if i == mostNamed {
			return append(lines, fmt.Sprintf("and %d more", len(keys)-i))
		}
		lines = append(lines, fmt.Sprintf("%-*s  %s", width, podName(key), cmp.Or(w.pods[key], "still ready")))
	}
	return lines
}

func podName(key stream.Key) string { return key.Namespace + "/" + key.Name }

// show replaces the line of progress, which must not wrap if it is to be erased.
func (w *waiter) show(progress string) {
	if w.console.columns == nil || progress == w.shown {
		return
	}
	w.shown = progress
	fmt.Fprint(w.console.err, "\r\x1b[K"+shorten(escape(progress), max(cmp.Or(w.console.columns(), 80)-1, 1)))
}
