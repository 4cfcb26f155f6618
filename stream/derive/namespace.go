package derive

import (
	"errors"
	"strings"

	"github.com/kubestream/kubestream/stream"
)

var (
	errNeedsNamespace = errors.New("derive: the key has no namespace, but the input's objects have one; build the key with WithName")
	errHasNamespace   = errors.New("derive: the key has a namespace, but the input's objects have none; leave it out of the key")
)

// keyShapes notes whether the objects of an input have namespaces. A key of the other shape can
// never match, which is a mistake that should not look like an absent object.
type keyShapes struct{ namespaced, plain keyShape }

type keyShape struct {
	topic      // read by the calls that have missed with a key of this shape
	seen  bool // the input has had an object with such a key
}

// of returns the shape of key, the other shape, and the error for a key whose shape is wrong.
func (s *keyShapes) of(key stream.Key) (same, other *keyShape, wrong error) {
	if key.Namespace == "" {
		return &s.plain, &s.namespaced, errNeedsNamespace
	}
	return &s.namespaced, &s.plain, errHasNamespace
}

func (s *keyShapes) add(key stream.Key) {
	switch same, other, _ := s.of(key); {
	case same.seen:
	case other.seen:
		same.seen = true
		same.wake() // the input has both shapes, so these keys were not wrong
	default:
		same.seen = true
		other.wake()
	}
}

// explainMiss returns the error for a key that the input does not have.
func (s *keyShapes) explainMiss(c *Context, key stream.Key) error {
	same, other, wrong := s.of(key)
	if same.seen || key.Name == "" {
		return ErrNotFound
	}
	c.read(&same.topic)
	if other.seen {
		return wrong
	}
	return ErrNotFound
}

// fitsInPath reports whether text can stand for a namespace or a name in the path of a request.
func fitsInPath(text string) bool {
	return text != "." && text != ".." && !strings.ContainsAny(text, "/%")
}
