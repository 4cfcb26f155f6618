// Package wire reads what a Kubernetes API server sends: lists and watch streams,
// in protobuf and in JSON, one object at a time.
//
// A [Plan] is compiled once from a Go type. It decodes the fields that the type has,
// or those that a list of paths names, and steps over all other bytes. Decoded values
// never alias the input.
//
// Objects share their equal parts in one way. Each is decoded beside a base, which is an earlier
// object: bases.go chooses it, and block.go takes from it whatever the input has too.
// Without a base the same code gives an object that shares only strings, through intern.go.
package wire

import (
	"errors"
	"fmt"
)

// Limits on input. etcd stores objects of up to 1.5 MiB.
const (
	// MaxFrame bounds one watch event or one item of a list, in bytes.
	MaxFrame = 32 << 20

	// MaxDepth bounds nesting. It is the API server's own limit for JSON.
	MaxDepth = 10_000

	// maxDecoded bounds the lists, maps and pointers of one object, in bytes of memory.
	maxDecoded = 128 << 20

	// maxNotice bounds a bookmark or an error's status, which other code decodes.
	maxNotice = 1 << 20
)

// ErrCorrupt matches the errors for a response that is malformed or past a limit.
// The rest of that response cannot be trusted.
var ErrCorrupt = errors.New("corrupt response")

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrCorrupt, fmt.Errorf(format, args...))
}

var (
	errTooDeep  = fmt.Errorf("nesting is deeper than the limit of %d", MaxDepth)
	errTooLarge = corrupt("an object is larger than the limit of %d MiB", MaxFrame>>20)
)

// Format is the encoding of a response.
type Format int

// The formats.
const (
	JSON Format = iota
	Protobuf
)

// Raw is one encoded object. Its slices are valid until the next read.
type Raw struct {
	Format Format
	Body   []byte

	// APIVersion and Kind are what the envelope or the list says, if it does.
	APIVersion, Kind []byte

	// UID and Name are the object's, if the caller has identified it. They lead to its last version and its siblings.
	UID, Name string
}
