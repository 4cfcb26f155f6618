package checkpoint

import (
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"github.com/kubestream/kubestream/source"
)

// An identity is all that decides which objects a source has, and what their states hold.
type identity struct {
	Type         string   `json:"type"`
	Layout       string   `json:"layout"`
	Release      string   `json:"release,omitempty"`
	Server       string   `json:"server"`
	Query        string   `json:"query"`
	Fingerprints []string `json:"fingerprints,omitempty"`
}

func identityOf[T any]() identity {
	return identity{Type: typeName[T](), Layout: layoutOf[T](), Release: release()}
}

func (id identity) withSource(d source.Description) identity {
	id.Server, id.Query, id.Fingerprints = d.Server, d.Query, d.Fingerprints
	return id
}

func (id identity) sameType(other identity) bool {
	return id.Type == other.Type && id.Layout == other.Layout
}

func (id identity) equal(other identity) bool {
	return id.sameType(other) && id.Release == other.Release &&
		id.Server == other.Server && id.Query == other.Query && slices.Equal(id.Fingerprints, other.Fingerprints)
}

// release is the version of this library. Another version may decode or summarize the same object in another way.
var release = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if strings.HasSuffix(module.Path, "/kubestream") && module.Version != "(devel)" {
				return module.Version
			}
		}
	}
	return ""
})
