package waiting

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/internal/partial"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/readiness"
)

// A collection is what the references of one watch have in common.
type collection struct {
	readiness.Ref // without the name
	named         bool
}

func collectionOf(ref readiness.Ref) collection {
	c := collection{ref, ref.Name != ""}
	c.Name = ""
	return c
}

// An object is what a wait keeps of one.
type object struct {
	Verdict     readiness.Verdict
	Generation  int64
	Terminating bool
	Finished    bool // it is a Job that is complete or has failed
}

// A watch follows one collection.
type watch struct {
	collection
	origin  string
	names   map[string]bool
	cluster *cluster
	opts    *Options

	// These belong to run.
	synced bool
	alive  map[stream.Key]bool // for each announced object, whether it has been seen before its deletion began

	mu       sync.Mutex
	resource *metav1.APIResource // nil until the kind has been found
	absent   bool                // the server does not have the kind
	departed map[stream.Key]departure
}

func newWatch(c collection, origin string, in *cluster, opts *Options) *watch {
	return &watch{
		collection: c, origin: origin, cluster: in, opts: opts,
		names: map[string]bool{}, alive: map[stream.Key]bool{}, departed: map[stream.Key]departure{},
	}
}

// run is the pipeline of the watch. While the server lacks the kind, the view is healthy and empty.
func (w *watch) run(ctx context.Context, out chan<- stream.Event[object]) error {
	pace := backoff.Policy{Initial: documentAge, Max: 2 * time.Second}
	for attempt := 0; ; attempt++ {
		resource, err := w.find(ctx)
		if resource != nil {
			err = w.follow(ctx, resource, out)
		}
		switch class := source.ClassOf(err); {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case resource != nil && !isRemoved(resource, err):
			return w.inCluster(err)
		case resource == nil && (class == source.Fatal || class == source.Refused && !w.synced && !w.opts.KeepTrying):
			return fmt.Errorf("%s: %w", w.Ref, err)
		}
		if err := w.sendEmpty(ctx, out, err); err != nil {
			return err
		}
		if err := pipe.Sleep(ctx, pace.Delay(attempt)); err != nil {
			return err
		}
	}
}

func (w *watch) inCluster(err error) error {
	if w.Cluster == "" {
		return err
	}
	return fmt.Errorf("%s: %w", w.Cluster, err)
}

// isRemoved reports whether err may mean that a custom resource's definition has been deleted.
func isRemoved(resource *metav1.APIResource, err error) bool {
	return apierrors.IsNotFound(err) && canBeInstalled(resource.Group)
}

func (w *watch) find(ctx context.Context) (resource *metav1.APIResource, err error) {
	if w.APIVersion == "" {
		resource, err = w.opts.Lookup(ctx, w.Ref)
	} else {
		resource, err = w.cluster.find(ctx, schema.FromAPIVersionAndKind(w.APIVersion, w.Kind))
	}
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.absent = resource == nil; resource != nil {
		w.resource = resource
	}
	return resource, nil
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
func (w *watch) follow(ctx context.Context, resource *metav1.APIResource, out chan<- stream.Event[object]) error {
	return pipeline(w.backend(resource), w.opts.KeepTrying).Each(ctx, func(ev stream.Event[object]) error {
		switch {
		case ev.Type == stream.Synced:
			w.synced = true
		case ev.Type == stream.Stale && isRemoved(resource, ev.Err):
			return ev.Err
		case ev.Type.IsMarker():
		case w.named && !w.names[ev.Key.Name]:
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

func (w *watch) backend(found *metav1.APIResource) source.Backend[object] {
	resource := kube.Resource{Group: found.Group, Version: found.Version, Name: found.Name}
	q := kube.Query{Labels: w.Labels, Fields: w.Fields}
	if found.Namespaced {
		q.Namespace = w.Namespace
	}
	if len(w.names) == 1 { // then a role for that one name is enough
		q.Name = slices.Collect(maps.Keys(w.names))[0]
	}

	rule, outcome, isJob := w.opts.Rule, readiness.Rollout(), isKind(found, "Job.batch")
	judge := func(u *unstructured.Unstructured) object {
		return object{
			Verdict: rule.Judge(u), Generation: u.GetGeneration(), Terminating: u.GetDeletionTimestamp() != nil,
			Finished: isJob && outcome.Judge(u).State != readiness.InProgress,
		}
	}
	if isKind(found, "Secret", "ConfigMap") && !readsData(rule) {
		// A namespace can hold many megabytes of data, such as the releases of Helm.
		return source.Project(kube.HTTP[*metav1.PartialObjectMetadata](w.cluster.config, resource, q), func(m *metav1.PartialObjectMetadata) object {
			metadata, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(&m.ObjectMeta) // it cannot fail for this type
			return judge(&unstructured.Unstructured{Object: map[string]any{"apiVersion": found.Version, "kind": found.Kind, "metadata": metadata}})
		})
	}
	resource.Type = &unstructured.Unstructured{} // a rule's fields are for any kind, so they are not checked against this one
	if len(rule.Fields) > 0 {
		q.Only = strings.Join(rule.Fields, ",") + ",metadata.generation,metadata.deletionTimestamp,status.conditions"
	}
	return source.Project(kube.HTTP[*unstructured.Unstructured](w.cluster.config, resource, q), func(u *unstructured.Unstructured) object {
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
func isKind(resource *metav1.APIResource, kinds ...string) bool {
	return resource != nil && slices.Contains(kinds, schema.GroupKind{Group: resource.Group, Kind: resource.Kind}.String())
}
