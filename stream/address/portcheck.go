package address

import (
	"fmt"
	"maps"
	"slices"

	"github.com/kubestream/kubestream/stream"
)

// A portCheck keeps track of the pods or the Services that lack the wanted port, in one run of a stage.
type portCheck struct {
	port     string
	found    bool // something has had the port
	reported map[stream.Key]error
	changed  map[stream.Key]verdict // of the present batch
}

type verdict struct {
	cursor  string
	problem error // nil if the object has the port, or has gone
}

func (c *portCheck) note(object stream.Key, cursor string, problem error) {
	if problem != nil || len(c.reported)+len(c.changed) > 0 {
		c.changed[object] = verdict{cursor, problem}
	}
}

// skips returns the events that start and end the skips of the present batch. Their keys end in
// the port, so that they differ from the key of any object that the input may skip.
func skips[T any](ports *portCheck) (events []stream.Event[T]) {
	if len(ports.changed) == 0 {
		return nil
	}
	for object, now := range ports.changed {
		before := ports.reported[object]
		ev := stream.Event[T]{Key: object.WithName(object.Name + "/" + ports.port), Cursor: now.cursor, Err: now.problem}
		switch {
		case now.problem == nil && before != nil:
			ev.Type = stream.Unskipped
			delete(ports.reported, object)
		case now.problem != nil && (before == nil || before.Error() != now.problem.Error()):
			ev.Type = stream.Skipped
			ports.reported[object] = now.problem
		default:
			continue
		}
		events = append(events, ev)
	}
	ports.changed = map[stream.Key]verdict{}
	return events
}

// misspelt returns an error if there are objects, and none has ever had the port.
func (c *portCheck) misspelt() error {
	if c.found || len(c.reported) == 0 {
		return nil
	}
	first := slices.MinFunc(slices.Collect(maps.Keys(c.reported)), stream.Key.Compare)
	return fmt.Errorf("address: %w", c.reported[first])
}
