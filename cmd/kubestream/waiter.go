package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/readiness"
)

const (
	// mostNamed bounds the list of objects that stand in the way.
	mostNamed = 100
	// reasonWidth bounds each reason, which may quote a long message from the cluster.
	reasonWidth = 300
)

// These end a run of the pipeline.
var (
	errReached = errors.New("the goal is reached")
	errResumed = errors.New("the watch has resumed")
)

// A waiter follows the verdicts of the selected objects until they reach its goal.
type waiter struct {
	console    *console
	target     *target
	goal       goal
	keepTrying bool

	verdicts map[stream.Key]readiness.Verdict
	origins  map[string]*tally // one for each namespace that has been heard from
	health   stream.Health
	shown    string // the progress on the terminal
}

// A tally counts the objects of one origin, or of several.
type tally struct {
	total, ready int
	live         bool // the origin is synced, and not stale
}

func (w *waiter) run(ctx context.Context) error {
	backend, err := w.goal.backend(w.target)
	if err != nil {
		return err
	}
	opts := kubestream.Options[readiness.Verdict]{KeepTrying: w.keepTrying}
	pipeline := func(b source.Backend[readiness.Verdict]) stream.Pipeline[readiness.Verdict] {
		return kubestream.Pipeline(b, opts)
	}
	// A resumed watch replays the outage, so its view is out of date for a moment. Listing
	// again is the only way to know the present. The rights have been proved by then.
	for err = errResumed; errors.Is(err, errResumed); opts.KeepTrying = true {
		w.verdicts, w.origins, w.health = map[stream.Key]readiness.Verdict{}, map[string]*tally{}, stream.Health{}
		err = eachNamespace(w.target, backend, pipeline).Batches(ctx, w.judge)
	}
	w.show("")

	switch {
	case errors.Is(err, errReached):
		return w.console.write([]byte(w.goal.success(w)))
	case ctx.Err() != nil:
		return detailedError{fmt.Errorf("%w: %s", context.Cause(ctx), w.status()), w.obstacles()}
	default:
		return err
	}
}

// judge sees whole batches only, so it never judges half a list.
func (w *waiter) judge(batch []stream.Event[readiness.Verdict]) error {
	for i := range batch {
		if err := w.apply(&batch[i]); err != nil {
			return err
		}
	}
	if w.goal.reached(w) {
		return errReached
	}
	w.show("waiting: " + w.status())
	return nil
}

func (w *waiter) apply(ev *stream.Event[readiness.Verdict]) error {
	origin := cmp.Or(w.origins[ev.Key.Origin], &tally{})
	w.origins[ev.Key.Origin] = origin
	if ev.Type.IsMarker() {
		w.health = ev.Health
	}
	switch ev.Type {
	case stream.Synced:
		if origin.live = true; ev.Cause == stream.Resumed {
			return errResumed
		}
	case stream.Stale:
		if origin.live = false; w.keepTrying {
			w.notify("still trying", ev.Err.Error())
		}
	case stream.Skipped:
		unreadable := fmt.Errorf("%s cannot be read: %w", objectName(ev.Key), ev.Err)
		if _, counting := w.goal.(podCount); !counting {
			return unreadable // a claim about every object is no longer possible
		}
		w.notify("warning", unreadable.Error())
	case stream.Added, stream.Modified, stream.Deleted:
		if old, known := w.verdicts[ev.Key]; known {
			origin.add(old, -1)
			delete(w.verdicts, ev.Key)
		}
		if ev.Type == stream.Deleted || !w.goal.concerns(ev.Key, ev.UID) {
			return nil
		}
		origin.add(ev.Object, 1)
		if w.verdicts[ev.Key] = ev.Object; ev.Object.State == readiness.Failed {
			return fmt.Errorf("%s %s: %s", w.target.kind(), objectName(ev.Key), shorten(ev.Object.Reason, reasonWidth))
		}
	}
	return nil
}

func (t *tally) add(v readiness.Verdict, n int) {
	if t.total += n; readiness.IsReady(v) {
		t.ready += n
	}
}

func (w *waiter) sum() (sum tally) {
	for _, origin := range w.origins {
		sum.total, sum.ready = sum.total+origin.total, sum.ready+origin.ready
	}
	return sum
}

func (w *waiter) status() string {
	switch {
	case !w.health.Synced:
		reason := cmp.Or(w.health.Err, errors.New("the server has not answered"))
		return fmt.Sprintf("the %s are not listed yet: %v", w.target.resource.Name, reason)
	case w.health.Err != nil:
		return fmt.Sprintf("%s, but the view is stale: %v", w.goal.progress(w), w.health.Err)
	default:
		return w.goal.progress(w)
	}
}

func (w *waiter) keys() []stream.Key {
	return slices.SortedFunc(maps.Keys(w.verdicts), stream.Key.Compare)
}

// obstacles names the objects that stand in the way, and says why they do.
func (w *waiter) obstacles() []string {
	keys := slices.DeleteFunc(w.keys(), func(key stream.Key) bool { return w.goal.obstacle(w.verdicts[key]) == "" })
	named, width := keys[:min(len(keys), mostNamed)], 0
	for _, key := range named {
		width = max(width, len(objectName(key)))
	}
	var lines []string
	for _, key := range named {
		lines = append(lines, fmt.Sprintf("%-*s  %s", width, objectName(key), shorten(w.goal.obstacle(w.verdicts[key]), reasonWidth)))
	}
	if len(keys) > len(named) {
		lines = append(lines, fmt.Sprintf("and %d more", len(keys)-len(named)))
	}
	return lines
}

// objectName leaves the origin out, since that is the namespace again.
func objectName(key stream.Key) string {
	return stream.Key{Namespace: key.Namespace, Name: key.Name}.String()
}

func (w *waiter) notify(label, text string) {
	w.show("")
	w.console.notify(label, text)
}

// show replaces the line of progress. The line must not wrap, or it could not be erased.
func (w *waiter) show(progress string) {
	if w.console.columns == nil || progress == w.shown {
		return
	}
	w.shown = progress
	fmt.Fprint(w.console.err, "\r\x1b[K"+shorten(escape(progress), max(cmp.Or(w.console.columns(), 80)-1, 1)))
}
