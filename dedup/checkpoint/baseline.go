package checkpoint

import (
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubestream/kubestream/stream"
)

// A baseline tells what existed when a checkpoint with [Options.FromNow] first ran. That is the first list
// of each origin that the stream had then. It is saved, since an origin may not list until a later run.
//
// The map says of each origin whether it is past its first list. An origin that is not in the map is like the merge around it,
// and the empty origin is around all others. So a member that joins a merge later is announced. The map is nil once all are past.
type baseline map[string]bool

func newBaseline() baseline { return baseline{"": false} }

// covers reports whether the changes of an origin still belong to its first list.
func (b baseline) covers(origin string) bool {
	for b != nil {
		if isPast, known := b[origin]; known || origin == "" {
			return !isPast
		}
		origin = mergeAround(origin)
	}
	return false
}

func mergeAround(origin string) string { return origin[:max(0, strings.LastIndex(origin, "/"))] }

// observeMarker notes which origins are past their first list after a marker, and reports whether that has changed anything.
func observeMarker[T any](b *baseline, marker *stream.Event[T], health stream.Health) (changed bool) {
	origins, origin := *b, marker.Key.Origin
	if origins.covers(origin) {
		_, known := origins[origin]
		// What the server does not serve has no objects, so all that it lists later is new.
		isAbsent := marker.Type == stream.Stale && apierrors.IsNotFound(marker.Err)
		origins[origin] = isAbsent || endsOrigin(marker) || health.Of(origin).Usable()
		changed = !known || origins[origin]
	}
	for outer := origin; outer != ""; {
		outer = mergeAround(outer)
		if origins.covers(outer) && health.Of(outer).Usable() {
			origins[outer], changed = true, true
		}
	}
	if changed && origins[""] {
		b.forgetIfComplete(health)
	}
	return changed
}

func (b *baseline) forgetIfComplete(health stream.Health) {
	complete := true
	for origin, isPast := range *b {
		if !isPast && health.Of(origin).Usable() {
			(*b)[origin] = true
		}
		complete = complete && (*b)[origin]
	}
	if complete {
		*b = nil
	}
}
