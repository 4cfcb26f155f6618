package address

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/stream"
)

// rewrite runs in, and replaces the changes of each batch by those that apply returns.
// Skipped events and markers pass through.
func rewrite[A, B any](ctx context.Context, in stream.Pipeline[A], out chan<- stream.Event[B], apply func([]stream.Event[A]) []stream.Event[B]) error {
	to := stream.NewEmitter(ctx, out)
	return in.Batches(scope.Converted(ctx), func(batch []stream.Event[A]) error {
		events := apply(batch)
		for i := range batch {
			ev := &batch[i]
			if !ev.Type.IsChange() {
				events = append(events, stream.Event[B]{
					Type: ev.Type, Cause: ev.Cause, Key: ev.Key, UID: ev.UID, Cursor: ev.Cursor, Err: ev.Err, Health: ev.Health,
				})
			}
		}
		// One change can stand alone if it has the origin, and so the cursor, of the input's event.
		if last := &batch[len(batch)-1]; last.Type.IsChange() && (len(events) != 1 || events[0].Key.Origin != last.Key.Origin) {
			events = append(events, stream.Event[B]{
				Type: stream.Progress, Key: stream.Key{Origin: last.Key.Origin}, Cursor: last.Cursor, Health: last.Health,
			})
		}
		for i, ev := range events {
			ev.Continues = i < len(events)-1
			if err := to.Send(ev); err != nil {
				return err
			}
		}
		return nil
	})
}

// checkPort refuses a port that no pod can have, since it would give an empty set in silence.
func checkPort(port string) error {
	name, protocol, hasProtocol := strings.Cut(port, "/")
	switch number, err := strconv.Atoi(name); {
	case errors.Is(err, strconv.ErrRange) || number < 0 || number > 65535:
		return fmt.Errorf("the port %s is not from 0 to 65535", port)
	case strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-") != "":
		return fmt.Errorf("the port %q is neither a number nor a name that Kubernetes allows", port)
	case hasProtocol && !slices.Contains([]string{"TCP", "UDP", "SCTP"}, strings.ToUpper(protocol)):
		return fmt.Errorf("the protocol in the port %q is not TCP, UDP or SCTP", port)
	}
	return nil
}
