package derive

import (
	"iter"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// Map makes one result for each object of in, or none if compute returns false.
// The result has the key and the UID of its object, and is deleted with the same cause as that.
func Map[A, B any](in *Input[A], compute func(c *Context, key stream.Key, object A) (B, bool)) stream.Pipeline[B] {
	pipe.NotNil("derive.Map", in == nil || compute == nil)
	return pipeline(func(s *stage[B]) {
		objects := forEachObject(s, in)
		s.compute = func(c *Context, j *job[B]) bool {
			row := objects.rows[j.key]
			j.uid = row.uid
			if result, ok := compute(c, j.key, row.object); ok {
				s.yield(j.key, result)
			}
			return true
		}
	})
}

// FlatMap makes any number of results for each object of in, under keys that compute
// chooses. If several objects produce the same key, the object whose own key sorts first
// owns it, and the next one takes over when the owner stops producing it. For any other
// rule, use [Group].
//
// The results have no UID. A result whose key has no name is left out, and its object is
// reported as Skipped.
func FlatMap[A, B any](in *Input[A], compute func(c *Context, key stream.Key, object A) map[stream.Key]B) stream.Pipeline[B] {
	pipe.NotNil("derive.FlatMap", in == nil || compute == nil)
	return pipeline(func(s *stage[B]) {
		objects := forEachObject(s, in)
		s.compute = func(c *Context, j *job[B]) bool {
			for key, result := range compute(c, j.key, objects.rows[j.key].object) {
				s.yield(key, result)
			}
			return true
		}
	})
}

// Group makes one result for each value of an index that some object has, or none if
// compute returns false. The members are those objects, in the order of their keys.
//
// The value is the key of the result, which has no UID. A value without a name, such as
// the node of a pod that is not scheduled yet, makes no group. The result of a group
// that has no members left is deleted with the cause Removed.
func Group[A, B any](by *Index[A, stream.Key], compute func(c *Context, group stream.Key, members iter.Seq2[stream.Key, A]) (B, bool)) stream.Pipeline[B] {
	pipe.NotNil("derive.Group", by == nil || compute == nil)
	return pipeline(func(s *stage[B]) {
		objects := useAsMain(s, by.input)
		groups := by.in(objects)
		s.begin = func() {
			groups.onNewValue(func(group stream.Key) {
				if group.Name != "" {
					s.schedule(group)
				}
			})
		}
		s.compute = func(c *Context, j *job[B]) bool {
			members := groups.read(c, j.key)
			if members.empty() {
				return false
			}
			if result, ok := compute(c, j.key, members.all); ok {
				s.yield(j.key, result)
			}
			return true
		}
	})
}

// forEachObject makes the input the main one of s, with one job for each of its objects.
func forEachObject[A, B any](s *stage[B], in *Input[A]) *inputState[A] {
	objects := useAsMain(s, in)
	s.begin = func() {
		objects.observe(func(ev *stream.Event[A], _ *row[A]) {
			switch ev.Type {
			case stream.Added, stream.Modified:
				s.schedule(ev.Key)
			case stream.Deleted:
				s.drop(ev.Key, ev.Cause)
			}
		})
	}
	return objects
}

// useAsMain makes the input the main one of s: s begins once it has listed, and passes on its cursor and its skips.
func useAsMain[A, B any](s *stage[B], in *Input[A]) *inputState[A] {
	objects := s.inputs.use(in).(*inputState[A])
	s.main = &objects.status
	objects.observe(func(ev *stream.Event[A], _ *row[A]) {
		switch ev.Type {
		case stream.Skipped, stream.Unskipped:
			s.results.skipOf(ev.Key).skip = skip{ev.UID, ev.Err}
		case stream.Synced:
			s.markers.pendingCause = max(s.markers.pendingCause, ev.Cause)
		}
	})
	return objects
}
