package address

import (
	"net/netip"

	"github.com/kubestream/kubestream/stream"
)

// A set counts the objects that have each address.
type set struct {
	holders map[netip.AddrPort]int
	shifts  map[netip.AddrPort]shift // in the present batch
}

type shift struct {
	by    int
	cause stream.Cause
}

func newSet() *set {
	return &set{holders: map[netip.AddrPort]int{}, shifts: map[netip.AddrPort]shift{}}
}

func (s *set) add(targets ...netip.AddrPort) {
	for _, target := range targets {
		before := s.shifts[target]
		s.shifts[target] = shift{before.by + 1, before.cause}
	}
}

func (s *set) remove(cause stream.Cause, targets ...netip.AddrPort) {
	for _, target := range targets {
		before := s.shifts[target]
		s.shifts[target] = shift{before.by - 1, max(before.cause, cause)}
	}
}

// settle returns the net changes of a batch, so an address that moves within it causes
// no event. The origin and the cursor are those of the batch's last event.
func (s *set) settle(origin, cursor string) (events []stream.Event[netip.AddrPort]) {
	if origin != "" {
		cursor = ""
	}
	for target, moved := range s.shifts {
		before := s.holders[target]
		ev := stream.Event[netip.AddrPort]{Type: stream.Added, Cursor: cursor, Object: target}
		s.holders[target] += moved.by
		if s.holders[target] == 0 {
			delete(s.holders, target)
			ev.Type, ev.Final, ev.Cause = stream.Deleted, target, moved.cause
		}
		if (before == 0) != (before+moved.by == 0) {
			ev.Key.Name = target.String()
			events = append(events, ev)
		}
	}
	s.shifts = map[netip.AddrPort]shift{} // a cleared map would keep the size of the first list
	return events
}
