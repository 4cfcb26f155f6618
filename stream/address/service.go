package address

import (
	"context"
	"maps"
	"path"
	"slices"

	"github.com/kubestream/kubestream/stream"
)

// Endpoints follows the endpoints in the slices of one or more Services, as [EndpointsOf]
// gives them. The port is given as for [OfSlices].
//
// Policy chooses among all the endpoints of one Service, and is called again whenever
// they change. Pass [Usable] to do as kube-proxy does, or nil to keep every endpoint.
//
// An event's key has the origin and the namespace of the slice. Its name is the Service
// and the endpoint's first address, as in "web/10.0.0.1:8080". Its UID is that of the pod.
func Endpoints(in stream.Pipeline[Slice], port string, policy func([]Endpoint) []Endpoint) stream.Pipeline[Endpoint] {
	return func(ctx context.Context, out chan<- stream.Event[Endpoint]) error {
		if err := checkPort(port); err != nil {
			return err
		}
		s := &services{port: port, policy: policy, byKey: map[stream.Key]*service{}}
		return rewrite(ctx, in, out, s.apply)
	}
}

// services is one run of Endpoints.
type services struct {
	port   string
	policy func([]Endpoint) []Endpoint
	byKey  map[stream.Key]*service
}

type service struct {
	slices    map[string]Slice
	announced stream.View[Endpoint]

	// These two describe the latest change of a slice.
	cursor   string
	detached bool
}

// apply returns the net changes of a batch, so an endpoint that moves to another slice within it causes no event.
func (s *services) apply(batch []stream.Event[Slice]) (changes []stream.Event[Endpoint]) {
	touched := map[stream.Key]*service{}
	touch := func(ev *stream.Event[Slice], name string) *service {
		key := ev.Key.WithName(name)
		found := s.byKey[key]
		if found == nil {
			found = &service{slices: map[string]Slice{}}
			s.byKey[key] = found
		}
		found.cursor, found.detached, touched[key] = ev.Cursor, ev.Cause == stream.Detached, found
		return found
	}
	for i := range batch {
		switch ev := &batch[i]; ev.Type {
		case stream.Deleted:
			delete(touch(ev, ev.Object.Service).slices, ev.Key.Name)
		case stream.Modified:
			delete(touch(ev, ev.Old.Service).slices, ev.Key.Name)
			fallthrough
		case stream.Added:
			touch(ev, ev.Object.Service).slices[ev.Key.Name] = ev.Object
		}
	}
	for key, changed := range touched {
		changes = append(changes, s.announce(key, changed)...)
		if len(changed.slices) == 0 {
			delete(s.byKey, key)
		}
	}
	stream.SortBatch(changes)
	return changes
}

// announce works out the endpoints of one Service again, and returns how they differ from those announced.
func (s *services) announce(key stream.Key, of *service) []stream.Event[Endpoint] {
	endpoints := EndpointsOf(slices.Collect(maps.Values(of.slices)), s.port)
	if s.policy != nil && len(endpoints) > 0 {
		endpoints = s.policy(endpoints)
	}
	var next stream.View[Endpoint]
	for _, e := range endpoints {
		if len(e.Addresses) == 0 {
			continue // a policy has removed them
		}
		if e.Pod.Name != "" {
			e.Pod.Origin = key.Origin // so that the key finds the pod in a merge of the same clusters
		}
		name := path.Join(key.Name, e.Addresses[0].String())
		next.Apply(stream.Event[Endpoint]{Type: stream.Added, Key: key.WithName(name), UID: e.PodUID, Object: e})
	}

	changes := of.announced.Diff(&next, nil)
	of.announced = next
	for i := range changes {
		ev := &changes[i]
		switch ev.Cursor = of.cursor; {
		case ev.Cause == stream.Missed && of.detached:
			ev.Cause = stream.Detached
		case ev.Cause == stream.Missed:
			ev.Cause = stream.Removed
		}
	}
	return changes
}
