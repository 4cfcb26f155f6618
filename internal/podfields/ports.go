package podfields

import (
	"hash/maphash"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream/stream/pod"
)

// recentPorts lets the replicas of a workload share one list of ports, which would
// otherwise be a third of a summary's memory. It is only a cache: a miss costs a copy.
var (
	recentPorts [512]atomic.Pointer[[]pod.Port]
	portSeed    = maphash.MakeSeed()
)

// sharedPorts returns the ports that pod.Summarize would, in a list that other summaries
// may hold too. That is safe in a stream, whose values are read-only.
func (f *Summary) sharedPorts() []pod.Port {
	ports := make([]pod.Port, 0, 8)
	for _, c := range f.Spec.Containers {
		ports = appendNamed(ports, c.Ports)
	}
	for _, c := range f.Spec.InitContainers {
		if c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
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
	own := slices.Clip(append([]pod.Port(nil), ports...))
	slot.Store(&own)
	return own
}

func appendNamed(ports []pod.Port, declared []corev1.ContainerPort) []pod.Port {
	for i := range declared {
		if port := &declared[i]; port.Name != "" {
			ports = append(ports, pod.Port{Name: port.Name, Number: uint16(port.ContainerPort), Protocol: port.Protocol})
		}
	}
	return ports
}
