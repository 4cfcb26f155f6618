package stream

import (
	"cmp"
	"slices"
)

// SortBatch puts the events of one batch in the order of the contract: deletes, modifications,
// additions, and skips with their ends, each kind by key, and then the markers in the order they had.
// It sets Continues on every event except a marker that comes last.
func SortBatch[T any](events []Event[T]) {
	// Events are large, so their positions are sorted, and each event is moved only once.
	order := make([]int, len(events))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int {
		a, b := &events[i], &events[j]
		if byType := a.Type.rank() - b.Type.rank(); byType != 0 || a.Type.IsMarker() {
			return cmp.Or(byType, i-j)
		}
		return cmp.Or(a.Key.Compare(b.Key), i-j)
	})
	permute(events, order)
	for i := range events {
		events[i].Continues = i < len(events)-1 || !events[i].Type.IsMarker()
	}
}

// rank is the place of a type of event in a batch.
func (t Type) rank() int {
	switch t {
	case Deleted:
		return 0
	case Modified:
		return 1
	case Added:
		return 2
	case Skipped, Unskipped:
		return 3
	default:
		return 4
	}
}

// permute moves values[order[i]] to values[i], in place. It follows each cycle
// of the permutation, and marks a position as done by setting order[i] to i.
func permute[E any](values []E, order []int) {
	for start := range order {
		at := start
		for order[at] != start {
			from := order[at]
			values[at], values[from] = values[from], values[at]
			order[at] = at
			at = from
		}
		order[at] = at
	}
}
