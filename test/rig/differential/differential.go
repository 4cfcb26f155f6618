// Package differential plays one seeded script to a stock client of the API and to a bridge,
// and compares what their handlers and readers see. It runs in a testing/synctest bubble.
package differential

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/source/kubetest"
)

const (
	// Resync is the period for both sides.
	Resync = 5 * time.Minute

	// settle is longer than any delay between retries.
	settle = 80 * time.Second

	steps = 12
)

// A Side is one cache of pods, which is running.
type Side struct {
	// Handle adds a handler. It is nil if there are none, as with a bare reflector.
	Handle func(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error)

	// Read returns what readers see.
	Read func() ([]runtime.Object, error)
}

// A Script changes pods in the namespaces a, b and c. They have the label app=web or app=db,
// and the node n1 or n2.
type Script struct {
	t      *testing.T
	server *kubetest.Server
	random *rand.Rand
	exists map[int]bool
	writes int
}

const pods = 12

// New returns a script, which has put some pods on the server.
func New(t *testing.T, server *kubetest.Server, seed uint64) *Script {
	s := &Script{t: t, server: server, random: rand.New(rand.NewPCG(seed, 1)), exists: map[int]bool{}}
	for n := range pods {
		s.put(n)
	}
	return s
}

// Play runs the script, and fails the test at the first step after which the sides differ.
func (s *Script) Play(stock, ours Side) {
	s.t.Helper()
	var want, got []*recorder
	listen := func() {
		if stock.Handle != nil {
			want, got = append(want, s.record(stock)), append(got, s.record(ours))
		}
	}
	seen := 0
	compare := func(step string, hasGap bool) {
		s.t.Helper()
		time.Sleep(settle)
		objects := s.read(stock)
		s.expectEqual("after "+step+", readers", objects, s.read(ours))
		for n := range want {
			s.expectEqual("after "+step+", handlers", want[n].take(hasGap), got[n].take(hasGap))
		}
		seen += len(objects)
	}

	listen()
	compare("the start", false)
	time.Sleep(2 * Resync)
	for n := range want {
		s.expectEqual("after a resync, handlers", want[n].repeated(), got[n].repeated())
	}
	for range steps {
		switch s.random.IntN(9) {
		case 0:
			listen()
			compare("a late handler", false)
		case 1:
			s.server.Inject(kubetest.Fault{Effect: kubetest.End, Scope: kubetest.OpenRequests})
			s.changeEachOnce()
			compare("the end of a watch", true)
		case 2:
			s.outage(func() {})
			compare("an outage", true)
		case 3:
			s.outage(s.server.Expire)
			time.Sleep(settle) // stock waits once before it finds its cursor expired, and again before it lists
			compare("a restart", true)
		case 4:
			code := []int{http.StatusForbidden, http.StatusMethodNotAllowed}[s.random.IntN(2)]
			allow := s.server.Inject(kubetest.Fault{Code: code, Verb: kubetest.Watch})
			s.outage(func() {})
			time.Sleep(settle)
			compare("the loss of watches", true)
			s.changeEachOnce()
			compare("changes without a watch", true)
			allow()
			compare("the return of watches", true)
		default:
			for range 8 {
				s.change(s.random.IntN(pods))
			}
			compare("changes", false)
		}
	}
	if seen == 0 {
		s.t.Error("the options select no pod, so nothing was compared")
	}
}

func (s *Script) expectEqual(what string, stock, ours any) {
	s.t.Helper()
	if !equality.Semantic.DeepEqual(stock, ours) {
		s.t.Fatalf("%s see a difference (- stock, + bridge):\n%s", what, diff.Diff(stock, ours))
	}
}

func (s *Script) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *Script) outage(before func()) {
	s.server.Down()
	time.Sleep(10 * time.Second)
	s.changeEachOnce()
	before()
	s.check(s.server.Up())
}

// changeEachOnce has the same effect on handlers whether a side resumes or lists.
func (s *Script) changeEachOnce() {
	for _, n := range s.random.Perm(pods)[:pods/2] {
		s.change(n)
	}
}

func (s *Script) change(n int) {
	const update, remove, recreate = 0, 1, 2
	action := []int{update, update, update, remove, recreate}[s.random.IntN(5)]
	if s.exists[n] && action != update {
		_, err := s.server.Delete(s.pod(n))
		s.check(err)
		if s.exists[n] = false; action == remove {
			return
		}
	}
	s.put(n)
}

func (s *Script) put(n int) {
	_, err := s.server.Put(s.pod(n))
	s.check(err)
	s.exists[n] = true
}

func (s *Script) pod(n int) *corev1.Pod {
	s.writes++
	oneOf := func(values ...string) string { return values[s.random.IntN(len(values))] }
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: string(rune('a' + n%3)), Name: fmt.Sprint("pod-", n),
			Labels:          map[string]string{"app": oneOf("web", "web", "db")},
			Annotations:     map[string]string{"write": fmt.Sprint(s.writes)},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", UID: "web", Controller: new(true)}},
			ManagedFields:   []metav1.ManagedFieldsEntry{{Manager: "kubelet", Operation: metav1.ManagedFieldsOperationUpdate}},
		},
		Spec:   corev1.PodSpec{NodeName: oneOf("n1", "n1", "n2"), Containers: []corev1.Container{{Name: "main", Image: oneOf("web:1", "web:2")}}},
		Status: corev1.PodStatus{Phase: corev1.PodPhase(oneOf("Pending", "Running"))},
	}
}

func (s *Script) read(side Side) []runtime.Object {
	objects, err := side.Read()
	s.check(err)
	slices.SortFunc(objects, func(a, b runtime.Object) int { return cmp.Compare(nameOf(a), nameOf(b)) })
	return objects
}

func nameOf(object any) string { return object.(metav1.Object).GetName() }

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
