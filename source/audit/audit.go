// Package audit checks a view against the server's own list at exactly the view's cursor.
//
// It finds what no error would show: a server or a proxy that dropped events, a store
// that was restored unnoticed, a bug. [Compare] checks any view once, an informer's
// too. [Periodic] makes a stream check and repair itself.
package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubestream/kubestream/internal/equal"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// listPatience ends a list that has stalled, which would otherwise block all later audits.
const listPatience = 2 * time.Minute

var errNoBackend = pipe.Mistake("audit: the backend is nil")

// A View is a settled state of one backend's objects. An empty one is valid.
type View[T any] struct {
	// Cursor is the cursor of the view's last event, or an informer's LastSyncResourceVersion.
	// Do not use the highest version among the objects: it does not include later deletes.
	Cursor string

	// Objects are by namespace and name. Origins are ignored.
	Objects map[stream.Key]Object[T]
}

// An Object is one entry of a [View].
type Object[T any] struct {
	// UID is compared unless it is empty.
	UID   string
	State T
}

// Options say how the view was made, so that the server's list is treated alike.
type Options[T any] struct {
	// Keep is the view's filter, if it has one.
	Keep func(T) bool

	// Report, if set, is called by [Periodic] with every finished audit, from another goroutine.
	Report func(Report)

	// Logger gets [Periodic]'s findings. The default is silence.
	Logger *zap.Logger
}

// Compare checks view against b, in both directions and in linear time. It lists the present, past the server's
// cache. If the view differs from that, it may only be behind, so Compare then lists at the view's cursor too.
// Of an object that cannot be decoded, only the UID is judged.
func Compare[T any](ctx context.Context, b source.Backend[T], view View[T], opts Options[T]) (Report, error) {
	if b == nil {
		return Report{}, errNoBackend
	}
	var own stream.View[T]
	for key, object := range view.Objects {
		key.Origin = ""
		own.Apply(stream.Event[T]{Type: stream.Added, Key: key, UID: object.UID, Object: object.State})
	}
	own.Apply(stream.Event[T]{Type: stream.Progress, Cursor: view.Cursor})
	return compare(ctx, b, &own, opts)
}

func compare[T any](ctx context.Context, b source.Backend[T], view *stream.View[T], opts Options[T]) (Report, error) {
	cursor := view.Cursor("")
	if cursor == "" {
		return Report{}, errors.New("audit: the view has no cursor")
	}
	ctx = scope.Cut(ctx)
	now, err := difference(ctx, b, "", view, opts)
	if err != nil {
		return Report{}, fmt.Errorf("audit: list: %w", err)
	}
	report := now
	if now.size() > 0 && now.Head != cursor {
		report, err = difference(ctx, b, cursor, view, opts)
		if err == nil && report.Head != cursor {
			err = &source.Error{Class: source.Expired} // the backend has listed another moment
		}
	}
	switch {
	case errors.Is(err, source.ErrRewound):
		report = now
		report.Verdict = Mismatch
	case source.ClassOf(err) == source.Expired:
		report = Report{Verdict: Inconclusive}
	case err != nil:
		return Report{}, fmt.Errorf("audit: list at %s: %w", cursor, err)
	case report.size() > 0:
		report.Verdict = Mismatch
	default:
		report.Verdict = Match
	}
	report.Cursor, report.Head, report.Behind = cursor, now.Head, now.size()
	return report, nil
}

// difference compares view with the list at cursor. The report's Head is that list's own cursor.
func difference[T any](ctx context.Context, b source.Backend[T], cursor string, view *stream.View[T], opts Options[T]) (Report, error) {
	// Each object is compared as it arrives, so the list is never held in memory.
	unlisted := view.Clone()
	var report Report
	same := equal.Alike[T]()
	judge := func(item source.Item[T]) {
		if item.Op != source.Put || item.Err == nil && opts.Keep != nil && !opts.Keep(item.Object) {
			return
		}
		key := stream.Key{Namespace: item.Namespace, Name: item.Name}
		held, ok := unlisted.Get(key)
		uid := unlisted.UID(key)
		unlisted.Apply(stream.Event[T]{Type: stream.Deleted, Key: key})
		switch {
		case item.Err != nil && (uid == "" || uid == item.UID):
		case item.Err != nil:
			report.Different = append(report.Different, key)
		case !ok:
			report.Missing = append(report.Missing, key)
		case uid != "" && uid != item.UID || !same(held, spelledLike(held, item.Object)):
			report.Different = append(report.Different, key)
		}
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(listPatience, func() { cancel(fmt.Errorf("%w for %v", source.ErrStalled, listPatience)) })
	defer stalled.Stop()
	// An object that shared its parts with the view's would be equal to it, whatever had happened to those parts.
	page, err := b.List(ctx, source.ListRequest{Cursor: cursor, Uncached: true, Unshared: true}, func(item source.Item[T]) error {
		stalled.Reset(listPatience)
		judge(item)
		return nil
	})
	if err != nil {
		return Report{}, cmp.Or(context.Cause(ctx), err)
	}
	report.Head = page.Cursor
	for key := range unlisted.All() {
		report.Ghosts = append(report.Ghosts, key)
	}
	for _, keys := range [][]stream.Key{report.Missing, report.Different} {
		slices.SortFunc(keys, stream.Key.Compare)
	}
	return report, nil
}

// spelledLike drops the kind of a listed API object if the view's has none. Typed
// clients and informers clear it, and that is no difference in state.
func spelledLike[T any](held, listed T) T {
	kindOf := func(state T) schema.GroupVersionKind {
		if object, ok := any(state).(runtime.Object); ok && !isNilPointer(object) {
			return object.GetObjectKind().GroupVersionKind()
		}
		return schema.GroupVersionKind{}
	}
	if kindOf(listed).Empty() || !kindOf(held).Empty() {
		return listed
	}
	object := any(listed).(runtime.Object).DeepCopyObject()
	object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	if bare, ok := object.(T); ok {
		return bare
	}
	return listed
}

func isNilPointer(object runtime.Object) bool {
	value := reflect.ValueOf(object)
	return value.Kind() == reflect.Pointer && value.IsNil()
}
