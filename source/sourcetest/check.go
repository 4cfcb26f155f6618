package sourcetest

import (
	"context"
	"fmt"

	"github.com/kubestream/kubestream/internal/equal"
	"github.com/kubestream/kubestream/stream"
)

// Check passes on the events of p. At the first event that breaks the contract, it
// ends with a [*Violation]. It sees only the events, so it cannot tell whether
// the view is the server's: package audit does that.
func Check[T any](p stream.Pipeline[T]) stream.Pipeline[T] {
	return func(ctx context.Context, out chan<- stream.Event[T]) error {
		var checker Checker[T]
		to := stream.NewEmitter(ctx, out)
		err := p.Each(ctx, func(ev stream.Event[T]) error {
			if err := checker.Next(ev); err != nil {
				return err
			}
			return to.Send(ev)
		})
		if err == nil && checker.inBatch {
			return &Violation{Clause: 3, Reason: "the stream ended inside a batch, with no error"}
		}
		return err
	}
}

// A Violation is a breach of the contract. It holds no object's state.
type Violation struct {
	// Clause is the number of the clause.
	Clause int

	// Reason names the event, and what is wrong with it.
	Reason string
}

// Error names the clause and gives the reason.
func (v *Violation) Error() string {
	titles := map[int]string{
		1: "a valid history", 2: "a true view", 3: "lists are batches", 4: "identity is the UID",
		5: "Modified means different", 6: "Deleted carries the last state", 7: "never silently stale",
		8: "errors", 9: "bounded", 10: "a clean end", 11: "the cursor keeps moving", 12: "shared values",
	}
	return fmt.Sprintf("clause %d (%s) is broken: %s", v.Clause, titles[v.Clause], v.Reason)
}

// A Checker is [Check] for events that you hand it one by one, such as those of a
// channel or of a checkpoint's Run. To check a run that resumes with changes only,
// keep the Checker of the run before. The zero Checker is ready to use.
type Checker[T any] struct {
	same, alike func(a, b T) bool // alike allows for a Map, which makes its closures anew for Old

	view     map[stream.Key]announced[T]
	skips    map[stream.Key]bool
	health   stream.Health   // of the last marker
	stale    map[string]bool // by origin
	synced   bool            // some origin has been
	restored bool            // a marker has had a cursor, as after the saved view of a checkpoint

	inBatch bool
	cursors map[string]string // of the open batch, by origin
	grown   bool              // it has had an Added or a Modified
	marked  bool              // it has had a marker
}

type announced[T any] struct {
	uid    string
	object T
}

// Next checks the next event, and returns a [*Violation] if it breaks the contract.
func (c *Checker[T]) Next(ev stream.Event[T]) error {
	if c.view == nil {
		c.same, c.alike, c.skips = equal.For[T](), equal.Alike[T](), map[stream.Key]bool{}
		c.view, c.stale, c.cursors = map[stream.Key]announced[T]{}, map[string]bool{}, map[string]string{}
	}
	var err error
	switch {
	case ev.Type.IsChange():
		err = c.change(&ev)
	case ev.Type.IsMarker():
		err = c.marker(&ev)
	case ev.Type == stream.Skipped:
		err = c.skipped(&ev)
	case ev.Type == stream.Unskipped:
		err = c.unskipped(&ev)
	default:
		err = breach(1, &ev, "is of no known type")
	}
	if err != nil {
		return err
	}
	if err := c.batch(&ev); err != nil {
		return err
	}
	return c.carriesHealth(&ev)
}

func (c *Checker[T]) carriesHealth(ev *stream.Event[T]) error {
	if ev.Type.IsMarker() {
		c.health = ev.Health
	}
	if ev.Health.Synced != c.health.Synced || (ev.Health.Err == nil) != (c.health.Err == nil) {
		return breach(7, ev, "does not have the health of the last marker")
	}
	return nil
}

func breach[T any](clause int, ev *stream.Event[T], format string, args ...any) error {
	return &Violation{Clause: clause, Reason: fmt.Sprintf("%q at cursor %q ", ev.String(), ev.Cursor) + fmt.Sprintf(format, args...)}
}

func (c *Checker[T]) change(ev *stream.Event[T]) error {
	last, known := c.view[ev.Key]
	switch {
	case ev.Key.Name == "":
		return breach(1, ev, "has no name")
	case known && last.uid != ev.UID:
		return breach(4, ev, "has the UID %q, but %q has not been deleted", ev.UID, last.uid)
	case known && ev.Type == stream.Added:
		return breach(1, ev, "was announced already")
	case !known && ev.Type != stream.Added:
		return breach(1, ev, "is not in the view")
	}

	switch ev.Type {
	case stream.Modified:
		if !c.alike(last.object, ev.Old) {
			return breach(5, ev, "has an Old that is not the state last delivered")
		}
		if c.same(ev.Old, ev.Object) {
			return breach(5, ev, "changes nothing")
		}
	case stream.Deleted:
		if !c.alike(last.object, ev.Object) {
			return breach(6, ev, "has an Object that is not the state last delivered")
		}
		if ev.Cause < stream.Removed || ev.Cause > stream.Detached {
			return breach(6, ev, "has a Cause that is not one of the causes of Deleted")
		}
		delete(c.view, ev.Key)
		return nil
	}
	c.view[ev.Key] = announced[T]{ev.UID, ev.Object}
	return nil
}

func (c *Checker[T]) skipped(ev *stream.Event[T]) error {
	if ev.Err == nil || ev.Key.Name == "" {
		return breach(8, ev, "lacks its key or its reason")
	}
	if last, known := c.view[ev.Key]; known && last.uid != ev.UID {
		return breach(4, ev, "has the UID %q, but %q has not been deleted", ev.UID, last.uid)
	}
	c.skips[ev.Key] = true
	return nil
}

func (c *Checker[T]) unskipped(ev *stream.Event[T]) error {
	if !c.skips[ev.Key] {
		return breach(8, ev, "ends a skip that has not begun")
	}
	delete(c.skips, ev.Key)
	return nil
}

func (c *Checker[T]) marker(ev *stream.Event[T]) error {
	origin := ev.Key.Origin
	switch {
	case ev.Key != stream.Key{Origin: origin}:
		return breach(7, ev, "is a marker, but its key names an object")
	case ev.Type == stream.Synced:
		if ev.Cause < stream.Resumed || ev.Cause > stream.Reset {
			return breach(7, ev, "has a Cause that is not Resumed, Listed or Reset")
		}
		c.synced = true
		delete(c.stale, origin)
	case ev.Type == stream.Stale:
		if ev.Err == nil || ev.Health.Err == nil {
			return breach(7, ev, "lacks the reason, in Err or in Health")
		}
		c.stale[origin] = true
	case ev.Cause == stream.Detached:
		delete(c.stale, origin)
		for key := range c.view {
			if key.Origin == origin {
				return breach(1, ev, "leaves %q in the view", key.String())
			}
		}
		for key := range c.skips {
			if key.Origin == origin {
				return breach(8, ev, "leaves %q skipped", key.String())
			}
		}
	}

	// The markers of one batch all have the health of its end, so only the last is judged.
	switch {
	case ev.Continues:
	case ev.Health.Synced && !c.synced:
		return breach(7, ev, "has a synced health before any Synced")
	case ev.Health.OK():
		for origin := range c.stale {
			return breach(7, ev, "is healthy, but the origin %q has not synced since it went stale", origin)
		}
	}
	return nil
}

func (c *Checker[T]) batch(ev *stream.Event[T]) error {
	marker := ev.Type.IsMarker()
	c.restored = c.restored || marker && ev.Cursor != ""
	if !c.inBatch && !ev.Continues {
		if !marker && !c.synced && !c.restored {
			return breach(3, ev, "is outside a batch before the first Synced")
		}
		return nil
	}

	cursor := c.cursors[ev.Key.Origin]
	switch {
	case !ev.Continues && !marker:
		return breach(3, ev, "ends a batch, but is not a marker")
	case c.marked && !marker:
		return breach(9, ev, "comes after a marker of its batch")
	case c.grown && ev.Type == stream.Deleted:
		return breach(3, ev, "comes after an addition or a modification of its batch")
	case cursor != "" && ev.Cursor != "" && ev.Cursor != cursor:
		return breach(3, ev, "is in a batch with the cursor %q", cursor)
	}

	c.inBatch = ev.Continues
	if !c.inBatch {
		c.grown, c.marked = false, false
		clear(c.cursors)
		return nil
	}
	c.grown = c.grown || ev.Type == stream.Added || ev.Type == stream.Modified
	c.marked = marker
	if ev.Cursor != "" { // an address that spans origins has none
		c.cursors[ev.Key.Origin] = ev.Cursor
	}
	return nil
}
