package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

// viewFlags say which changes count, and how they are printed.
type viewFlags struct {
	ready  bool
	on     []string
	output string
}

func (f *viewFlags) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.ready, "ready", false, "follow ready pods only, and print a summary of each")
	flags.StringArrayVar(&f.on, "on", nil, "a `FIELD.PATH` whose change counts, such as status.phase; may be repeated")
	flags.StringVarP(&f.output, "output", "o", "text", "the `FORMAT`: text or json")

	complete(cmd, "output", func() []string { return []string{"text", "json"} })
	complete(cmd, "on", func() []string {
		if f.ready {
			return slices.Sorted(maps.Keys(summaryFields))
		}
		return nil
	})
}

func (f *viewFlags) check() error {
	if f.output != "text" && f.output != "json" {
		return usagef("-o %q is not a format: use text or json", f.output)
	}
	return nil
}

// A view holds everything that differs between following whole objects and following ready pods.
type view[T any] struct {
	backend func(*target, kube.Query) source.Backend[T]
	keep    func(T) bool          // nil to keep every object
	equal   func(old, now T) bool // nil if any difference counts

	appendJSON func(line []byte, ev *stream.Event[T]) []byte // the line's "object"
	describe   func(ev *stream.Event[T]) string              // the text after the name, not yet escaped
}

func (v view[T]) filter(p stream.Pipeline[T]) stream.Pipeline[T] {
	if v.keep == nil {
		return p
	}
	return stream.Filter(p, v.keep)
}

// An object is any API object, as decoded JSON.
type object = map[string]any

func pick(paths kube.Paths, o object) object {
	if o == nil {
		return nil
	}
	return paths.Pick(&unstructured.Unstructured{Object: o}).Object
}

func wholeObjects(on []string) (view[object], error) {
	paths, err := kube.ParsePaths(strings.Join(on, ","))
	if slices.Contains(on, "") {
		err = errors.New("the field path is empty")
	}
	if err != nil {
		return view[object]{}, usagef("--on: %w", err)
	}
	whenAdded := paths
	if len(on) == 0 {
		whenAdded = introduction
	}
	v := view[object]{
		backend: func(t *target, q kube.Query) source.Backend[object] {
			return kube.HTTP[object](t.config, t.resource, q)
		},
		appendJSON: appendObject,
		describe:   func(ev *stream.Event[object]) string { return describeObject(ev, whenAdded, paths) },
	}
	if len(on) > 0 {
		v.equal = func(old, now object) bool {
			for range changes(pick(paths, old), pick(paths, now)) {
				return false
			}
			return true
		}
	}
	return v, nil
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

// introduction is what is shown of a new object when there is no --on. The field ips is that of a recorded summary.
var introduction, _ = kube.ParsePaths("status.phase,ips")

func describeObject(ev *stream.Event[object], whenAdded, whenModified kube.Paths) string {
	secret := mayBeSecret(ev.Object) || mayBeSecret(ev.Old)
	switch ev.Type {
	case stream.Added:
		return describeChanges(nil, pick(whenAdded, ev.Object), secret)
	case stream.Modified:
		return describeChanges(pick(whenModified, ev.Old), pick(whenModified, ev.Object), secret)
	default:
		return ""
	}
}

// summaryFields compare two summaries by each of the fields that are printed.
var summaryFields = map[string]func(a, b pod.Summary) bool{
	"ips":         func(a, b pod.Summary) bool { return slices.Equal(a.IPs, b.IPs) },
	"ports":       func(a, b pod.Summary) bool { return slices.Equal(a.Ports, b.Ports) },
	"node":        func(a, b pod.Summary) bool { return a.Node == b.Node },
	"phase":       func(a, b pod.Summary) bool { return a.Phase == b.Phase },
	"ready":       func(a, b pod.Summary) bool { return a.Ready == b.Ready },
	"serving":     func(a, b pod.Summary) bool { return a.Serving == b.Serving },
	"terminating": func(a, b pod.Summary) bool { return a.Terminating == b.Terminating },
}

func readyPods(on []string) (view[pod.Summary], error) {
	v := view[pod.Summary]{
		backend:    func(t *target, q kube.Query) source.Backend[pod.Summary] { return kubestream.Pods(t.config, q) },
		keep:       pod.IsReady[pod.Summary],
		appendJSON: func(line []byte, ev *stream.Event[pod.Summary]) []byte { return appendSummary(line, &ev.Object) },
		describe:   describeSummary,
	}
	if len(on) == 0 {
		return v, nil
	}
	// Readiness always counts, or the filter would never see a pod come or go.
	comparisons := []func(a, b pod.Summary) bool{summaryFields["ready"]}
	for _, text := range on {
		same := summaryFields[strings.TrimPrefix(text, ".")]
		if same == nil {
			fields := strings.Join(slices.Sorted(maps.Keys(summaryFields)), ", ")
			return v, usagef("--on %q is not a field of the pod summary that --ready prints: use one of %s", text, fields)
		}
		comparisons = append(comparisons, same)
	}
	v.equal = func(old, now pod.Summary) bool {
		for _, same := range comparisons {
			if !same(old, now) {
				return false
			}
		}
		return true
	}
	return v, nil
}

func describeSummary(ev *stream.Event[pod.Summary]) string {
	old, now := summaryColumns(&ev.Old), summaryColumns(&ev.Object)
	var parts []string
	for i, name := range [...]string{"ips", "node", "ports"} {
		switch {
		case ev.Type == stream.Modified && old[i] != now[i]:
			parts = append(parts, fmt.Sprintf("%s: %s → %s", name, cmp.Or(old[i], "<none>"), cmp.Or(now[i], "<none>")))
		case ev.Type == stream.Added && now[i] != "", ev.Type == stream.Deleted && name == "ips" && now[i] != "":
			parts = append(parts, name+"="+now[i])
		}
	}
	return strings.Join(parts, "  ")
}

// summaryColumns returns the fields that can differ among ready pods.
func summaryColumns(s *pod.Summary) [3]string {
	var ips, ports []string
	for _, ip := range s.IPs {
		ips = append(ips, ip.String())
	}
	for _, port := range s.Ports {
		ports = append(ports, strings.TrimSuffix(fmt.Sprintf("%s:%d/%s", port.Name, port.Number, cmp.Or(port.Protocol, "TCP")), "/TCP"))
	}
	return [...]string{strings.Join(ips, ","), s.Node, strings.Join(ports, ",")}
}
