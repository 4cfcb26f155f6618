package model_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/derive"
	"github.com/kubestream/kubestream/stream/store"
)

var fleetHistories = flag.Int("fleet-histories", 100, "how many histories of fleets to run")

func TestEveryFleetShowsItsHealthyMembersAndMarksTheOthers(t *testing.T) {
	explore(t, *fleetHistories, simulateFleet)
}

var (
	fleetClusters   = []string{"east", "arn:west/1"}
	fleetNamespaces = []string{"m", "n"}
	fleetNames      = []string{"p", "q"}
	fleetFaults     = []error{
		errors.New("connection refused"),
		&source.Error{Class: source.Refused, Err: errors.New("forbidden")},
		&source.Error{Class: source.Fatal, Err: errors.New("beyond repair")},
	}
)

// A tenancy is one namespace of one cluster. It has two resources, which fail separately.
type tenancy struct {
	cluster, namespace string
	chosen             bool
	resources          [2]fleetResource
}

type fleetResource struct {
	memory.Collection[int]
	truth  map[string]int
	broken bool
}

func (t *tenancy) origin() string { return t.cluster + "/" + t.namespace }

func (t *tenancy) key(name string) stream.Key {
	return stream.Key{Origin: t.origin(), Namespace: t.namespace, Name: name}
}

// A fleetHistory has clusters that come and go, each with namespaces that come and go.
// It keeps the first resource in one store, and its join with the second in another.
type fleetHistory struct {
	clusters   memory.Collection[int]
	joined     map[string]bool
	namespaces map[string]*memory.Collection[int]
	tenancies  []*tenancy
	objects    store.Store[int]
	rows       store.Store[string]
	steps      []string

	shortOrigins bool // the join reads some keys whose origin names only the cluster

	mu        sync.Mutex
	mayDelete map[stream.Key]bool // the object was deleted, or its member left, since the view was last known to be right
	failure   error
}

func simulateFleet(rng *rand.Rand) error {
	h := &fleetHistory{joined: map[string]bool{}, namespaces: map[string]*memory.Collection[int]{}, mayDelete: map[stream.Key]bool{}}
	h.shortOrigins = rng.IntN(2) == 0
	for _, cluster := range fleetClusters {
		h.namespaces[cluster] = new(memory.Collection[int])
		for _, namespace := range fleetNamespaces {
			t := &tenancy{cluster: cluster, namespace: namespace}
			t.resources[0].truth, t.resources[1].truth = map[string]int{}, map[string]int{}
			h.tenancies = append(h.tenancies, t)
		}
	}
	// One member works at the start, or else a fault that is beyond repair would rightly end the fleet.
	anchor := h.tenancies[0]
	h.toggleCluster(anchor.cluster)
	h.toggleNamespace(anchor)
	h.write(anchor, 0, "p", 1)
	for range rng.IntN(12) {
		if t := pick(rng, h.tenancies); t.cluster != anchor.cluster {
			h.step(rng, t)
		}
	}

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	objects, rows := h.stages(rng, h.fleet(0)), h.join()
	running.Go(func() { h.fail(ctx, h.objects.Track(sourcetest.Check(objects)).Each(ctx, h.checkFlap)) })
	running.Go(func() { h.fail(ctx, h.rows.Run(ctx, sourcetest.Check(rows))) })

	for round := range 9 {
		time.Sleep(3 * time.Minute) // two retries at the longest delay
		if err := h.judge(); err != nil {
			return fmt.Errorf("%w\n%s", err, strings.Join(h.steps, "\n"))
		}
		h.steps = append(h.steps, fmt.Sprint("round ", round))
		for range 1 + rng.IntN(8) {
			h.step(rng, pick(rng, h.tenancies))
			if rng.IntN(2) == 0 {
				time.Sleep(time.Duration(rng.Int64N(int64(3 * time.Second))))
			}
		}
	}
	return nil
}

func (h *fleetHistory) fleet(resource int) stream.Pipeline[int] {
	return stream.MergeEachOf(kubestream.Pipeline(h.clusters.Backend(nil)), func(cluster stream.Key, _ int) stream.Pipeline[int] {
		return stream.MergeEach(kubestream.Pipeline(h.namespaces[cluster.Name].Backend(nil)), func(namespace stream.Key) stream.Pipeline[int] {
			i := slices.IndexFunc(h.tenancies, func(t *tenancy) bool { return t.cluster == cluster.Name && t.namespace == namespace.Name })
			return kubestream.Pipeline(h.tenancies[i].resources[resource].Backend(nil))
		}, stream.MergeOptions{ByNamespace: true})
	})
}

func (h *fleetHistory) stages(rng *rand.Rand, p stream.Pipeline[int]) stream.Pipeline[int] {
	for range rng.IntN(3) {
		stage := pick(rng, []string{filter, coalesce, relay, "restart"})
		h.steps = append(h.steps, "stage "+stage)
		switch stage {
		case filter:
			p = stream.Filter(p, func(n int) bool { return n > 0 })
		case coalesce:
			p = stream.Coalesce(p, stream.CoalesceOptions{Debounce: time.Second})
		case relay:
			p = throughBroadcast(p)
		default:
			p = stream.Restart(p)
		}
	}
	return p
}

func (h *fleetHistory) join() stream.Pipeline[string] {
	others := derive.From(h.fleet(1))
	return derive.Map(derive.From(h.fleet(0)), func(c *derive.Context, key stream.Key, n int) (string, bool) {
		if key.Name == "q" && h.shortOrigins {
			key.Origin = strings.TrimSuffix(key.Origin, "/"+key.Namespace)
		}
		other, err := others.Get(c, key)
		return fmt.Sprint(n, other, err == nil), true
	})
}

func (h *fleetHistory) step(rng *rand.Rand, t *tenancy) {
	resource := rng.IntN(2)
	r := &t.resources[resource]
	switch n := rng.IntN(100); {
	case n < 40:
		h.write(t, resource, pick(rng, fleetNames), rng.IntN(4))
	case n < 55:
		fault := pick(rng, fleetFaults)
		h.steps, r.broken = append(h.steps, fmt.Sprint(t.origin(), " ", resource, ": ", fault)), true
		r.Fail(fault)
	case n < 75:
		h.steps, r.broken = append(h.steps, fmt.Sprint(t.origin(), " ", resource, " recovers")), false
		r.Compact()
		r.Fail(nil)
	case n < 88 && (!t.chosen || n < 82):
		h.toggleNamespace(t)
	case h.joined[t.cluster] && n < 96:
		h.steps = append(h.steps, t.cluster+" has new settings")
		h.clusters.Put("", t.cluster, rng.Int())
	default:
		h.toggleCluster(t.cluster)
	}
}

// write deletes the object if the value is 0.
func (h *fleetHistory) write(t *tenancy, resource int, name string, value int) {
	h.steps = append(h.steps, fmt.Sprint(t.key(name), " ", resource, " = ", value))
	if r := &t.resources[resource]; value > 0 {
		r.truth[name] = value
		r.Put(t.namespace, name, value)
	} else {
		if resource == 0 {
			h.allowDeletes(t, name)
		}
		delete(r.truth, name)
		r.Delete(t.namespace, name)
	}
}

func (h *fleetHistory) toggleNamespace(t *tenancy) {
	t.chosen = !t.chosen
	h.steps = append(h.steps, fmt.Sprint(t.origin(), " is chosen: ", t.chosen))
	if t.chosen {
		h.namespaces[t.cluster].Put("", t.namespace, 0)
		return
	}
	h.allowDeletes(t, fleetNames...)
	h.namespaces[t.cluster].Delete("", t.namespace)
}

func (h *fleetHistory) toggleCluster(cluster string) {
	h.joined[cluster] = !h.joined[cluster]
	h.steps = append(h.steps, fmt.Sprint(cluster, " has joined: ", h.joined[cluster]))
	if h.joined[cluster] {
		h.clusters.Put("", cluster, 0)
		return
	}
	for _, t := range h.tenancies {
		if t.cluster == cluster {
			h.allowDeletes(t, fleetNames...)
		}
	}
	h.clusters.Delete("", cluster)
}

func (h *fleetHistory) allowDeletes(t *tenancy, names ...string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, name := range names {
		h.mayDelete[t.key(name)] = true
	}
}

func (h *fleetHistory) checkFlap(ev stream.Event[int]) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if ev.Type == stream.Deleted && !h.mayDelete[ev.Key] {
		return fmt.Errorf("%v, though the object and its member are still there", ev)
	}
	return nil
}

func (h *fleetHistory) fail(ctx context.Context, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if ctx.Err() == nil {
		h.failure = errors.Join(h.failure, fmt.Errorf("a pipeline has ended: %w", err))
	}
}
