package checkpoint

import (
	"crypto/sha256"
	"fmt"
)

// A checkpoint is one line of header, then a JSON document with the whole view:
//
//	kubestream-checkpoint VERSION SHA-256-OF-THE-DOCUMENT
//	DOCUMENT
//
// In version 2, lines of updates may follow. Each holds what has changed since the line before it:
//
//	SHA-256-OF-THE-UPDATE UPDATE
//
// Every later release must read every version. testdata has a file of each.
const (
	signature    = "kubestream-checkpoint"
	versionWhole = 1
	versionGrown = 2
)

func header(version int, sum []byte) string {
	return fmt.Sprintf("%s %d %x\n", signature, version, sum)
}

func checksum(data []byte) []byte {
	sum := sha256.Sum256(data)
	return sum[:]
}

// about is a document or an update, apart from its origins.
type about struct {
	Type   string `json:"type,omitempty"`
	Shape  string `json:"shape,omitempty"`
	Layout string `json:"layout,omitempty"`
	Label  string `json:"label,omitempty"`

	// Left is only in updates. These origins are removed before the rest of the update is applied.
	Left []string `json:"left,omitempty"`
}

func aboutOf[T any](label string) about {
	return about{Type: typeName[T](), Shape: shapeOf[T](false), Layout: shapeOf[T](true), Label: label}
}

// originHeader is an origin, apart from its objects.
type originHeader struct {
	Origin       string   `json:"origin,omitempty"`
	Server       string   `json:"server,omitempty"`
	Query        string   `json:"query,omitempty"`
	Fingerprints []string `json:"fingerprints,omitempty"`
	Cursor       string   `json:"cursor"`

	// Derived is true if the objects did not come from a source that was given the checkpoint.
	Derived bool `json:"derived,omitempty"`

	// Deleted is only in updates.
	Deleted []objectName `json:"deleted,omitempty"`
}

type objectName struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

type savedObject[T any] struct {
	objectName
	UID   string `json:"uid,omitempty"`
	State T      `json:"state"`
}
