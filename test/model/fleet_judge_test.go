package model_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/store"
)

// judge compares both stores with the truth, once they have had time to catch up.
func (h *fleetHistory) judge() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failure != nil {
		return h.failure
	}
	objects, rows := h.objects.Snapshot(), h.rows.Snapshot()
	allWork := true
	for _, t := range h.tenancies {
		allWork = allWork && (!h.isMember(t) || !t.resources[0].broken)
		for _, name := range fleetNames {
			if err := errors.Join(h.judgeObject(objects, t, name), h.judgeRow(rows, t, name), h.judgeWithoutOrigin(objects, t.namespace, name)); err != nil {
				return err
			}
		}
	}
	if objects.Health().OK() != allWork {
		return fmt.Errorf("the health is %v, and OK should be %t", objects.Health(), allWork)
	}
	return nil
}

func (h *fleetHistory) isMember(t *tenancy) bool { return h.joined[t.cluster] && t.chosen }

// mayBeDown reports whether all the namespaces of a cluster are broken. The cluster may then
// have been started again, and nothing is known of it until one of them lists.
func (h *fleetHistory) mayBeDown(cluster string, resource int) bool {
	has := func(broken bool) bool {
		return slices.ContainsFunc(h.tenancies, func(t *tenancy) bool {
			return t.cluster == cluster && h.isMember(t) && t.resources[resource].broken == broken
		})
	}
	return has(true) && !has(false)
}

func (h *fleetHistory) judgeObject(now *store.Snapshot[int], t *tenancy, name string) error {
	key, r := t.key(name), &t.resources[0]
	got, err := now.Find(key)
	want, health := r.truth[name], now.OriginHealth(key.Origin)
	_, listed := maps.Collect(now.Health().Members())[key.Origin]
	switch {
	case h.isMember(t) && r.broken:
		if errors.Is(err, store.ErrNotFound) || health.OK() || now.Health().For(key).Err == nil {
			return fmt.Errorf("%v is of a broken member, but Find says %w, and the member is %v", key, err, health)
		}
		return nil
	case h.mayBeDown(t.cluster, 0):
		return nil
	case !h.isMember(t):
		want = 0
	}
	if got != want || errors.Is(err, store.ErrNotFound) != (want == 0) || health.OK() != h.isMember(t) || listed != h.isMember(t) {
		return fmt.Errorf("%v is %d (%w), and should be %d; its member is %v, and listed is %t", key, got, err, want, health, listed)
	}
	delete(h.mayDelete, key)
	return nil
}

func (h *fleetHistory) judgeWithoutOrigin(now *store.Snapshot[int], namespace, name string) error {
	var holders []int
	unknown := false
	for _, t := range h.tenancies {
		if t.namespace != namespace {
			continue
		}
		if value, ok := now.Get(t.key(name)); ok {
			holders = append(holders, value)
		}
		if broken := h.isMember(t) && t.resources[0].broken; broken {
			unknown = true
		} else if h.mayBeDown(t.cluster, 0) {
			return nil
		}
	}
	want := []error{store.ErrNotFound, nil, stream.ErrAmbiguous}[len(holders)]
	if unknown && len(holders) == 0 {
		want = store.ErrUnknown
	}
	if got, err := now.Find(stream.Key{Namespace: namespace, Name: name}); !errors.Is(err, want) || err == nil && got != holders[0] {
		return fmt.Errorf("%s/%s is %d (%w), and should be one of %v (%w)", namespace, name, got, err, holders, want)
	}
	return nil
}

func (h *fleetHistory) judgeRow(now *store.Snapshot[string], t *tenancy, name string) error {
	key, want := t.key(name), ""
	if n, other := t.resources[0].truth[name], t.resources[1].truth[name]; n > 0 && h.isMember(t) {
		want = fmt.Sprint(n, other, other > 0)
	}
	got, _ := now.Get(key)
	works := h.isMember(t) && !t.resources[0].broken && !t.resources[1].broken
	switch health := now.Health().For(key); {
	case got != want && (works || health.OK()):
		return fmt.Errorf("the row %v is %q, and should be %q; it is %v", key, got, want, health)
	case h.isMember(t) && health.OK() != works && (!works || !h.shortOrigins):
		return fmt.Errorf("the row %v is %v, and OK should be %t", key, health, works)
	}
	return nil
}
