package differential

import (
	"sync"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// A call is what a handler was told.
type call struct {
	Verb        string
	Old, Object any
}

type recorder struct {
	mu    sync.Mutex
	calls []call
}

func (s *Script) record(side Side) *recorder {
	r := &recorder{}
	note := func(c call) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.calls = append(r.calls, c)
	}
	_, err := side.Handle(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(object any, initial bool) {
			note(call{Verb: map[bool]string{true: "list", false: "add"}[initial], Object: object})
		},
		UpdateFunc: func(old, object any) { note(call{"update", old, object}) },
		DeleteFunc: func(object any) { note(call{Verb: "delete", Object: object}) },
	})
	s.check(err)
	return r
}

func (c call) isRepeat() bool {
	return c.Verb == "update" && equality.Semantic.DeepEqual(c.Old, c.Object)
}

// repeated returns the pods that have had a resync. Its times depend on each side's own relists and jitter.
func (r *recorder) repeated() map[string]any {
	r.mu.Lock()
	defer r.mu.Unlock()
	byName := map[string]any{}
	for _, c := range r.calls {
		if c.isRepeat() {
			byName[nameOf(c.Object)] = c.Object
		}
	}
	return byName
}

// take returns the changes since the last time, in order for each pod.
// After a gap in the watch, it evens out the differences that the manual lists.
func (r *recorder) take(hasGap bool) map[string][]call {
	r.mu.Lock()
	defer r.mu.Unlock()
	byName := map[string][]call{}
	deleted := func(object any) call {
		if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		return call{Verb: "delete", Object: &metav1.ObjectMeta{Name: nameOf(object), UID: object.(metav1.Object).GetUID()}}
	}
	for _, c := range r.calls {
		calls := []call{c}
		switch {
		case c.isRepeat():
			continue
		case hasGap && c.Verb == "delete":
			calls = []call{deleted(c.Object)}
		case hasGap && c.Verb == "update" && c.Old.(metav1.Object).GetUID() != c.Object.(metav1.Object).GetUID():
			calls = []call{deleted(c.Old), {Verb: "add", Object: c.Object}}
		}
		name := nameOf(calls[0].Object)
		byName[name] = append(byName[name], calls...)
	}
	r.calls = nil
	return byName
}
