package waiting

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream/store"
)

// A warning is what a wait keeps of a Warning Event.
type warning struct {
	About           string // the UID of an object
	Reason, Message string
	Time            int64 // when it was last seen
}

func (w warning) String() string { return strings.TrimPrefix(w.Reason+": "+w.Message, ": ") }

// inPodStatus has the reasons of the warnings that only repeat a pod's status.
var inPodStatus = []string{"BackOff", "Failed", "FailedScheduling", "InspectFailed"}

func warningOf(e *corev1.Event) warning {
	if e.InvolvedObject.Kind == "Pod" && slices.Contains(inPodStatus, e.Reason) {
		return warning{}
	}
	w := warning{About: string(e.InvolvedObject.UID), Reason: e.Reason, Message: strings.TrimSpace(e.Message)}
	w.Time = max(e.CreationTimestamp.Unix(), e.LastTimestamp.Unix())
	if e.Series != nil {
		w.Time = max(w.Time, e.Series.LastObservedTime.Unix())
	}
	return w
}

// warnings follows the Warning Events of one place.
type warnings struct {
	view *store.Store[warning]

	indexed  *store.Snapshot[warning] // the one that byObject was made from
	byObject map[string]warning
}

func (s *sides) warningsAt(where place) *warnings {
	if s.warnings[where] == nil {
		q := kube.Query{Namespace: where.namespace, Fields: "type=" + corev1.EventTypeWarning, Only: "involvedObject.kind,involvedObject.uid,reason,message,lastTimestamp,series"}
		events := kube.HTTP[*corev1.Event](where.cluster.Config(), kube.ResourceOf(&corev1.Event{}), q)
		s.warnings[where] = &warnings{view: startSide(s, pipeline(source.Project(events, warningOf), false))}
	}
	return s.warnings[where]
}

// latest returns the zero warning if the object has none.
func (w *warnings) latest(uid string) warning {
	now := w.view.Snapshot()
	if !now.Health().OK() || uid == "" {
		return warning{}
	}
	if now != w.indexed {
		w.indexed, w.byObject = now, map[string]warning{}
		for _, next := range now.All() {
			if known, ok := w.byObject[next.About]; !ok || next.Time >= known.Time {
				w.byObject[next.About] = next
			}
		}
	}
	return w.byObject[uid]
}
