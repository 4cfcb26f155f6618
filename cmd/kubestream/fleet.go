package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/store"
)

// A site is one cluster of a selection, with the namespaces that are selected there.
type site struct {
	name       string // the context; empty if there is only one, so that output does not name it
	config     *rest.Config
	namespaces kubestream.Namespaces // the names are sorted; a single "" is all namespaces
}

// load returns at least one site, in the order of their names.
func (s *selection) load() (sites []site, _ error) {
	contexts := slices.Compact(slices.Sorted(slices.Values(s.contexts)))
	if len(contexts) == 0 {
		contexts = []string{""}
	}
	for _, name := range contexts {
		config, namespace, err := kubestream.LoadConfig(kubestream.ConfigOptions{Kubeconfig: s.kubeconfig, Context: name})
		if err != nil {
			return nil, fmt.Errorf("%w; --kubeconfig FILE and --context NAME choose a cluster", err)
		}
		namespaces := kubestream.Namespaces{Names: []string{namespace}}
		switch {
		case s.namespaceLabels != "":
			namespaces = kubestream.Namespaces{Labels: s.namespaceLabels}
		case s.allNamespaces:
			namespaces.Names = []string{""}
		case len(s.namespaces) > 0:
			namespaces.Names = slices.Compact(slices.Sorted(slices.Values(s.namespaces)))
		}
		sites = append(sites, site{name, config, namespaces})
	}
	if len(sites) == 1 {
		sites[0].name = ""
	}
	return sites, nil
}

// explain says which cluster an error is about, if there are several.
func (s site) explain(err error) error {
	if err == nil || s.name == "" {
		return err
	}
	return fmt.Errorf("%s: %w", s.name, err)
}

// presentNamespaces returns the namespaces that are selected now. It fails if there are none.
func (s site) presentNamespaces(ctx context.Context, keepTrying bool) (names []string, _ error) {
	if s.namespaces.Labels == "" {
		return s.namespaces.Names, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	matching := kube.HTTP[struct{}](s.config, kube.ResourceOf(&corev1.Namespace{}), kube.Query{Labels: s.namespaces.Labels})
	listed, err := store.Start(ctx, kubestream.Pipeline(matching, kubestream.Options[struct{}]{KeepTrying: keepTrying}))
	if err != nil {
		return nil, err
	}
	for key := range listed.Snapshot().All() {
		names = append(names, key.Name)
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("no namespace matches %q", s.namespaces.Labels)
	}
	return names, nil
}

// findKindsAnywhere takes the first answer of any cluster, so that one that is down does not stop the others.
func findKindsAnywhere(ctx context.Context, c *console, sites []site, spelled string, keepTrying bool) (found []kube.Resource, answering site, failure error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type answer struct {
		from  site
		found []kube.Resource
		err   error
	}
	answers := make(chan answer)
	for _, s := range sites {
		go func() {
			found, err := findKinds(ctx, c, s.config, spelled, keepTrying)
			answers <- answer{s, found, s.explain(err)}
		}()
	}
	for range sites {
		if a := <-answers; a.err == nil && found == nil {
			found, answering = a.found, a.from
			cancel()
		} else {
			failure = cmp.Or(failure, a.err)
		}
	}
	if found == nil {
		return nil, site{}, failure
	}
	return found, answering, nil
}

// clusterOf returns the name of the site that an origin belongs to. A name may itself contain "/".
func clusterOf(sites []site, origin string) string {
	for _, s := range slices.Backward(sites) { // of two names that both fit, the longer one sorts last
		if rest, ok := strings.CutPrefix(origin, s.name); ok && (rest == "" || rest[0] == '/') {
			return s.name
		}
	}
	return ""
}

// failIfAllRefused ends a fleet of which every member is refused, as a refusal ends a single watch.
// While that may still happen, it holds the Stale events back, so that a failure is one line.
func failIfAllRefused[T any](show func(stream.Event[T]) error) func(stream.Event[T]) error {
	var held []stream.Event[T]
	return func(ev stream.Event[T]) error {
		if ev.Type == stream.Stale && !ev.Health.Usable() {
			refused, pending := allRefused(ev.Health)
			if refused && !pending {
				return ev.Health.Err
			} else if refused {
				held = append(held, ev)
				return nil
			}
		}
		for _, earlier := range held {
			if err := show(earlier); err != nil {
				return err
			}
		}
		held = nil
		return show(ev)
	}
}

// allRefused reports whether every member that has answered is refused, and whether some have not answered.
func allRefused(health stream.Health) (refused, pending bool) {
	for _, member := range health.Members() {
		switch {
		case !member.Synced && member.Err == nil:
			pending = true
		case !member.Synced && source.ClassOf(member.Err) == source.Refused:
			refused = true
		default:
			return false, pending
		}
	}
	return refused, pending
}
