package model_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

type (
	event    = stream.Event[pod.Summary]
	pipeline = stream.Pipeline[pod.Summary]
)

// There are few names, addresses and nodes, so that they collide often.
var (
	keys = [...]stream.Key{
		{Namespace: "m", Name: "p"}, {Namespace: "m", Name: "q"}, {Namespace: "m", Name: "r"},
		{Namespace: "n", Name: "p"}, {Namespace: "n", Name: "q"},
	}
	addresses = [...]netip.Addr{
		netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("2001:db8::3"),
	}
	nodes = [...]string{"x", "y"}
)

func slotOf(key stream.Key) int {
	key.Origin = ""
	for slot := range keys {
		if keys[slot] == key {
			return slot
		}
	}
	return -1
}

// A state is what the model knows of a pod. Unlike a summary it is comparable, so
// the library's own equality has no say in the verdict.
type state struct {
	ip    netip.Addr
	node  string
	ready bool
}

func (s state) summary() pod.Summary {
	return pod.Summary{IPs: []netip.Addr{s.ip}, Node: s.node, Phase: corev1.PodRunning, Ready: s.ready, Serving: s.ready}
}

func stateOf(s pod.Summary) state {
	if len(s.IPs) != 1 {
		return state{}
	}
	return state{ip: s.IPs[0], node: s.Node, ready: s.Ready}
}

// An object with no UID is absent.
type object struct {
	uid string
	state
	broken bool
}

func (o object) String() string {
	if o.uid == "" {
		return "nothing"
	}
	return fmt.Sprintf("{%s %v on %q ready=%t broken=%t}", o.uid, o.ip, o.node, o.ready, o.broken)
}

// A moment is a server's true state at one cursor. It never changes.
type moment struct {
	cursor  string
	version int
	objects [len(keys)]object
	at      time.Time
	written int     // the slot that differs from the moment before, or -1
	before  *moment // nil for the first
}

// once reports whether the object that is now in a slot has ever had an acceptable good state.
func (m *moment) once(slot int, accept func(state) bool) bool {
	for uid := m.objects[slot].uid; m != nil && m.objects[slot].uid == uid; m = m.before {
		if o := m.objects[slot]; !o.broken && accept(o.state) {
			return true
		}
	}
	return false
}

// truth is the model of one origin: every moment that its server has had.
type truth struct {
	mu      sync.Mutex
	moments map[string]*moment
	head    *moment
	rewinds int
	shaken  bool // it has had a fault

	// recoveries are the ends of its outages. If this is nil, the server may lag unnoticed, and the age of a view is not judged.
	recoveries []time.Time
}

func (t *truth) at(cursor string) *moment {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.moments[cursor]
}

func (t *truth) now() (head *moment, rewound, shaken bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.head, t.rewinds > 0, t.shaken
}

// everBroken reports whether the server has had an undecodable object. A checkpoint that was saved then makes its source list.
func (t *truth) everBroken() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, m := range t.moments {
		if m.hasBroken() {
			return true
		}
	}
	return false
}

func (m *moment) hasBroken() bool {
	return slices.ContainsFunc(m.objects[:], func(o object) bool { return o.broken })
}

// record needs the lock.
func (t *truth) record(cursor string, version, slot int, o object) {
	next := &moment{cursor: cursor, version: version, at: time.Now(), written: slot, before: t.head}
	if t.head == nil {
		t.moments = map[string]*moment{}
	} else {
		next.objects = t.head.objects
	}
	if slot >= 0 {
		next.objects[slot] = o
	}
	t.moments[cursor], t.head = next, next
}

// mutate returns what a random write makes of o. Uid is for a new object.
func mutate(rng *rand.Rand, o object, uid string) object {
	if o.uid == "" {
		return object{uid, state{pick(rng, addresses[:]), pick(rng, nodes[:]), rng.IntN(3) > 0}, rng.IntN(12) == 0}
	}
	o.broken = false
	switch n := rng.IntN(20); {
	case n < 3:
		return object{}
	case n < 6:
		o.uid, o.broken = uid, rng.IntN(6) == 0 // recreated, with equal state
	case n < 11:
		o.ready = !o.ready
	case n < 13:
		o.ip = pick(rng, addresses[:])
	case n < 14:
		o.ip, o.ready = pick(rng, addresses[:]), !o.ready
	case n < 16:
		o.node = pick(rng, nodes[:])
	case n < 18:
		o.broken = true
	}
	return o
}

func pick[E any](rng *rand.Rand, from []E) E { return from[rng.IntN(len(from))] }
