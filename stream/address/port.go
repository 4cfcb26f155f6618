package address

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream/stream/pod"
)

// checkSpelling refuses a port that nothing can have.
func checkSpelling(port string) error {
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

// CheckPort returns an error that lists the ports of a Service, if its slices do not have the
// given one. The stages do this by themselves. Call it where you use [EndpointsOf].
//
// The slices of a Service without pods list no ports, so any port passes then.
func CheckPort(service []Slice, port string) error {
	_, err := choosePort(service, port)
	return cmp.Or(checkSpelling(port), err)
}

// A portChoice returns the number that the endpoints of a slice listen on, if they have the chosen port.
type portChoice func(*Slice) (number uint16, ok bool)

func everySlice(number uint16) portChoice {
	return func(*Slice) (uint16, bool) { return number, true }
}

func firstPort(matches func(pod.Port) bool) portChoice {
	return func(s *Slice) (uint16, bool) {
		if i := slices.IndexFunc(s.Ports, matches); i >= 0 {
			return s.Ports[i].Number, true
		}
		return 0, false
	}
}

// choosePort judges by all the slices of a Service, because each lists only the ports that its own
// pods have. With an error, it returns a choice that no slice meets.
func choosePort(service []Slice, port string) (portChoice, error) {
	var listed []pod.Port
	for i := range service {
		listed = append(listed, service[i].Ports...)
	}
	name, protocol, exact := strings.Cut(port, "/")
	number, err := strconv.ParseUint(name, 10, 16)
	isNumber := err == nil
	// Names are tried before numbers, because the name of a Service's port may be all digits.
	isName := slices.ContainsFunc(listed, func(p pod.Port) bool { return p.Name == name })

	switch {
	case port == "":
		return onlyPort(service, listed)
	case isNumber && !isName && (number == 0 || len(listed) == 0): // a headless Service needs no ports
		return everySlice(uint16(number)), nil
	}
	matches := func(p pod.Port) bool {
		return (p.Name == name || !isName && isNumber && p.Number == uint16(number)) && (!exact || strings.EqualFold(protocolOf(p), protocol))
	}
	if slices.ContainsFunc(listed, matches) || len(listed) == 0 && !hasEndpoints(service) {
		return firstPort(matches), nil
	}
	return firstPort(matches), fmt.Errorf("the Service %q has no port %q; %s", service[0].Service, port, spellPorts("target ports", listed))
}

// onlyPort is choosePort for the empty port.
func onlyPort(service []Slice, listed []pod.Port) (portChoice, error) {
	several := slices.ContainsFunc(listed, func(p pod.Port) bool { return p.Name != listed[0].Name })
	if several || len(listed) == 0 && hasEndpoints(service) {
		err := fmt.Errorf("the Service %q does not have exactly one port: %s; %s", service[0].Service, nameOne, spellPorts("target ports", listed))
		return firstPort(func(pod.Port) bool { return false }), err
	}
	return firstPort(func(pod.Port) bool { return true }), nil
}

// nameOne is the advice for an empty port that cannot be resolved.
const nameOne = `name one, or pass "0" for addresses without a port`

func hasEndpoints(service []Slice) bool {
	return slices.ContainsFunc(service, func(s Slice) bool { return len(s.Endpoints) > 0 })
}

func protocolOf(p pod.Port) string { return string(cmp.Or(p.Protocol, corev1.ProtocolTCP)) }

// spellPorts returns text such as `its target ports are 53/UDP ("dns"), 8080 ("http")`.
func spellPorts(what string, ports []pod.Port) string {
	if len(ports) == 0 {
		return "it has no " + what
	}
	var all []string
	for _, p := range ports {
		text := strings.TrimSuffix(fmt.Sprint(p.Number, "/", protocolOf(p)), "/TCP")
		if p.Name != "" {
			text += fmt.Sprintf(" (%q)", p.Name)
		}
		all = append(all, text)
	}
	slices.Sort(all)
	return "its " + what + " are " + strings.Join(slices.Compact(all), ", ")
}
