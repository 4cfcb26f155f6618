package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/diff"
	"github.com/kubestream/kubestream/stream/pod"
)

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

var summaryNames = slices.Sorted(maps.Keys(summaryFields))

func readyPods(f *viewFlags) (view[pod.Summary], error) {
	counted, err := countedFields(f)
	if err != nil {
		return view[pod.Summary]{}, err
	}
	changes := func(old, now *pod.Summary) (changes diff.Changes) {
		for _, name := range counted {
			if !summaryFields[name](*old, *now) {
				changes = append(changes, diff.Change{Path: name})
			}
		}
		return changes
	}
	v := view[pod.Summary]{
		backend: func(cfg *rest.Config, _ kube.Resource, q kube.Query) source.Backend[pod.Summary] {
			return kubestream.Pods(cfg, q)
		},
		keep:       pod.IsReady[pod.Summary],
		changes:    func(ev *stream.Event[pod.Summary]) diff.Changes { return changes(&ev.Old, &ev.Object) },
		appendJSON: func(line []byte, ev *stream.Event[pod.Summary]) []byte { return appendSummary(line, &ev.Object) },
		describe:   describeSummary,
	}
	if len(counted) < len(summaryNames) {
		v.equal = func(old, now pod.Summary) bool { return len(changes(&old, &now)) == 0 }
	}
	return v, nil
}

// countedFields returns the names of the fields whose change is MODIFIED. Readiness is always among them.
func countedFields(f *viewFlags) ([]string, error) {
	for flag, texts := range map[string][]string{"--on": f.on, "--ignore": f.ignore} {
		for _, text := range texts {
			if summaryFields[strings.TrimPrefix(text, ".")] == nil {
				return nil, usagef("%s %q is not a field of the pod summary that --ready prints: use one of %s", flag, text, strings.Join(summaryNames, ", "))
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(summaryNames), func(name string) bool {
		in := func(texts []string) bool { return slices.Contains(texts, name) || slices.Contains(texts, "."+name) }
		return name != "ready" && (in(f.ignore) || len(f.on) > 0 && !in(f.on))
	}), nil
}

func describeSummary(ev *stream.Event[pod.Summary], _ diff.Changes) string {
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
