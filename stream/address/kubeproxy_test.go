package address_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kubestream/kubestream/stream/address"
)

// These are the rules by which kube-proxy 1.37 chooses the endpoints of one port of a Service,
// for traffic from inside the cluster and the traffic policy Cluster:
//
//  1. Each IP family has a proxy of its own, which sees only the slices of that family.
//  2. A slice serves the port if it lists that name with a number other than 0. The number may differ between slices.
//  3. Only the first address of an endpoint counts. Without its condition, an endpoint is ready, serving and not terminating.
//  4. An address and port that is listed twice counts once. An entry that is not terminating beats one that is.
//     Between two of the same sort, the order of a map decides.
//  5. If every ready endpoint has a node hint, and one names this node, then those that name it are used.
//  6. Otherwise, the same holds for zone hints.
//  7. Otherwise, all ready endpoints are used.
//  8. If none is ready, those that are serving and terminating are used, whatever their hints.
func kubeProxysChoice(service []*discoveryv1.EndpointSlice, port, node, zone string) (chosen []string) {
	for _, family := range []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6} {
		entries := entriesOf(service, family, port)
		where := func(test func(discoveryv1.Endpoint) bool) (targets []string) {
			for target, e := range entries {
				if test(e) {
					targets = append(targets, target)
				}
			}
			return targets
		}
		ready := func(e discoveryv1.Endpoint) bool { return is(e.Conditions.Ready, true) }
		hinted := func(has, names func(discoveryv1.EndpointHints) bool) []string {
			if where(func(e discoveryv1.Endpoint) bool { return ready(e) && (e.Hints == nil || !has(*e.Hints)) }) != nil {
				return nil
			}
			return where(func(e discoveryv1.Endpoint) bool { return ready(e) && names(*e.Hints) })
		}
		for _, targets := range [][]string{
			hinted(func(h discoveryv1.EndpointHints) bool { return len(h.ForNodes) > 0 },
				func(h discoveryv1.EndpointHints) bool {
					return slices.Contains(h.ForNodes, discoveryv1.ForNode{Name: node})
				}),
			hinted(func(h discoveryv1.EndpointHints) bool { return len(h.ForZones) > 0 },
				func(h discoveryv1.EndpointHints) bool {
					return slices.Contains(h.ForZones, discoveryv1.ForZone{Name: zone})
				}),
			where(ready),
			where(func(e discoveryv1.Endpoint) bool { return is(e.Conditions.Serving, true) && isTerminating(e) }),
		} {
			chosen = append(chosen, targets...)
			if targets != nil {
				break
			}
		}
	}
	slices.Sort(chosen)
	return chosen
}

// entriesOf applies the rules 1 to 4.
func entriesOf(service []*discoveryv1.EndpointSlice, family discoveryv1.AddressType, port string) map[string]discoveryv1.Endpoint {
	entries := map[string]discoveryv1.Endpoint{}
	for _, s := range service {
		i := slices.IndexFunc(s.Ports, func(p discoveryv1.EndpointPort) bool { return *p.Name == port && p.Port != nil && *p.Port != 0 })
		if s.AddressType != family || i < 0 {
			continue
		}
		for _, e := range s.Endpoints {
			target := netip.AddrPortFrom(netip.MustParseAddr(e.Addresses[0]), uint16(*s.Ports[i].Port)).String()
			if earlier, twice := entries[target]; !twice || isTerminating(earlier) && !isTerminating(e) {
				entries[target] = e
			}
		}
	}
	return entries
}

func is(condition *bool, otherwise bool) bool {
	return condition == nil && otherwise || condition != nil && *condition
}

func isTerminating(e discoveryv1.Endpoint) bool { return is(e.Conditions.Terminating, false) }

// randomService lists an address with up to two different entries, of which exactly one is terminating.
// Any other pair would leave kube-proxy's choice to chance. A pod's conditions may differ between its families.
func randomService(random *rand.Rand) (service []*discoveryv1.EndpointSlice) {
	condition := func() *bool { return []*bool{nil, new(true), new(false), new(false)}[random.IntN(4)] }
	hints, entries := map[string]*discoveryv1.EndpointHints{}, map[string]discoveryv1.Endpoint{}
	entry := func(prefix string) discoveryv1.Endpoint {
		number, terminating := 1+random.IntN(4), random.IntN(2) == 0
		name := fmt.Sprint(number, terminating)
		if hints[name] == nil {
			hints[name] = &discoveryv1.EndpointHints{
				ForNodes: []discoveryv1.ForNode{{Name: fmt.Sprint("n", random.IntN(3))}}[:min(random.IntN(3), 1)],
				ForZones: []discoveryv1.ForZone{{Name: fmt.Sprint("z", random.IntN(3))}}[:min(random.IntN(5), 1)],
			}
		}
		if _, made := entries[prefix+name]; !made {
			e := discoveryv1.Endpoint{
				Addresses: []string{fmt.Sprint(prefix, number), prefix + "99"}[:1+random.IntN(2)], Hints: hints[name],
				TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: name}, Conditions: discoveryv1.EndpointConditions{Ready: condition(), Serving: condition()},
			}
			if terminating || random.IntN(2) == 0 {
				e.Conditions.Terminating = &terminating
			}
			entries[prefix+name] = e
		}
		return entries[prefix+name]
	}
	for range 1 + random.IntN(4) {
		families := []discoveryv1.AddressType{"IPv4", "IPv4", "IPv6", "IPv6", "FQDN"}
		s := &discoveryv1.EndpointSlice{AddressType: families[random.IntN(len(families))]}
		for _, name := range []string{"http", "80"} {
			if numbers := []*int32{nil, new(int32(0)), new(int32(80)), new(int32(80)), new(int32(80)), new(int32(81))}; random.IntN(6) > 0 {
				s.Ports = append(s.Ports, discoveryv1.EndpointPort{Name: &name, Port: numbers[random.IntN(len(numbers))]})
			}
		}
		for range random.IntN(5) {
			s.Endpoints = append(s.Endpoints, entry(map[bool]string{false: "10.0.0.", true: "fd00::"}[s.AddressType == "IPv6"]))
		}
		service = append(service, s)
	}
	return service
}

func TestThePoliciesAgreeWithKubeProxy(t *testing.T) {
	var some, narrowed int
	for seed := range uint64(5000) {
		service := randomService(rand.New(rand.NewPCG(seed, 0)))
		var summaries []address.Slice
		for _, s := range service {
			summaries = append(summaries, address.SummarizeSlice(s))
		}
		all := address.EndpointsOf(summaries, "http")
		sizes := map[int]bool{}
		for here, policy := range map[[2]string]func([]address.Endpoint) []address.Endpoint{
			{"", ""}: address.Usable, {"n0", "z0"}: address.Near("n0", "z0"), {"", "z1"}: address.Near("", "z1"),
		} {
			var got []string
			for _, e := range policy(all) {
				for _, target := range e.Addresses {
					got = append(got, target.String())
				}
			}
			slices.Sort(got)
			if !slices.Equal(got, kubeProxysChoice(service, "http", here[0], here[1])) {
				t.Fatalf("seed %d, at %q: got %v, but kube-proxy uses %v\n%v", seed, here, got, kubeProxysChoice(service, "http", here[0], here[1]), service)
			}
			sizes[len(got)] = true
		}
		some += min(slices.Max(slices.Collect(maps.Keys(sizes))), 1)
		narrowed += min(len(sizes)-1, 1)
	}
	if some < 1000 || narrowed < 200 {
		t.Errorf("only %d Services had endpoints, and the hints mattered in %d", some, narrowed)
	}
}
