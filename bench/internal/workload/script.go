package workload

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubestream/kubestream/test/rig/must"
)

// Custom is the resource that serves the pods' content as JSON.
var Custom = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "replicas"}

// FlipEvery is how many updates there are to each that changes readiness.
const FlipEvery = 5

const dripPause = 10 * time.Millisecond

// A Spec says what to serve.
type Spec struct {
	Pods, Updates int
	Custom        bool

	// Kind names one of [Kinds]. Pods is then the number of its objects, and the digests are
	// sums of [Version]. Such a server has no relist.
	Kind string

	// StatusWrites makes every update change the status and its entry in managedFields.
	// Without it, four in five change only an annotation.
	StatusWrites bool

	// Individual makes the pods of one workload differ more: see [Individualize].
	Individual bool

	// DripFor is how long a drip lasts, if there are enough updates. The default is a twentieth of them.
	DripFor time.Duration
}

func (s Spec) pod(i int, ready bool, version int) *corev1.Pod {
	pod := Pod(i, s.Pods, ready, version)
	if s.Individual {
		Individualize(pod, i)
	}
	return pod
}

// Digests are those of the set of ready addresses at the moments that a benchmark waits for.
type Digests struct{ Listed, Dripped, Trickled, Churned, Relisted uint64 }

// TrickleLength is how many of the updates a trickle plays.
func (s Spec) TrickleLength() int {
	return min(s.Updates, max(s.Updates/20/FlipEvery*FlipEvery, 500), 3000)
}

// DripLength is how many of the updates a drip plays. The last of them changes readiness.
func (s Spec) DripLength() int {
	length := cmp.Or(int(s.DripFor/dripPause), min(s.Updates/20, 2000))
	return min(length, s.Updates) / FlipEvery * FlipEvery
}

// A script holds every frame, encoded beforehand, so that all clients get the same bytes at the same pace.
type script struct {
	Spec
	Digests
	kind                  schema.GroupVersionKind
	list, relist, updates [][]byte
	expired               []byte
}

func newScript(spec Spec) *script {
	if spec.Kind != "" {
		return newKindScript(spec)
	}
	s := &script{Spec: spec, kind: corev1.SchemeGroupVersion.WithKind("Pod")}
	if s.Custom {
		s.kind = Custom.GroupVersion().WithKind("Replica")
	}
	parts := make([]uint64, spec.Pods)
	for i := range spec.Pods {
		pod := spec.pod(i, true, i+1)
		parts[i] = Digest(pod.Name, netip.MustParseAddr(pod.Status.PodIP))
		s.Listed += parts[i]
		s.list = append(s.list, s.frame(watch.Added, pod))
	}

	// The last of each hundred has turned unready, so the digest is not right before the list's end.
	s.relist, s.Relisted = slices.Clone(s.list), s.Listed
	for i := spec.Pods - 1; i >= 0; i -= 100 {
		s.relist[i] = s.frame(watch.Added, spec.pod(i, false, 2*spec.Pods-i))
		s.Relisted -= parts[i]
	}
	s.list = append(s.list, s.closingBookmark(spec.Pods))
	s.relist = append(s.relist, s.closingBookmark(2*spec.Pods))
	s.expired = s.frame(watch.Error, &metav1.Status{Status: metav1.StatusFailure, Code: 410, Reason: metav1.StatusReasonExpired})

	random, unready := rand.New(rand.NewPCG(3, 0)), make([]bool, spec.Pods)
	s.Churned = s.Listed
	for u := 1; u <= spec.Updates; u++ {
		i := random.IntN(spec.Pods)
		if u%FlipEvery == 0 {
			unready[i] = !unready[i]
			if unready[i] {
				s.Churned -= parts[i]
			} else {
				s.Churned += parts[i]
			}
		}
		pod := spec.pod(i, !unready[i], spec.Pods+u)
		if spec.StatusWrites {
			now := metav1.Unix(pod.CreationTimestamp.Unix()+int64(u), 0)
			pod.Status.Conditions[0].LastProbeTime, pod.ManagedFields[len(pod.ManagedFields)-1].Time = now, &now
		}
		s.updates = append(s.updates, s.frame(watch.Modified, pod))
		if u == spec.DripLength() {
			s.Dripped = s.Churned
		}
		if u == spec.TrickleLength() {
			s.Trickled = s.Churned
		}
	}
	return s
}

func newKindScript(spec Spec) *script {
	kind := KindNamed(spec.Kind)
	s, versions := &script{Spec: spec, kind: kind.GVK}, make([]uint64, spec.Pods)
	kind.History(spec.Pods, spec.Updates, func(object Object, isUpdate bool) {
		last := &versions[Number(object.GetName())]
		s.Churned += Version(object) - *last
		*last = Version(object)
		if !isUpdate {
			s.list, s.Listed = append(s.list, s.frame(watch.Added, object)), s.Churned
			return
		}
		s.updates = append(s.updates, s.frame(watch.Modified, object))
		if len(s.updates) == spec.DripLength() {
			s.Dripped = s.Churned
		}
		if len(s.updates) == spec.TrickleLength() {
			s.Trickled = s.Churned
		}
	})
	s.list = append(s.list, s.closingBookmark(spec.Pods))
	return s
}

func (s *script) closingBookmark(version int) []byte {
	return s.frame(watch.Bookmark, &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		ResourceVersion: strconv.Itoa(version),
		Annotations:     map[string]string{metav1.InitialEventsAnnotationKey: "true"},
	}})
}

func (s *script) frame(eventType watch.EventType, object runtime.Object) []byte {
	kind := s.kind
	if eventType == watch.Error {
		kind = corev1.SchemeGroupVersion.WithKind("Status")
	}
	event := metav1.WatchEvent{Type: string(eventType)}
	if s.Custom {
		object.GetObjectKind().SetGroupVersionKind(kind)
		event.Object.Raw = must.Get(json.Marshal(object))
		return append(must.Get(json.Marshal(event)), '\n')
	}
	envelope := runtime.Unknown{Raw: must.Get(object.(interface{ Marshal() ([]byte, error) }).Marshal())}
	envelope.SetGroupVersionKind(kind)
	event.Object.Raw = append([]byte("k8s\x00"), must.Get(envelope.Marshal())...)
	body := must.Get(event.Marshal())
	return slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body)
}
