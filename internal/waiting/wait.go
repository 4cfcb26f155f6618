// Package waiting is the inside of kubestream.Wait.
//
// Each kind and namespace has one watch, and all watches are merged into one store. A report is
// made from a snapshot of that store, and from what the watches remember of deleted objects.
// Side watches add why an object is not ready.
package waiting

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/dedup"
	"github.com/kubestream/kubestream/internal/discovery"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/readiness"
	"github.com/kubestream/kubestream/stream/store"
)

const (
	// tick is how often a wait looks at what is not a change of a healthy view: an outage,
	// the pods, and the time for which a verdict has stood.
	tick = 200 * time.Millisecond
	// quietStart is how long the first lists may take before they are reported as progress.
	quietStart = 10 * time.Second
)

// Options are kubestream.WaitOptions, which describes them.
type Options struct {
	Rule       readiness.Rule
	Gone       bool
	Count      *int
	Once       bool
	KeepTrying bool
	FailFast   time.Duration
	Exclude    func(readiness.Ref) bool
	Progress   func(line string)
	Clusters   map[string]*rest.Config
}

// A wait is one call of [Run].
type wait struct {
	Options
	targets  []target
	clusters map[string]*discovery.Client
	watches  map[collection]*watch
	sides    *sides

	started  time.Time
	deadline time.Time // zero if there is none
	standing map[sighting]time.Time
	reported map[readiness.Ref]readiness.Status
	line     string // the last line of progress
}

// Run is kubestream.Wait.
func Run(ctx context.Context, cfg *rest.Config, refs []readiness.Ref, opts Options) ([]readiness.Status, error) {
	w, err := newWait(cfg, refs, opts)
	if err != nil {
		return nil, err
	}
	defer func() {
		for _, c := range w.clusters {
			c.Close()
		}
	}()
	if err := w.plan(ctx, refs); err != nil {
		return unlisted(refs), err
	}
	w.deadline, _ = ctx.Deadline()

	// The watches outlive ctx, so that the last report tells of the objects and not of the cancellation.
	background, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	defer func() {
		stop(nil)
		running.Wait()
	}()
	w.sides = newSides(background, &running)

	inputs := map[string]stream.Pipeline[object]{}
	for _, watch := range w.watches {
		inputs[watch.origin] = func(ctx context.Context, out chan<- stream.Event[object]) error {
			// A merge goes on without an input that is refused or has failed, but the wait needs them all.
			// So the watch does not run under the merge's context, and its end is the end of the wait.
			defer context.AfterFunc(ctx, func() { stop(context.Cause(ctx)) })()
			err := watch.run(background, out)
			stop(err)
			return err
		}
	}
	var view store.Store[object]
	running.Go(func() { stop(view.Run(background, stream.Merge(inputs))) })

	r := w.follow(ctx, background, &view)
	if background.Err() != nil {
		return r.statuses, context.Cause(background)
	}
	if r.over && !r.reached {
		w.sides.await(ctx)
		w.sides.explain(r, w.FailFast)
		if r.failed == nil {
			if again := w.assess(view.Snapshot()); again.over {
				r = again // the StorageClasses may have changed a verdict
			}
		}
	}
	switch {
	case r.reached:
		return r.statuses, nil
	case r.failed != nil:
		return r.statuses, fmt.Errorf("%w: %s", readiness.ErrFailed, r.failed)
	case r.over:
		return r.statuses, fmt.Errorf("%w: %s", readiness.ErrNotReady, w.summary(r))
	default:
		return r.statuses, fmt.Errorf("%w: %s", context.Cause(ctx), w.summary(r))
	}
}

// follow returns the report that ends the wait, or the last one if either context ends first.
func (w *wait) follow(ctx, background context.Context, view *store.Store[object]) (r *report) {
	isOver := func(now *store.Snapshot[object]) bool {
		r = w.assess(now)
		if !r.over && ctx.Err() == nil && background.Err() == nil {
			w.showProgress(r)
		}
		return r.over
	}
	for {
		moment, cancel := context.WithTimeout(ctx, tick)
		_, err := view.Until(moment, isOver)
		cancel()
		// Until does not judge a view of which a part is stale. But an object in another part may have failed.
		if err == nil || isOver(view.Snapshot()) || ctx.Err() != nil || background.Err() != nil {
			return r
		}
	}
}

// newWait checks the arguments.
func newWait(cfg *rest.Config, refs []readiness.Ref, opts Options) (*wait, error) {
	switch {
	case len(refs) == 0:
		return nil, errors.New("there is no object to wait for")
	case opts.Count != nil && (opts.Gone || *opts.Count < 0):
		return nil, errors.New("the Count of a wait must not be negative, and cannot be combined with Gone")
	case opts.FailFast < 0:
		return nil, errors.New("the FailFast of a wait must not be negative")
	case opts.Rule.Judge != nil:
	case opts.Rule.Fields != nil:
		return nil, errors.New("the readiness rule has no Judge function")
	case opts.Gone:
		opts.Rule = readiness.Exists()
	default:
		opts.Rule = readiness.Default()
	}
	if opts.Exclude == nil {
		opts.Exclude = func(readiness.Ref) bool { return false }
	}
	if opts.Count != nil {
		opts.FailFast = 0
	}
	w := &wait{Options: opts, clusters: map[string]*discovery.Client{}, watches: map[collection]*watch{}, started: time.Now()}
	for _, ref := range refs {
		if err := check(ref); err != nil {
			return nil, fmt.Errorf("%s: %w", ref, err)
		}
		if w.clusters[ref.Cluster] != nil {
			continue
		}
		config := opts.Clusters[ref.Cluster]
		if config == nil && ref.Cluster == "" {
			config = cfg
		}
		client, err := discovery.NewClient(config)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", ref, err)
		}
		w.clusters[ref.Cluster] = client
	}
	return w, nil
}

var validAPIVersion = regexp.MustCompile(`^([a-z0-9][a-z0-9.-]*/)?[a-z0-9][a-z0-9-]*$`)

func check(ref readiness.Ref) error {
	switch {
	case ref.Kind == "":
		return errors.New("a reference needs a Kind")
	case ref.APIVersion != "" && !validAPIVersion.MatchString(ref.APIVersion):
		return fmt.Errorf("%q is not an API version, such as v1 or apps/v1", ref.APIVersion)
	default:
		return nil
	}
}

// plan gives each kind of each reference to a watch.
func (w *wait) plan(ctx context.Context, refs []readiness.Ref) (err error) {
	w.targets, err = w.expand(ctx, refs)
	if err != nil {
		return err
	}
	w.targets = slices.DeleteFunc(w.targets, func(t target) bool { return w.Exclude(t.Ref) })
	if len(w.targets) == 0 {
		return errors.New("every object is excluded, so there is nothing to wait for")
	}
	for _, t := range w.targets {
		c := collectionOf(t.Ref)
		if w.watches[c] == nil {
			w.watches[c] = newWatch(c, strconv.Itoa(len(w.watches)), w.clusters[t.Cluster], &w.Options)
			w.watches[c].resource = t.resource
		}
		w.watches[c].names[t.Name] = true
		w.watches[c].required[t.Name] = w.watches[c].required[t.Name] || !t.Optional
	}
	return nil
}

// unlisted returns the statuses of a wait that has ended before its first watch.
func unlisted(refs []readiness.Ref) (statuses []readiness.Status) {
	for _, ref := range refs {
		statuses = append(statuses, readiness.Status{Ref: ref, Verdict: unknown(stream.Health{}, readiness.Verdict{})})
	}
	return statuses
}

func pipeline[T any](b source.Backend[T], keepTrying bool) stream.Pipeline[T] {
	return dedup.ByState(backoff.Reconnect(source.ListWatch(b, source.Options{}), backoff.Options{KeepTrying: keepTrying}))
}
