package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/diff"
)

// An object is any API object, as decoded JSON.
type object = map[string]any

// introduction is what is shown of a new object that has no state. The field is that of a recorded summary.
var introduction, _ = diff.NewFilter([]string{"ips"}, nil)

func wholeObjects(f *viewFlags) (view[object], error) {
	if _, err := diff.NewFilter(nil, f.ignore); err != nil {
		return view[object]{}, usagef("--ignore: %w", err)
	}
	filter, err := diff.NewFilter(f.on, f.ignore)
	if err != nil {
		return view[object]{}, usagef("--on: %w", err)
	}
	v := view[object]{
		backend:    kube.HTTP[object],
		changes:    func(ev *stream.Event[object]) diff.Changes { return compare(filter, ev.Old, ev.Object) },
		appendJSON: appendObject,
		kind:       func(o object) string { return (&unstructured.Unstructured{Object: o}).GetKind() },
		describe: func(ev *stream.Event[object], changes diff.Changes) string {
			switch {
			case ev.Type == stream.Deleted:
				return ""
			case len(f.on) == 0 && isEvent(ev.Object):
				return describeEvent(ev.Object)
			case ev.Type == stream.Added && len(f.on) == 0:
				return cmp.Or(stateOf(ev.Object), listFields(compare(introduction, nil, ev.Object)))
			case ev.Type == stream.Added:
				return listFields(compare(filter, nil, ev.Object))
			case len(changes) == 0 && f.fullDiff:
				return "(only the version or the managed fields)"
			case f.fullDiff:
				return ""
			default:
				return changes.String()
			}
		},
	}
	if len(f.on)+len(f.ignore) > 0 {
		v.equal = func(old, now object) bool { return len(compare(filter, old, now)) == 0 }
	}
	if len(f.on) == 0 && !f.fullDiff {
		v.brief = func(ev *stream.Event[object], changes diff.Changes) (string, diff.Changes, bool) {
			return brief(ev, changes, len(f.ignore) == 0)
		}
	}
	return v, nil
}

// brief is view.brief. With --ignore, the row has no state, since that may come from the fields that are ignored.
func brief(ev *stream.Event[object], changes diff.Changes, showsState bool) (state string, shown diff.Changes, isNews bool) {
	changes = slices.DeleteFunc(changes, isTimestamp)
	if showsState && !isEvent(ev.Object) {
		state = stateOf(ev.Object)
	}
	if state == "" {
		return "", changes, len(changes) > 0
	}
	isNewState := state != stateOf(ev.Old)
	changes = slices.DeleteFunc(changes, isRoutine)
	if isNewState || isBusyKind(ev.Object) {
		changes = slices.DeleteFunc(changes, isInStatus) // the state stands for them
	}
	return state, changes, isNewState || len(changes) > 0
}

func compare(filter diff.Filter, old, now object) diff.Changes {
	var before *unstructured.Unstructured
	if old != nil {
		before = &unstructured.Unstructured{Object: old}
	}
	changes, _ := filter.Between(before, &unstructured.Unstructured{Object: now}) // both came from JSON
	return changes
}

// listFields shows the fields of a new object, as in "status.phase=Running".
func listFields(fields diff.Changes) string {
	return strings.ReplaceAll(fields.String(), ": <none> → ", "=")
}

func appendObject(line []byte, ev *stream.Event[object]) []byte {
	o := ev.Object
	if ev.Type == stream.Deleted && ev.Final != nil {
		o = ev.Final // as kubectl prints it
	}
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(o) // it came from JSON
	return appendEscaped(line, bytes.TrimSpace(data.Bytes()))
}

// isEvent is true of the Events of both built-in groups, and not of a custom resource of that name.
func isEvent(o object) bool {
	u := unstructured.Unstructured{Object: o}
	group := u.GroupVersionKind().Group
	return u.GetKind() == "Event" && (group == "" || group == "events.k8s.io")
}

// describeEvent returns text such as "pod/web-0  Warning BackOff (x5): Back-off restarting failed container".
func describeEvent(o object) string {
	text := func(path ...string) string {
		value, _, _ := unstructured.NestedString(o, path...)
		return strings.TrimSpace(value)
	}
	number := func(path ...string) int64 {
		value, _, _ := unstructured.NestedInt64(o, path...)
		return value
	}
	about := func(field string) string { return cmp.Or(text("involvedObject", field), text("regarding", field)) }
	what := strings.TrimSpace(text("type") + " " + text("reason"))
	if count := cmp.Or(number("series", "count"), number("count"), number("deprecatedCount")); count > 1 {
		what += fmt.Sprintf(" (x%d)", count)
	}
	return fmt.Sprintf("%s/%s  %s: %s", strings.ToLower(about("kind")), about("name"), what, cmp.Or(text("message"), text("note")))
}
