package main

import (
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/diff"
)

// viewFlags say which changes count, and how they are printed.
type viewFlags struct {
	ready      bool
	on, ignore []string
	fullDiff   bool
	output     string

	layout layout // zero for a recording
}

// A layout says how the origins of a watch are made, and so how its lines name an object.
type layout struct {
	sites          []site
	namesKind      bool
	hidesNamespace bool // in text, to make room for the kind
	hasMemberList  bool // a marker without an origin is about the set of members
}

// resourceOf returns the resource that an origin names, or "" if there is only one kind.
func (l layout) resourceOf(origin string) string {
	if !l.namesKind {
		return ""
	}
	resource, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(origin, clusterOf(l.sites, origin)), "/"), "/")
	return resource
}

func (f *viewFlags) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.ready, "ready", false, "follow ready pods only, and print a summary of each")
	flags.StringArrayVar(&f.on, "on", nil, "a `FIELD.PATH` whose change counts, such as status.phase; may be repeated")
	flags.StringArrayVar(&f.ignore, "ignore", nil, "a `FIELD.PATH` whose change does not count; may be repeated")
	flags.BoolVar(&f.fullDiff, "diff", false, "in text, print every changed field on a line of its own, with whole values")
	flags.StringVarP(&f.output, "output", "o", "text", "the `FORMAT`: text or json")

	complete(cmd, "output", func() []string { return []string{"text", "json"} })
	for _, flag := range []string{"on", "ignore"} {
		complete(cmd, flag, func() []string {
			if f.ready {
				return summaryNames
			}
			return nil
		})
	}
}

func (f *viewFlags) check() error {
	if f.output != "text" && f.output != "json" {
		return usagef("-o %q is not a format: use text or json", f.output)
	}
	if f.fullDiff && (f.ready || f.output == "json") {
		return usagef("--diff is for whole objects in text: the lines of --ready and of -o json are complete already")
	}
	return nil
}

// A view holds everything that differs between following whole objects and following ready pods.
type view[T any] struct {
	backend func(*rest.Config, kube.Resource, kube.Query) source.Backend[T]
	keep    func(T) bool          // nil to keep every object
	equal   func(old, now T) bool // nil if any difference counts

	changes    func(ev *stream.Event[T]) diff.Changes                 // of a Modified event
	appendJSON func(line []byte, ev *stream.Event[T]) []byte          // the line's "object"
	describe   func(ev *stream.Event[T], changes diff.Changes) string // the text after the name, not yet escaped

	// These are for text, and may be nil.
	kind func(T) string
	// brief returns an object's state, and those of its changes that are worth a row beside it. A change without news gets no row.
	brief func(ev *stream.Event[T], changes diff.Changes) (state string, shown diff.Changes, isNews bool)
}

func (v view[T]) filter(p stream.Pipeline[T]) stream.Pipeline[T] {
	if v.keep == nil {
		return p
	}
	return stream.Filter(p, v.keep)
}

func (v view[T]) distinct(p stream.Pipeline[T]) stream.Pipeline[T] {
	if v.equal == nil {
		return p
	}
	return stream.Distinct(p, v.equal)
}
