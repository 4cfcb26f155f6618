// Package joinload makes the cluster that the benchmark of joins follows, and serves it from another process.
//
// The result for a Service is its port, and the address and zone of each ready pod that it selects.
package joinload

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubestream/kubestream/bench/internal/workload"
	"github.com/kubestream/kubestream/test/rig/must"
)

// A Backend is one ready pod of a Service.
type Backend struct{ IP, Zone string }

// A Result is what the contestants work out for one Service. The backends are in the order of their pods' names.
type Result struct {
	Port     int32
	Backends []Backend
}

// Digest is one result's part of the digest of all, which is the sum of its parts.
func (r Result) Digest(service string) uint64 {
	text := strconv.AppendInt(append(make([]byte, 0, 1024), service...), int64(r.Port), 10)
	for _, b := range r.Backends {
		text = append(append(text, b.IP...), b.Zone...)
	}
	hash := fnv.New64a()
	_, _ = hash.Write(text)
	return hash.Sum64()
}

// A Phase is a run of updates to one resource. One in five matters to the results, and so does the last.
type Phase struct {
	Resource string
	Events   int
	Affected int    // the sum, over the updates that matter, of the Services that depend on the object
	Digest   uint64 // of the results afterwards
}

// A Plan says what the server has, and what the results must be.
type Plan struct {
	Objects int
	Listed  uint64
	Phases  []Phase
}

type script struct {
	Plan
	lists, updates map[string][][]byte // by resource
	version        int

	pods     []podState
	services []*corev1.Service
	members  [][]int // the pods of each Service
	zones    map[string]string
}

type podState struct {
	ip, node string
	ready    bool
}

const matters = workload.FlipEvery

// newScript has one Service for 20 pods, and one node for 30.
func newScript(pods, updates int) *script {
	s := &script{lists: map[string][][]byte{}, updates: map[string][][]byte{}, zones: map[string]string{}}
	serviceOf, onNode := make([]int, pods), map[string][]int{}
	for i := range pods {
		pod := workload.Pod(i, pods, true, 0)
		if app := pod.Labels["app"]; i == 0 || s.services[len(s.services)-1].Name != app {
			s.services, s.members = append(s.services, service(pod.Namespace, app)), append(s.members, nil)
		}
		serviceOf[i] = len(s.services) - 1
		s.members[serviceOf[i]], onNode[pod.Spec.NodeName] = append(s.members[serviceOf[i]], i), append(onNode[pod.Spec.NodeName], i)
		s.pods = append(s.pods, podState{pod.Status.PodIP, pod.Spec.NodeName, true})
		s.add(s.lists, "Pod", watch.Added, pod)
	}
	for _, svc := range s.services {
		s.add(s.lists, "Service", watch.Added, svc)
	}
	for i := range pods/30 + 1 {
		name := fmt.Sprintf("node-%04d", i)
		s.zones[name] = fmt.Sprint("zone-", i%3)
		s.add(s.lists, "Node", watch.Added, node(name, s.zones[name]))
	}
	s.Objects, s.Listed = s.version, s.digest()
	end := metav1.ObjectMeta{Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}}
	s.add(s.lists, "Pod", watch.Bookmark, &corev1.Pod{ObjectMeta: end})
	s.add(s.lists, "Service", watch.Bookmark, &corev1.Service{ObjectMeta: end})
	s.add(s.lists, "Node", watch.Bookmark, &corev1.Node{ObjectMeta: end})

	random := rand.New(rand.NewPCG(4, 0))
	var unready []int
	s.phase("Pod", updates*90/100, func(change bool) (object, int) {
		// Pods recover, so that about 1% are unready. The results then have the same size in a cluster of any size.
		i := random.IntN(pods)
		switch {
		case !change:
		case len(unready) > max(10, pods/100):
			i, unready = unready[0], unready[1:]
			s.pods[i].ready = true
		default:
			for !s.pods[i].ready {
				i = random.IntN(pods)
			}
			s.pods[i].ready, unready = false, append(unready, i)
		}
		return workload.Pod(i, pods, s.pods[i].ready, s.version), 1
	})
	s.phase("Service", updates*2/100, func(change bool) (object, int) {
		svc := s.services[random.IntN(len(s.services))]
		if change {
			svc.Spec.Ports[0].Port++
		}
		return svc, 1
	})
	s.phase("Node", updates*8/100, func(change bool) (object, int) {
		name, readers := s.pods[random.IntN(pods)].node, map[int]bool{}
		if change {
			s.zones[name] = fmt.Sprint("zone-", s.version)
		}
		for _, i := range onNode[name] {
			if s.pods[i].ready {
				readers[serviceOf[i]] = true
			}
		}
		return node(name, s.zones[name]), len(readers)
	})
	return s
}

func (s *script) phase(kind string, events int, update func(change bool) (o object, affected int)) {
	p := Phase{Resource: resourceOf[kind], Events: max(matters, events-events%matters)}
	for n := 1; n <= p.Events; n++ {
		o, affected := update(n%matters == 0)
		s.add(s.updates, kind, watch.Modified, o)
		if n%matters == 0 {
			p.Affected += affected
		}
	}
	p.Digest = s.digest()
	s.Phases = append(s.Phases, p)
}

// digest computes every result from scratch.
func (s *script) digest() (sum uint64) {
	for n, svc := range s.services {
		r := Result{Port: svc.Spec.Ports[0].Port}
		for _, i := range s.members[n] {
			if p := s.pods[i]; p.ready {
				r.Backends = append(r.Backends, Backend{p.ip, s.zones[p.node]})
			}
		}
		sum += r.Digest(svc.Name)
	}
	return sum
}

type object interface {
	metav1.Object
	Marshal() ([]byte, error)
}

var resourceOf = map[string]string{"Pod": "pods", "Service": "services", "Node": "nodes"}

func (s *script) add(to map[string][][]byte, kind string, eventType watch.EventType, o object) {
	s.version++
	o.SetResourceVersion(strconv.Itoa(s.version))
	wrapped := must.Get((&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: kind}, Raw: must.Get(o.Marshal())}).Marshal())
	body := must.Get((&metav1.WatchEvent{Type: string(eventType), Object: runtime.RawExtension{Raw: append([]byte("k8s\x00"), wrapped...)}}).Marshal())
	to[resourceOf[kind]] = append(to[resourceOf[kind]], slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body))
}

func service(namespace, app string) *corev1.Service {
	labels := map[string]string{"app": app}
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: app, UID: types.UID("service-" + app), Labels: labels},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeClusterIP, ClusterIP: "None", Selector: labels,
			Ports: []corev1.ServicePort{{Name: "http", Protocol: corev1.ProtocolTCP, Port: 80}},
		},
	}
}

func node(name, zone string) *corev1.Node {
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("uid-" + name), Labels: map[string]string{
		corev1.LabelHostname: name, corev1.LabelTopologyZone: zone, corev1.LabelTopologyRegion: "region-1",
		corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64", corev1.LabelInstanceTypeStable: "large",
	}}}
	n.Status.Capacity = corev1.ResourceList{"cpu": resource.MustParse("16"), "memory": resource.MustParse("64Gi"), "pods": resource.MustParse("110")}
	n.Status.Allocatable = n.Status.Capacity
	for _, condition := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeReady} {
		n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{Type: condition, Status: corev1.ConditionUnknown, Reason: "Kubelet" + string(condition)})
	}
	for i := range 20 {
		n.Status.Images = append(n.Status.Images, corev1.ContainerImage{Names: []string{fmt.Sprintf("registry.example.com/app-%d@sha256:%064d", i, i)}, SizeBytes: 1 << 27})
	}
	return n
}
