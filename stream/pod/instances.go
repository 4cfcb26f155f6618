package pod

import (
	"context"
	"slices"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// An Instance is one run of a container, from its start until it is restarted or its pod goes.
type Instance struct {
	// Pod is the name of the pod. Its namespace is in the event's key.
	Pod string `json:"pod"`

	Container
}

// Instances follows each container that has started, which is each that has a log to read. With
// [stream.PerObject] it gives a log tailer one goroutine for each.
//
// The key's name is the pod and the container, as in "web-0/app". The UID is the container's ID, so a restart
// is Deleted with the cause Replaced, and then Added. An instance that has terminated stays until then,
// since a short job may never be seen running. To leave those out, add a [stream.Filter] on State.
func Instances(in stream.Pipeline[Runtime]) stream.Pipeline[Instance] {
	pipe.NotNil("pod.Instances", in == nil)
	return func(ctx context.Context, out chan<- stream.Event[Instance]) error {
		to := stream.NewEmitter(ctx, out)
		return in.Batches(ctx, func(batch []stream.Event[Runtime]) error {
			var events []stream.Event[Instance]
			for i := range batch {
				events = append(events, instanceEvents(&batch[i])...)
			}
			if len(events) == 0 {
				return to.Drop(withoutState(&batch[0])) // without a marker, the batch is one change
			}
			return to.SendBatch(events)
		})
	}
}

// instanceEvents returns what one event of a pod means for its instances.
func instanceEvents(ev *stream.Event[Runtime]) []stream.Event[Instance] {
	var before, after []Container
	gone := stream.Removed
	switch ev.Type {
	case stream.Added:
		after = started(ev.Object)
	case stream.Modified:
		before, after = started(ev.Old), started(ev.Object)
	case stream.Deleted:
		before, gone = started(ev.Object), ev.Cause
	default:
		return []stream.Event[Instance]{withoutState(ev)}
	}

	changes := viewOf(ev.Key, before).Diff(viewOf(ev.Key, after), nil)
	for i := range changes {
		changes[i].Cursor = ev.Cursor
		if changes[i].Cause == stream.Missed {
			changes[i].Cause = gone
		}
	}
	return changes
}

func started(r Runtime) []Container {
	return slices.DeleteFunc(slices.Clone(r.Containers), func(c Container) bool { return c.ID == "" })
}

func viewOf(pod stream.Key, containers []Container) *stream.View[Instance] {
	view := new(stream.View[Instance])
	for _, c := range containers {
		view.Apply(stream.Event[Instance]{Type: stream.Added, Key: pod.WithName(pod.Name + "/" + c.Name), UID: c.ID, Object: Instance{pod.Name, c}})
	}
	return view
}

func withoutState(ev *stream.Event[Runtime]) stream.Event[Instance] {
	return stream.Event[Instance]{Type: ev.Type, Cause: ev.Cause, Key: ev.Key, UID: ev.UID, Cursor: ev.Cursor, Err: ev.Err, Health: ev.Health}
}
