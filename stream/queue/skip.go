package queue

import (
	"slices"

	"github.com/kubestream/kubestream/stream"
)

// A skip keeps a key from running while its object cannot be decoded.
type skip struct {
	inputs []*follower // that have skipped it
	missed bool        // a run came due meanwhile
}

func (q *Queue) skipLocked(key stream.Key, input *follower) {
	s := q.skips[key]
	if s == nil {
		s = new(skip)
		q.skips[key] = s
	}
	if !slices.Contains(s.inputs, input) {
		s.inputs = append(s.inputs, input)
	}
}

func (q *Queue) unskipLocked(key stream.Key, input *follower) {
	s := q.skips[key]
	if s == nil {
		return
	}
	s.inputs = slices.DeleteFunc(s.inputs, func(other *follower) bool { return other == input })
	if len(s.inputs) > 0 {
		return
	}
	delete(q.skips, key)
	if s.missed {
		q.addLocked(key, true)
	}
}
