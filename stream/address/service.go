package address

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// OfSlices follows the set of addresses of the ready endpoints in the slices of one or more Services.
func OfSlices(in stream.Pipeline[Slice], port string) stream.Pipeline[netip.AddrPort] {
	pipe.NotNil("address.OfSlices", in == nil)
	return rewrite(in, port, func(ports *portCheck) rewriter[Slice, netip.AddrPort] {
		all, s := services{}, newSet()
		return func(batch []stream.Event[Slice]) changes[netip.AddrPort] {
			for _, changed := range all.apply(batch, ports) {
				changed.recount(s)
			}
			return sorted(s.settle(batch[len(batch)-1].Key.Origin, batch[len(batch)-1].Cursor))
		}
	})
}

// Endpoints follows the endpoints in the slices of one or more Services, as [EndpointsOf] gives them.
//
// Policy chooses among all the endpoints of one Service, and is called again whenever they
// change. Pass [Usable] or [Near] to do as kube-proxy does, or nil to keep every endpoint.
// With those three, an update costs about the same in a Service of any size.
//
// An event's key has the origin and the namespace of the slice. Its name is the Service and the
// endpoint's first address, as in "web/10.0.0.1:8080". Its UID is that of the pod, so an address
// that passes to another pod is Deleted and then Added.
func Endpoints(in stream.Pipeline[Slice], port string, policy func([]Endpoint) []Endpoint) stream.Pipeline[Endpoint] {
	pipe.NotNil("address.Endpoints", in == nil)
	return rewrite(in, port, func(ports *portCheck) rewriter[Slice, Endpoint] {
		all, a := services{}, newAnnouncer(policy)
		return func(batch []stream.Event[Slice]) changes[Endpoint] { return a.announce(all.apply(batch, ports)) }
	})
}

// services groups the slices of one run by their Service.
type services map[stream.Key]*service

type service struct {
	slices map[string]*heldSlice
	now    layout

	// These two describe the latest change of a slice.
	cursor   string
	detached bool

	counted map[*heldSlice]uint16 // for OfSlices: what is in the set, and with which port
	told    told                  // for Endpoints
}

// A layout is one state of a Service.
type layout struct {
	slices []*heldSlice
	newest *heldSlice // what the Service's latest event has put; nil if that was a delete
	port   portChoice
}

// A heldSlice is one state of a slice.
type heldSlice struct {
	Slice
	end stream.Cause // why it is no longer the present state; zero while it is

	searchable bool        // it is as SummarizeSlice makes it: each endpoint has one address, and they are in order
	pods       []*Endpoint // for byPod
}

// apply returns the Services that a batch has changed, each with its port chosen anew.
func (all services) apply(batch []stream.Event[Slice], ports *portCheck) services {
	changed := services{}
	// takeOut takes the event's slice out of a Service.
	takeOut := func(ev *stream.Event[Slice], name string) *service {
		key := ev.Key.WithName(name)
		s := all[key]
		if s == nil {
			s = &service{slices: map[string]*heldSlice{}}
		}
		if held := s.slices[ev.Key.Name]; held != nil {
			held.end = cmp.Or(ev.Cause, stream.Removed)
			delete(s.slices, ev.Key.Name)
		}
		s.cursor, s.detached, s.now.newest = ev.Cursor, ev.Cause == stream.Detached, nil
		all[key], changed[key] = s, s
		return s
	}
	for i := range batch {
		switch ev := &batch[i]; ev.Type {
		case stream.Deleted:
			takeOut(ev, ev.Object.Service)
		case stream.Modified:
			takeOut(ev, ev.Old.Service)
			fallthrough
		case stream.Added:
			s := takeOut(ev, ev.Object.Service)
			s.now.newest = &heldSlice{Slice: ev.Object, searchable: isSearchable(ev.Object.Endpoints)}
			s.slices[ev.Key.Name] = s.now.newest
		}
	}
	for key, s := range changed {
		held := slices.AppendSeq(make([]*heldSlice, 0, len(s.slices)), maps.Values(s.slices))
		present := plainSlices(held)
		port, problem := choosePort(present, ports.port)
		s.now.slices, s.now.port = held, port
		ports.found = ports.found || problem == nil && hasEndpoints(present)
		ports.note(key, s.cursor, problem)
		if len(present) == 0 {
			delete(all, key)
		}
	}
	return changed
}

func plainSlices(held []*heldSlice) []Slice {
	plain := make([]Slice, len(held))
	for i := range held {
		plain[i] = held[i].Slice
	}
	return plain
}

// recount brings the set up to date. It looks into only those slices that have changed, or whose port has.
func (s *service) recount(in *set) {
	if s.counted == nil {
		s.counted = map[*heldSlice]uint16{}
	}
	for held, counted := range s.counted {
		if number, ok := s.now.port(&held.Slice); held.end != 0 || !ok || number != counted {
			in.remove(cmp.Or(held.end, stream.Removed), held.ready(counted)...)
			delete(s.counted, held)
		}
	}
	for _, held := range s.slices {
		_, counted := s.counted[held]
		if number, ok := s.now.port(&held.Slice); ok && !counted {
			in.add(held.ready(number)...)
			s.counted[held] = number
		}
	}
}
