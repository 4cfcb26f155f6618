package address

import (
	"fmt"
	"maps"
	"slices"

	"github.com/kubestream/kubestream/stream"
)

// lacking keeps track of the pods or the Services that lack the wanted port, in one run of a stage.
type lacking struct {
	port     string
	found    bool // something has had the port
	reported map[stream.Key]error
	news     map[stream.Key]verdict // of the present batch
}

type verdict struct {
	cursor  string
	problem error // nil if the object has the port, or has gone
}

func (l *lacking) note(object stream.Key, cursor string, problem error) {
	if problem != nil || len(l.reported)+len(l.news) > 0 {
		l.news[object] = verdict{cursor, problem}
	}
}

// skips returns the events that start and end the skips of the present batch. Their keys end in
// the port, so that they differ from the key of any object that the input may skip.
func skips[T any](l *lacking) (events []stream.Event[T]) {
	if len(l.news) == 0 {
		return nil
	}
	for object, now := range l.news {
		before := l.reported[object]
		ev := stream.Event[T]{Key: object.WithName(object.Name + "/" + l.port), Cursor: now.cursor, Err: now.problem}
		switch {
		case now.problem == nil && before != nil:
			ev.Type = stream.Unskipped
			delete(l.reported, object)
		case now.problem != nil && (before == nil || before.Error() != now.problem.Error()):
			ev.Type = stream.Skipped
			l.reported[object] = now.problem
		default:
			continue
		}
		events = append(events, ev)
	}
	l.news = map[stream.Key]verdict{}
	return events
}

// misspelt returns an error if there are objects, and none has ever had the port.
func (l *lacking) misspelt() error {
	if l.found || len(l.reported) == 0 {
		return nil
	}
	return fmt.Errorf("address: %w", l.reported[slices.MinFunc(slices.Collect(maps.Keys(l.reported)), stream.Key.Compare)])
}
