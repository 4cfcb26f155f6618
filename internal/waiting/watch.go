package waiting

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubestream/kubestream/internal/claim"
	"github.com/kubestream/kubestream/internal/discovery"
	"github.com/kubestream/kubestream/internal/partial"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/readiness"
)

// A collection is what the references of one watch have in common.
type collection struct {
	readiness.Ref // without what concerns only one object
	named         bool
}

func collectionOf(ref readiness.Ref) collection {
	c := collection{ref, ref.Name != ""}
	c.Name, c.Optional, c.Expires = "", false, false
	return c
}

// An object is what a wait keeps of one.
type object struct {
	Verdict     readiness.Verdict
	Generation  int64
	Terminating bool
	Finished    bool // it is a Job that is complete or has failed

	// These are for a claim that no pod has asked for. IfDelayed is its verdict if its class waits for one.
	UnusedClass string
	IfDelayed   readiness.Verdict
}

// A watch follows one collection.
type watch struct {
	collection
	origin   string
	names    map[string]bool
	required map[string]bool // the names that are not optional
	cluster  *discovery.Client
	opts     *Options

	// These belong to run.
	synced bool
	alive  map[stream.Key]bool // for each announced object, whether it has been seen before its deletion began

	mu       sync.Mutex
	resource kube.Resource           // zero until the kind has been found
	absent   *discovery.UnknownError // set while the server does not have the kind
	departed map[stream.Key]departure
}

func newWatch(c collection, origin string, in *discovery.Client, opts *Options) *watch {
	return &watch{
		collection: c, origin: origin, cluster: in, opts: opts,
		names: map[string]bool{}, required: map[string]bool{}, alive: map[stream.Key]bool{}, departed: map[stream.Key]departure{},
	}
}

// run is the pipeline of the watch. While the server lacks the kind, the view is healthy and empty.
func (w *watch) run(ctx context.Context, out chan<- stream.Event[object]) error {
	for attempt := 0; ; attempt++ {
		var err error
		if attempt > 0 || !w.isFound() {
			err = w.find(ctx)
		}
		if err == nil && w.absent == nil {
			err = w.follow(ctx, out)
			if ctx.Err() == nil && !w.isRemoved(err) {
				return inCluster(w.Cluster, err)
			}
		} else if class := source.ClassOf(err); class == source.Fatal || class == source.Refused && !w.synced && !w.opts.KeepTrying {
			return fmt.Errorf("%s: %w", w.Ref, err)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := w.sendEmpty(ctx, out, err); err != nil {
			return err
		}
		if err := pipe.Sleep(ctx, discoveryPace.Delay(attempt)); err != nil {
			return err
		}
	}
}

// isFound reports whether the server has had the kind at some time.
func (w *watch) isFound() bool { return w.resource.Name != "" }

// isRemoved reports whether err may mean that a custom resource's definition has been deleted.
func (w *watch) isRemoved(err error) bool {
	return apierrors.IsNotFound(err) && discovery.CanBeInstalled(w.resource.Group)
}

// find sets either resource or absent, unless it fails.
func (w *watch) find(ctx context.Context) error {
	resource, err := w.lookUp(ctx)
	absent, isAbsent := errors.AsType[*discovery.UnknownError](err)
	switch {
	case isAbsent && !absent.Installable:
		return &source.Error{Class: source.Fatal, Err: err}
	case !isAbsent && err != nil:
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.absent = absent
	if !isAbsent {
		w.resource = resource
	}
	return nil
}

func (w *watch) lookUp(ctx context.Context) (kube.Resource, error) {
	if w.APIVersion != "" {
		return w.cluster.FindKind(ctx, schema.FromAPIVersionAndKind(w.APIVersion, w.Kind))
	}
	match, err := lookUp(ctx, w.cluster, w.Kind)
	if err != nil {
		return kube.Resource{}, err
	}
	return match.Resources[0], nil
}

// sendEmpty makes the view empty. The view is stale if there is a reason, and healthy otherwise.
func (w *watch) sendEmpty(ctx context.Context, out chan<- stream.Event[object], reason error) error {
	w.synced = w.synced || reason == nil
	health := stream.Health{Synced: w.synced, Err: reason}
	for key := range w.alive {
		if err := stream.Send(ctx, out, stream.Event[object]{Type: stream.Deleted, Cause: stream.Missed, Key: key, Continues: true, Health: health}); err != nil {
			return err
		}
	}
	clear(w.alive)
	if reason != nil {
		return stream.Send(ctx, out, stream.Event[object]{Type: stream.Stale, Err: reason, Health: health})
	}
	return stream.Send(ctx, out, stream.Event[object]{Type: stream.Synced, Cause: stream.Listed, Health: health})
}

// follow passes on the events of the wanted objects. It sees every event, also those that are
// replayed after an outage, so it is here that the last state of a deleted object is known.
func (w *watch) follow(ctx context.Context, out chan<- stream.Event[object]) error {
	return pipeline(w.backend(), w.opts.KeepTrying).Each(ctx, func(ev stream.Event[object]) error {
		switch {
		case ev.Type == stream.Synced:
			w.synced = true
		case ev.Type == stream.Stale && w.isRemoved(ev.Err):
			return ev.Err
		case ev.Type.IsMarker():
		case w.named && !w.names[ev.Key.Name], w.opts.Exclude(w.refTo(ev.Key)):
			return nil
		case ev.Type == stream.Deleted:
			w.remember(&ev)
			delete(w.alive, ev.Key)
		case ev.Type.IsChange():
			w.alive[ev.Key] = w.alive[ev.Key] || !ev.Object.Terminating
		}
		return stream.Send(ctx, out, ev)
	})
}

func (w *watch) refTo(key stream.Key) readiness.Ref {
	return readiness.Ref{Cluster: w.Cluster, APIVersion: apiVersionOf(w.resource), Kind: w.resource.Kind, Namespace: key.Namespace, Name: key.Name}
}

func (w *watch) backend() source.Backend[object] {
	resource, config := w.resource, w.cluster.Config()
	q := kube.Query{Namespace: w.Namespace, Labels: w.Labels, Fields: w.Fields}
	if len(w.names) == 1 { // then a role for that one name is enough
		q.Name = slices.Collect(maps.Keys(w.names))[0]
	}

	rule, outcome := w.opts.Rule, readiness.Rollout()
	isJob, isClaim := isKind(resource, "Job.batch"), isKind(resource, "PersistentVolumeClaim")
	judge := func(u *unstructured.Unstructured) object {
		o := object{
			Verdict: rule.Judge(u), Generation: u.GetGeneration(), Terminating: u.GetDeletionTimestamp() != nil,
			Finished: isJob && outcome.Judge(u).State != readiness.InProgress,
		}
		if isClaim && claim.UnusedClass(u) != "" {
			o.IfDelayed = rule.Judge(claim.MarkDelayed(u))
			if o.IfDelayed != o.Verdict {
				o.UnusedClass = claim.UnusedClass(u)
			}
		}
		return o
	}
	if isKind(resource, "Secret", "ConfigMap") && !readsData(rule) {
		// A namespace can hold many megabytes of data, such as the releases of Helm.
		return source.Project(kube.HTTP[*metav1.PartialObjectMetadata](config, resource, q), func(m *metav1.PartialObjectMetadata) object {
			metadata, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(&m.ObjectMeta) // it cannot fail for this type
			return judge(&unstructured.Unstructured{Object: map[string]any{"apiVersion": resource.Version, "kind": resource.Kind, "metadata": metadata}})
		})
	}
	if len(rule.Fields) > 0 {
		q.Only = strings.Join(rule.Fields, ",") + ",metadata.generation,metadata.deletionTimestamp,status.conditions"
		if isClaim {
			q.Only += "," + claim.Fields
		}
	}
	return source.Project(kube.HTTP[*unstructured.Unstructured](config, resource, q), func(u *unstructured.Unstructured) object {
		return judge(partial.Unmark(u))
	})
}

// readsData reports whether a rule needs more of a Secret or a ConfigMap than its metadata.
func readsData(rule readiness.Rule) bool {
	return len(rule.Fields) == 0 || slices.ContainsFunc(rule.Fields, func(path string) bool {
		top, _, _ := strings.Cut(path, ".")
		return top != "metadata" && top != "spec" && top != "status"
	})
}

// isKind takes kinds as in "Job.batch".
func isKind(resource kube.Resource, kinds ...string) bool {
	return slices.Contains(kinds, schema.GroupKind{Group: resource.Group, Kind: resource.Kind}.String())
}
