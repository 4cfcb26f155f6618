package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream/readiness"
)

// bindFiles adds -f and -R.
func (s *selection) bindFiles(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVarP(&s.files, "filename", "f", nil, "the objects in `FILE`, which may be a folder, or - for standard input; may be repeated")
	flags.BoolVarP(&s.recursive, "recursive", "R", false, "also read the subfolders of a folder given to -f")
}

// parseArguments reads RESOURCE, RESOURCE NAME... or RESOURCE/NAME..., as kubectl does. A reference has
// no APIVersion, and its Kind is spelled as it was typed, which may be several kinds.
func (s *selection) parseArguments(args []string) (refs []readiness.Ref, _ error) {
	switch {
	case len(args)+len(s.files) == 0:
		return nil, usagef("give a manifest with -f, or objects, as in pods, deploy,rs or deploy/web job/migrate")
	case len(s.files) > 0 && (s.allNamespaces || s.labels+s.fields != ""):
		return nil, usagef("-f names its objects, so it cannot be combined with -A or a selector")
	}
	var shared string // the RESOURCE of RESOURCE NAME...
	if len(args) > 1 && !strings.Contains(args[0], "/") {
		shared, args = args[0]+"/", args[1:]
	}
	for _, arg := range args {
		kinds, name, named := strings.Cut(shared+arg, "/")
		if slices.Contains(strings.Split(kinds, ","), "") || named && (name == "" || strings.Contains(name, "/")) || !named && len(args) > 1 {
			return nil, usagef("%q is not an object: write them all as in deploy/web job/migrate, or as in deploy web api", arg)
		}
		refs = append(refs, readiness.Ref{Kind: kinds, Name: name, Labels: s.labels, Fields: s.fields})
	}
	return refs, s.check()
}

func isTyped(ref readiness.Ref) bool { return ref.APIVersion == "" }

// arePods reports whether every reference is to the core pods. It does not ask the server.
func arePods(refs []readiness.Ref) bool {
	return !slices.ContainsFunc(refs, func(ref readiness.Ref) bool { return !isPods(ref.Kind) })
}

type groupKind = schema.GroupKind

func groupKindOf(resource kube.Resource) groupKind {
	return groupKind{Group: resource.Group, Kind: resource.Kind}
}

func kindOfRef(ref readiness.Ref) groupKind {
	return schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
}
