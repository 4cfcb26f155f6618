package informer

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/audit"
	"github.com/kubestream/kubestream/stream"
)

// runAudited is [relay.run] with audits against backend. An audit needs a view of its own, and
// that view has only resource versions, since the objects belong to the program. The health is that of the view.
func (r *relay) runAudited(ctx context.Context, feed source.Feed[runtime.Object], backend source.Backend[runtime.Object], opts kubestream.Options[runtime.Object]) error {
	versions := func(ctx context.Context, out chan<- source.Item[string]) error {
		return r.run(ctx, feed, func(it *item) error {
			return send(ctx, out, source.Item[string]{
				Op: it.Op, Cause: it.Cause, Namespace: it.Namespace, Name: it.Name, UID: it.UID,
				Cursor: it.Cursor, Object: versionOf(it.Object), Err: it.Err,
			})
		})
	}
	audited := audit.Periodic(dedup.ByState(versions), source.Project(backend, versionOf), opts.AuditInterval, audit.Options[string]{Logger: opts.Logger})
	return audited.Each(ctx, func(ev stream.Event[string]) error {
		switch {
		case ev.Type == stream.Stale:
			r.status.failed(ev.Err)
			r.to.stale(ev.Err)
		case ev.Type.IsMarker() && ev.Health.OK():
			r.status.synced()
		}
		return nil
	})
}

// versionOf returns "" if there is no object.
func versionOf(object runtime.Object) string {
	metadata, err := meta.Accessor(object)
	if err != nil {
		return ""
	}
	return metadata.GetResourceVersion()
}
