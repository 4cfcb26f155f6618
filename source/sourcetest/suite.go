package sourcetest

import (
	"cmp"
	"context"
	"testing"
	"time"

	"github.com/kubestream/kubestream/source"
)

// An Object is what the suite writes. Its strings are short, and valid as Kubernetes
// names and label values.
type Object struct {
	Name string

	// Group is what selectors choose by, such as a label.
	Group string

	// Value is the state. It differs in every write of an object.
	Value string
}

// A Harness gives the suite one collection, which is empty at first. Its functions
// may be called concurrently.
type Harness[T any] struct {
	// Put creates or updates an object, and returns once a list would show that. The
	// suite expects a watch to report every write. So if the backend polls, Put and
	// Delete must also wait for its next poll.
	Put func(ctx context.Context, object Object) error

	// Delete removes an object that exists, and returns once a list would show that.
	Delete func(ctx context.Context, name string) error

	// Open returns a backend over the objects that are in any of the groups, or over
	// all if there are none.
	Open func(groups ...string) source.Backend[T]

	// Value returns the [Object.Value] that a state holds.
	Value func(T) string

	// Compact, if set, makes every cursor expire except the cursor of the last write.
	Compact func(ctx context.Context) error

	// NoSelectors says that Open cannot be given groups.
	NoSelectors bool

	// NoHistory says that the backend knows only the present: it cannot watch from a
	// past cursor, or list at one. It need not have cursors at all.
	NoHistory bool

	// NoUIDs says that the backend cannot tell an object from an earlier one with the same name.
	NoUIDs bool

	// Timeout is how long one test may take. The default is a minute.
	Timeout time.Duration
}

// Run tests a backend: all that [source.Backend] asks of it, the optional abilities
// that it has, and Kubernetes' own guarantees for watches. Each check is a subtest that
// calls setup for a collection of its own. A subtest is skipped if it needs an ability that
// the harness lacks. One subtest waits for about a second of real time.
func Run[T any](t *testing.T, setup func(t *testing.T) Harness[T]) {
	t.Helper()
	for _, test := range []struct {
		name string
		run  func(*trial[T])
	}{
		{"a list shows the present", (*trial[T]).listShowsThePresent},
		{"a list shows one moment", (*trial[T]).listIsOneMoment},
		{"a list stops when its visitor fails", (*trial[T]).listStops},
		{"a list at a cursor is exact or expired", (*trial[T]).exactList},
		{"a watch tells of every write in order", (*trial[T]).watchTellsAll},
		{"nothing is lost between a list and its watch", (*trial[T]).noGap},
		{"a UID lasts as long as its object", (*trial[T]).uidsLast},
		{"a quiet watch ends or shows progress", (*trial[T]).quietWatch},
		{"calls end with their context", (*trial[T]).cancellation},
		{"a compacted cursor expires", (*trial[T]).expiry},
		{"the requests of a run are served like others", (*trial[T]).runs},
		{"cursors are ordered as the writes were", (*trial[T]).order},
		{"a description tells collections apart", (*trial[T]).description},
		{"each selector sees exactly its objects", (*trial[T]).selectors},
		{"a watch from the past sees what came after", (*trial[T]).watchFromThePast},
		{"a restarted watch misses nothing", (*trial[T]).restartedWatch},
		{"leaving a selector is a delete", (*trial[T]).leavingASelector},
		{"concurrent watches see one order", (*trial[T]).oneOrder},
	} {
		t.Run(test.name, func(t *testing.T) {
			h := setup(t)
			if h.Put == nil || h.Delete == nil || h.Open == nil || h.Value == nil {
				t.Fatal("a Harness needs Put, Delete, Open and Value")
			}
			h.Timeout = cmp.Or(h.Timeout, time.Minute)
			ctx, cancel := context.WithTimeout(t.Context(), h.Timeout)
			defer cancel()
			test.run(&trial[T]{t: t, ctx: ctx, h: h})
		})
	}
}
