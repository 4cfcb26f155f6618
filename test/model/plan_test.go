package model_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/stream/pod"
)

const stallTimeout = 20 * time.Second

// The stages that a plan puts in order, and the other parts that it may have.
const (
	filter    = "filter"
	mapper    = "map"
	coalesce  = "coalesce"
	debounce  = "debounce"
	merge     = "merge"
	mergeEach = "merge-each"
	nest      = "nested-merge"
	addressed = "address"

	project     = "project"
	audited     = "audit"
	keepTrying  = "keep-trying"
	broadcast   = "broadcast"
	stored      = "store"
	checkpoints = "checkpoint"
	changesOnly = "changes-only"
	noProgress  = "progress-hidden"
)

// A plan is the assembly of one history.
type plan struct {
	each    []string // the stages of each input
	whole   []string // the merge, if any, and the stages after it
	parts   []string
	origins []string // of the inputs, as the reader sees them
}

func (p *plan) String() string { return strings.Join(slices.Concat(p.each, p.whole, p.parts), " ") }

func (p *plan) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		return slices.Contains(p.each, name) || slices.Contains(p.whole, name) || slices.Contains(p.parts, name)
	})
}

// nets reports whether the reader may get net changes in place of each.
func (p *plan) nets() bool { return p.has(coalesce, debounce, broadcast) }

func newPlan(rng *rand.Rand) *plan {
	p := &plan{origins: []string{""}}
	maybe := func(list *[]string, name string, percent int) bool {
		if rng.IntN(100) >= percent {
			return false
		}
		*list = append(*list, name)
		return true
	}
	saves := maybe(&p.parts, checkpoints, 20)
	var stages []string
	maybe(&stages, filter, 55)
	maybe(&stages, coalesce, 25)
	maybe(&stages, debounce, 10)
	if saves {
		maybe(&p.parts, changesOnly, 50)
	} else {
		maybe(&stages, mapper, 25)
		maybe(&p.parts, broadcast, 20)
	}
	rng.Shuffle(len(stages), func(i, j int) { stages[i], stages[j] = stages[j], stages[i] })

	p.each = stages
	if maybe(&p.whole, pick(rng, []string{merge, mergeEach}), 35) {
		split := rng.IntN(len(stages) + 1)
		p.each, p.whole = stages[:split], append(p.whole, stages[split:]...)
		if p.origins = []string{"a", "b"}; maybe(&p.whole, nest, 15) {
			p.origins = []string{"x/a", "x/b"}
		}
	}
	switch {
	case saves:
	case maybe(&p.whole, addressed, 15):
		// A change in one origin can hide behind another's, so the model needs every cursor.
		maybe(&p.whole, coalesce, 20)
	default:
		maybe(&p.parts, noProgress, 40)
	}
	maybe(&p.parts, project, 15)
	maybe(&p.parts, audited, 8)
	maybe(&p.parts, keepTrying, 60)
	maybe(&p.parts, stored, 20)
	return p
}

// shows is the model of the stages: what they make of a state, and whether it is in the view.
func (p *plan) shows(s state) (state, bool) {
	passes := s.ready || !p.has(filter)
	switch {
	case p.has(addressed):
		s = state{ip: s.ip}
	case p.has(mapper, project):
		s.node = ""
	}
	return s, passes
}

// build assembles the stages. Open makes the backend of the input with an index.
func (p *plan) build(open func(int) source.Backend[pod.Summary], roster stream.Pipeline[bool], saver *checkpoint.Checkpoint[pod.Summary]) pipeline {
	input := func(index int) pipeline {
		b := open(index)
		if p.has(project) {
			b = source.Project(b, withoutNode)
		}
		opts := kubestream.Options[pod.Summary]{StallTimeout: stallTimeout, KeepTrying: p.has(keepTrying), Checkpoint: saver}
		if p.has(audited) {
			opts.AuditInterval = stallTimeout
		}
		return apply(kubestream.Pipeline(b, opts), p.each)
	}
	switch {
	case p.has(merge):
		return apply(stream.Merge(map[string]pipeline{"a": input(0), "b": input(1)}), p.whole[1:])
	case p.has(mergeEach):
		return apply(stream.MergeEach(roster, func(key stream.Key) pipeline { return input(int(key.Name[0] - 'a')) }), p.whole[1:])
	default:
		return apply(input(0), p.whole)
	}
}

func apply(p pipeline, stages []string) pipeline {
	for _, stage := range stages {
		switch stage {
		case filter:
			p = pod.Ready(p)
		case mapper:
			p = stream.Map(p, withoutNode)
		case coalesce:
			p = stream.Coalesce(p, stream.CoalesceOptions{})
		case debounce:
			p = stream.Coalesce(p, stream.CoalesceOptions{Debounce: 300 * time.Millisecond})
		case nest:
			p = stream.Merge(map[string]pipeline{"x": p})
		case addressed:
			// Back to summaries, so that one reader serves every plan.
			p = stream.Map(address.OfPods(p, "80"), func(a netip.AddrPort) pod.Summary { return state{ip: a.Addr()}.summary() })
		default:
			panic(fmt.Sprintf("no stage is called %q", stage))
		}
	}
	return p
}

func withoutNode(s pod.Summary) pod.Summary {
	s.Node = ""
	return s
}
