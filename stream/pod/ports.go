package pod

import (
	"cmp"
	"net/netip"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// A Port is a named port of a container.
type Port struct {
	Name   string `json:"name"`
	Number uint16 `json:"number"`

	// Protocol is TCP if it is empty.
	Protocol corev1.Protocol `json:"protocol,omitempty"`
}

// AddrPorts returns each of the pod's addresses with a port, which is given by name or
// as a number. It returns nothing if the pod has no port of that name.
//
// Two containers may use one name for ports of different protocols. TCP is then
// preferred. To ask for one protocol only, add it to the name, as in "dns/UDP".
func (s Summary) AddrPorts(port string) []netip.AddrPort {
	number, ok := findPort(s.Ports, port)
	if !ok {
		return nil
	}
	targets := make([]netip.AddrPort, len(s.IPs))
	for i, ip := range s.IPs {
		targets[i] = netip.AddrPortFrom(ip, number)
	}
	return targets
}

func findPort(ports []Port, port string) (number uint16, found bool) {
	name, protocol, exact := strings.Cut(port, "/")
	if !exact {
		protocol = string(corev1.ProtocolTCP)
	}
	// Names are tried before numbers, because the name of a Service's port may be all digits.
	named := false
	for _, p := range ports {
		switch {
		case p.Name != name:
		case strings.EqualFold(string(cmp.Or(p.Protocol, corev1.ProtocolTCP)), protocol):
			return p.Number, true
		case !named:
			number, named = p.Number, true
		}
	}
	if named {
		return number, !exact
	}
	parsed, err := strconv.ParseUint(name, 10, 16)
	return uint16(parsed), err == nil
}

func namedPorts(spec *corev1.PodSpec) (ports []Port) {
	for i := range spec.Containers {
		ports = appendNamed(ports, spec.Containers[i].Ports)
	}
	for i := range spec.InitContainers {
		if c := &spec.InitContainers[i]; c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			ports = appendNamed(ports, c.Ports)
		}
	}
	return ports
}

func appendNamed(ports []Port, declared []corev1.ContainerPort) []Port {
	for i := range declared {
		if port := &declared[i]; port.Name != "" {
			ports = append(ports, Port{Name: port.Name, Number: uint16(port.ContainerPort), Protocol: port.Protocol})
		}
	}
	return ports
}
