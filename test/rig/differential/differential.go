// Package differential plays one seeded script to a stock client of the API and to a bridge,
// and compares what their handlers and readers see. It runs in a testing/synctest bubble.
package differential

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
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

	// Unhandle removes a handler.
	Unhandle func(cache.ResourceEventHandlerRegistration) error

	// Read returns what readers see.
	Read func() ([]runtime.Object, error)

	// ReadOwnWrite, if set, creates a pod through a client that promises to read its own writes. It
	// returns a function that reads the pod, which the script calls before the side can have seen it.
	ReadOwnWrite func(*corev1.Pod) (read func() error)
}

// A Script changes pods in the namespaces a, b and c. They have the label app=web or app=db,
// and the node n1 or n2.
type Script struct {
	t      *testing.T
	server *kubetest.Server
	random *rand.Rand
	exists map[int]bool
	last   map[int]*corev1.Pod // what was last put
	writes int
}

const pods = 12

// New returns a script, which has put some pods on the server.
func New(t *testing.T, server *kubetest.Server, seed uint64) *Script {
	s := &Script{t: t, server: server, random: rand.New(rand.NewPCG(seed, 1)), exists: map[int]bool{}, last: map[int]*corev1.Pod{}}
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
		switch s.random.IntN(12) {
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
		case 5:
			s.undecodable(stock, ours)
			time.Sleep(settle)
			compare("an undecodable object", true)
		case 6:
			s.ownWrites(stock, ours)
			time.Sleep(settle)
			compare("own writes during a relist", true)
		case 7:
			s.sloppy(stock, ours)
			for n := range want {
				want[n].take(true) // they hold the edited objects, and the sides differ in which of those they share
				got[n].take(true)
			}
			compare("a sloppy program", false)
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
		s.exists[n] = false
		if action == remove {
			return
		}
	}
	s.put(n)
}

func (s *Script) put(n int) {
	s.last[n] = s.pod(n)
	_, err := s.server.Put(s.last[n])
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
