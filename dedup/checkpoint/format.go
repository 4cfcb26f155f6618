package checkpoint

import (
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// A checkpoint starts with the line "kubestream-checkpoint 3". One or more saves follow, and each
// adds to those before it. A save is a run of lines. Each has a word, a JSON object, and perhaps
// a tab and a state. The state stands alone so that it may be nested as deeply as the API server allows.
//
//	about    {"type":"pod.Summary"}                        only in the first save
//	table    {"origin":"east","query":"…","cursor":"812"}  a source's table; the next two change it
//	put      {"name":"web-0","uid":"…"}  STATE
//	remove   {"name":"web-1"}
//	drop     {"origin":"west"}                             that table has gone
//	added    {"origin":"east","name":"web-0","asPut":true} an event of the reader; these add up to its view
//	modified, deleted, progress                            likewise
//	end UNFINISHED CHECKSUM
//
// UNFINISHED is how many of the latest events the reader may not have finished. CHECKSUM is the SHA-256 of all
// that lies between it and the save before. If the last of several saves is incomplete, a crash has interrupted it.
//
// Every later release must read every version. legacy.go has the earlier ones, and testdata has files of each.
const (
	signature     = "kubestream-checkpoint"
	formatVersion = 3

	aboutLine  = "about"
	tableLine  = "table"
	putLine    = "put"
	removeLine = "remove"
	dropLine   = "drop"
	endLine    = "end"
)

// about says whose view this is.
type about struct {
	Type  string `json:"type"`
	Label string `json:"label,omitempty"`
}

// An identity is all that decides what a source's table holds.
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

func (id identity) equal(other identity) bool {
	return id.Type == other.Type && id.Layout == other.Layout && id.Release == other.Release &&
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

type tableHead struct {
	Origin string `json:"origin,omitempty"`
	identity

	// Cursor is empty if the source cannot resume.
	Cursor string `json:"cursor,omitempty"`

	// Whole is true if the table starts anew with this save.
	Whole bool `json:"whole,omitempty"`
}

// A record is the JSON object of every other line.
type record struct {
	Origin    string `json:"origin,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	UID       string `json:"uid,omitempty"`
	Cursor    string `json:"cursor,omitempty"`
	Cause     string `json:"cause,omitempty"`
	Continues bool   `json:"continues,omitempty"`

	// AsPut stands for the state that the origin's table has for this key.
	AsPut bool `json:"asPut,omitempty"`
}

func (r record) key() stream.Key {
	return stream.Key{Origin: r.Origin, Namespace: r.Namespace, Name: r.Name}
}
