package model_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

const stallTimeout = 20 * time.Second

// The stages of a graph.
const (
	origin    = "source"
	filter    = "filter"
	filterIP  = "filter-ip"
	changing  = "filter-changing"
	mapper    = "map"
	rotate    = "map-rotate"
	partial   = "map-partial"
	closure   = "map-closure"
	distinct  = "distinct"
	coarse    = "distinct-coarse"
	coalesce  = "coalesce"
	debounce  = "debounce"
	linger    = "linger"
	shuffle   = "shuffle"
	observe   = "observe"
	track     = "track"
	relay     = "inner-broadcast"
	twice     = "run-twice"
	saving    = "inner-checkpoint"
	audited   = "audit"
	merge     = "merge"
	mergeEach = "merge-each"
	nest      = "merge-of-one"
	addressed = "address"
	beside    = "side-streams"
)

// The options of a source, and the parts of the process around the graph.
const (
	project  = "project"
	wrapped  = "wrapped"
	consults = "backend-with-side-stream"

	keepTrying  = "keep-trying"
	broadcast   = "broadcast"
	stored      = "store"
	checkpoints = "checkpoint"
	changesOnly = "changes-only"
	noProgress  = "progress-hidden"
)

// effects is the model of the stages. The others leave the view as it is.
var effects = map[string]effect{
	filter: filtering(isReady), filterIP: filtering(hasIPv4),
	changing: effectOf(func(s state) outcomes { return only(s) | absent }),
	mapper:   mapping(withoutNode), project: mapping(withoutNode), rotate: mapping(nextAddress),
	distinct: ignoring(sameButNode), coarse: ignoring(sameAddress),
}

// filters are what the changing filter may be. Each start of the process draws one.
var filters = []func(state) bool{isReady, hasIPv4, func(state) bool { return true }, func(s state) bool { return !s.ready }}

// unary is what a graph's stages are drawn from. The usual ones are there more than once.
var unary = []string{
	filter, filter, filter, filterIP, mapper, rotate, partial, partial, closure, distinct, coarse, coalesce, coalesce, debounce,
	linger, shuffle, shuffle, observe, track, relay, twice, saving, audited, nest, beside,
}

// A node is one stage of a graph, with all that comes before it.
type node struct {
	stage  string
	inputs []*node
	paths  []*path

	options  []string // of a source
	choice   int      // which of the checkpoints after it a source uses
	switches []int    // that attach the inputs of a MergeEach
	expects  effect   // what an audit must find
	disk     disk     // of an inner checkpoint; it outlasts the process
}

// A path leads from one server to a node.
type path struct {
	index    int
	origin   string
	stages   []string
	switches []int
	shows    effect
	final    effect // on a Final, which no filter holds back

	unfiltered effect // what it shows before the changing filter
}

func (p *path) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return slices.Contains(p.stages, name) })
}

func (p *path) pass(stage string) {
	if stage == changing {
		p.unfiltered = p.shows
	}
	p.stages = append(p.stages, stage)
	if effects[stage] != nil {
		p.shows = p.shows.then(effects[stage])
	}
	if stage == mapper || stage == project || stage == rotate {
		p.final = p.final.then(effects[stage])
	}
}

func (n *node) String() string {
	var inputs []string
	for _, in := range n.inputs {
		inputs = append(inputs, in.String())
	}
	return n.stage + "(" + strings.Join(append(inputs, n.options...), ", ") + ")"
}

// A plan is the assembly of one history: a random graph, and the way in which it is read.
type plan struct {
	graph    *node
	parts    []string
	origins  []string // of the servers, as the reader sees them
	paths    map[string]*path
	switches int
	present  map[string]bool // every stage, option and part
}

func (p *plan) String() string { return p.graph.String() + " " + strings.Join(p.parts, " ") }

func (p *plan) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return p.present[name] })
}

// nets reports whether the reader may get net changes in place of each.
func (p *plan) nets() bool { return p.has(coalesce, debounce, broadcast, relay) }

// resumes reports whether a restart with valid cursors should need no list.
func (p *plan) resumes() bool {
	return p.has(checkpoints) && !p.has(project, wrapped, relay, twice, saving, audited)
}

func newPlan(rng *rand.Rand) *plan { return newPlanOf(rng, 2) }

func newPlanOf(rng *rand.Rand, mostServers int) *plan {
	p := &plan{paths: map[string]*path{}, present: map[string]bool{}}
	servers := 1
	for servers < mostServers && rng.IntN(3) == 0 {
		servers++
	}
	p.graph = p.grow(rng, servers)
	if rng.IntN(100) < 12 {
		p.graph = p.add(addressed, p.graph)
		if rng.IntN(5) == 0 {
			p.graph = p.add(coalesce, p.graph)
		}
	} else {
		// Not with addresses: a change in one origin can hide behind another's, so the model needs every cursor.
		p.maybe(rng, &p.parts, noProgress, 40)
	}
	for _, path := range p.graph.paths {
		p.origins[path.index], p.paths[path.origin] = path.origin, path
	}

	if p.maybe(rng, &p.parts, checkpoints, 20) {
		p.maybe(rng, &p.parts, changesOnly, 50)
		if !p.has(addressed) && rng.IntN(2) == 0 {
			p.graph = p.add(changing, p.graph)
		}
	} else {
		p.maybe(rng, &p.parts, broadcast, 15)
	}
	p.maybe(rng, &p.parts, keepTrying, 60)
	p.maybe(rng, &p.parts, stored, 20)
	return p
}

func (p *plan) maybe(rng *rand.Rand, list *[]string, name string, percent int) bool {
	if rng.IntN(100) >= percent {
		return false
	}
	*list, p.present[name] = append(*list, name), true
	return true
}

// grow draws a graph over this many servers. Its depth has no bound.
func (p *plan) grow(rng *rand.Rand, servers int) *node {
	var n *node
	if servers == 1 {
		n = p.newSource(rng)
	} else {
		left := 1 + rng.IntN(servers-1)
		n = p.add(pick(rng, []string{merge, mergeEach}), p.grow(rng, left), p.grow(rng, servers-left))
	}
	for rng.IntN(100) < 62 {
		if stage := pick(rng, unary); n.admits(stage) {
			n = p.add(stage, n)
		}
	}
	return n
}

func (p *plan) newSource(rng *rand.Rand) *node {
	first := &path{index: len(p.origins), shows: unchanged, final: unchanged}
	n := &node{stage: origin, paths: []*path{first}, choice: rng.IntN(100)}
	p.origins = append(p.origins, "")
	p.maybe(rng, &n.options, wrapped, 15)
	p.maybe(rng, &n.options, project, 15)
	p.maybe(rng, &n.options, consults, 10)
	p.maybe(rng, &n.options, audited, 3)
	for _, option := range n.options {
		first.pass(option)
	}
	return n
}

// admits reports whether a user could give this stage a correct function here.
func (n *node) admits(stage string) bool {
	switch stage {
	case partial:
		unready := func(o outcomes) bool {
			return slices.ContainsFunc(slices.Collect(o.states()), func(s state) bool { return !s.ready })
		}
		return !slices.ContainsFunc(n.paths, func(p *path) bool { return p.shows.any(unready) })
	case audited:
		return len(n.paths) == 1 && !n.paths[0].has(distinct, coarse)
	default:
		return true
	}
}

func (p *plan) add(stage string, inputs ...*node) *node {
	n := &node{stage: stage, inputs: inputs, expects: inputs[0].paths[0].shows}
	p.present[stage] = true
	for i, in := range inputs {
		if stage == mergeEach {
			n.switches = append(n.switches, p.switches)
			p.switches++
		}
		for _, path := range in.paths {
			path.pass(stage)
			switch stage {
			case mergeEach:
				path.switches = append(path.switches, n.switches[i])
				fallthrough
			case merge, nest:
				path.origin = strings.TrimSuffix(n.nameOf(i)+"/"+path.origin, "/")
			}
		}
		n.paths = append(n.paths, in.paths...)
	}
	return n
}

// nameOf names an input of a merge.
func (n *node) nameOf(input int) string {
	if n.stage == mergeEach {
		return switchName(n.switches[input])
	}
	return string(rune('x' + input))
}

func switchName(number int) string { return string(rune('a' + number)) }
