package pod

import (
	"hash/maphash"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
)

// recentPorts lets the replicas of a workload share one list of ports, which would
// otherwise be a third of a summary's memory. It is only a cache: a miss costs a copy.
var (
	recentPorts [512]atomic.Pointer[[]Port]
	portSeed    = maphash.MakeSeed()
)

func namedPorts(spec *corev1.PodSpec) []Port {
	ports := make([]Port, 0, 8)
	for i := range spec.Containers {
		ports = appendNamed(ports, spec.Containers[i].Ports)
	}
	for i := range spec.InitContainers {
		if c := &spec.InitContainers[i]; c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			ports = appendNamed(ports, c.Ports)
		}
	}
	if len(ports) == 0 {
		return nil
	}

	var hash uint64
	for _, port := range ports {
		hash = hash*31 + maphash.String(portSeed, port.Name) + uint64(port.Number)
	}
	slot := &recentPorts[hash%uint64(len(recentPorts))]
	if shared := slot.Load(); shared != nil && slices.Equal(*shared, ports) {
		return *shared
	}
	own := slices.Clip(append([]Port(nil), ports...))
	slot.Store(&own)
	return own
}

func appendNamed(ports []Port, declared []corev1.ContainerPort) []Port {
	for i := range declared {
		if port := &declared[i]; port.Name != "" {
			ports = append(ports, Port{Name: port.Name, Number: uint16(port.ContainerPort), Protocol: port.Protocol})
		}
	}
	return ports
}
