package repocheck_test

import (
	"slices"
	"strings"
	"testing"
)

var (
	onStream = []string{"stream"}
	onSource = []string{"stream", "source"}
)

// layout has the public packages that each one may import. The front door, and the
// programs and adapters built on the library, may import any.
var layout = map[string][]string{
	"stream":            nil,
	"stream/address":    {"stream", "stream/pod"},
	"stream/balance":    onStream,
	"stream/derive":     onStream,
	"stream/diff":       onStream,
	"stream/pod":        onStream,
	"stream/probe":      onStream,
	"stream/queue":      onStream,
	"stream/readiness":  onStream,
	"stream/store":      onStream,
	"source":            onStream,
	"source/audit":      onSource,
	"source/kube":       onSource,
	"source/kubetest":   onSource,
	"source/memory":     onSource,
	"source/replay":     onSource,
	"source/sourcetest": onSource,
	"backoff":           onSource,
	"dedup":             onSource,
	"dedup/checkpoint":  onSource,
}

func isProgram(folder string) bool { return within(folder, "cmd") || within(folder, "examples") }

func builtOnTheLibrary(folder string) bool {
	return isProgram(folder) || within(folder, "bench") || within(folder, "contrib") || within(folder, "test")
}

func mayImport(from, to string) bool {
	switch {
	case within(to, "test/rig"):
		return within(from, "test/rig") || within(from, "bench") // and any test file
	case within(to, "internal"):
		return !isProgram(from)
	case builtOnTheLibrary(from):
		return true
	case builtOnTheLibrary(to):
		return false
	case from == ".", within(from, "internal"), strings.Contains(to, "/internal/"):
		return true
	default:
		return slices.Contains(layout[from], to)
	}
}

func TestImportsFollowTheLayout(t *testing.T) {
	for _, p := range packages(t) {
		from := p.folder()
		if _, placed := layout[from]; !placed && p.public() && from != "." && !builtOnTheLibrary(from) {
			t.Errorf("%s has no place in the layout: add it, or move it to internal", from)
			continue
		}
		for _, imported := range p.Imports {
			if to, ours := folderOf(imported); ours && !mayImport(from, to) {
				t.Errorf("%s must not import %s", from, to)
			}
		}
	}
}

func TestTheLayoutRefusesImportsAgainstTheGrain(t *testing.T) {
	for _, pair := range [][2]string{
		{"stream", "source"}, {"stream/store", "stream/pod"}, {"source", "source/kube"}, {"dedup", "backoff"},
		{"source/kube", "."}, {"cmd/kubestream", "internal/wire"}, {".", "bench"},
	} {
		if mayImport(pair[0], pair[1]) {
			t.Errorf("%s may import %s", pair[0], pair[1])
		}
	}
}

func TestTheCoreKnowsNoKubernetes(t *testing.T) {
	all := packages(t)
	for _, folder := range []string{"stream", "source", "backoff", "dedup"} {
		i := slices.IndexFunc(all, func(p pkg) bool { return p.folder() == folder })
		if i < 0 {
			t.Fatalf("there is no package %s", folder)
		}
		for _, dep := range all[i].Deps {
			if within(dep, "k8s.io") || within(dep, "sigs.k8s.io") {
				t.Errorf("%s depends on %s", folder, dep)
			}
		}
	}
}

// Any of them doubles the size of a user's binary.
func TestTheLibraryNeedsNoClientsetSchemeOrInformer(t *testing.T) {
	for _, p := range publicPackages(t) {
		if p.folder() == "contrib/informer" || p.folder() == "contrib/ctrlcache" {
			continue // their users have all of these already
		}
		for _, heavy := range []string{"kubernetes", "kubernetes/scheme", "informers", "dynamic/dynamicinformer", "metadata/metadatainformer", "tools/cache"} {
			if slices.Contains(p.Deps, "k8s.io/client-go/"+heavy) {
				t.Errorf("%s depends on k8s.io/client-go/%s", p.folder(), heavy)
			}
		}
	}
}
