package model_test

import (
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"strings"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/derive"
	"github.com/kubestream/kubestream/stream/pod"
)

// A fact is the state of every input and every result of a join, so that any join can read any other.
type fact struct {
	node  string // what it is indexed by; may be empty
	ref   string // the name of the object that it refers to; may be empty
	ready bool
	text  string // all that was read to make it
}

func factOf(s pod.Summary) fact {
	f := fact{node: s.Node, ready: s.Ready}
	for i, ip := range addresses {
		if s.IPs[0] == ip {
			f.ref = []string{"p", "q", ""}[i%3]
		}
	}
	return f
}

func nodesOfFact(_ stream.Key, f fact) []stream.Key {
	if f.ready {
		return []stream.Key{{Namespace: "m", Name: f.node}}
	}
	return []stream.Key{{Namespace: "m", Name: f.node}, {Namespace: "n", Name: f.ref}}
}

// A joinPlan is a random graph of joins. Its collections are numbered: first the
// sources, then the levels. A level reads only earlier ones, and the last is the output.
type joinPlan struct {
	sources []joinSource
	levels  []joinLevel
}

type joinSource struct {
	shape      string // "plain", "merge", "mergeEach" or "join"
	server     int
	keepTrying bool
	join       *joinPlan // one that runs on its own, since a stage stands between the two
}

type joinLevel struct {
	form  string // "map", "flatMap" or "group"
	main  int
	reads []joinRead
}

type joinRead struct {
	how      string // "get", "lookup" or "demand"
	from     int
	optional bool // the function goes on if it finds nothing
}

const joinServers = 4

func newJoinPlan(rng *rand.Rand, depth int, merges bool) *joinPlan {
	p := &joinPlan{}
	for range 1 + rng.IntN(3) {
		s := joinSource{shape: "plain", server: rng.IntN(joinServers), keepTrying: rng.IntN(2) == 0}
		switch n := rng.IntN(10); {
		case n == 0 && merges:
			s.shape = "merge"
		case n == 1 && depth < 2:
			s.shape, s.join = "join", newJoinPlan(rng, depth+1, merges)
		case n < 4 && merges:
			s.shape = "mergeEach"
		}
		p.sources = append(p.sources, s)
	}
	for range 1 + rng.IntN(3) {
		earlier := func() int {
			count := len(p.sources) + len(p.levels)
			return max(rng.IntN(count), rng.IntN(count)) // mostly the levels
		}
		level := joinLevel{form: pick(rng, []string{"map", "map", "flatMap", "group"}), main: earlier()}
		for range rng.IntN(4) {
			level.reads = append(level.reads, joinRead{pick(rng, []string{"get", "lookup", "demand"}), earlier(), rng.IntN(3) > 0})
		}
		p.levels = append(p.levels, level)
	}
	return p
}

func (p *joinPlan) String() string { return fmt.Sprintf("sources %v, levels %v", p.sources, p.levels) }

func (s joinSource) String() string {
	if s.join != nil {
		return "{" + s.join.String() + "}"
	}
	return fmt.Sprintf("{%s of %d, keepTrying=%t}", s.shape, s.server, s.keepTrying)
}

// A factReader answers the reads of one call. The library and the oracle each provide one.
type factReader interface {
	get(from int, key stream.Key) (fact, bool)
	lookup(from int, node stream.Key) iter.Seq2[stream.Key, fact]
	demand(key stream.Key) (fact, error)
}

// compute is the user's function. What it finds decides what it reads next.
func (l *joinLevel) compute(r factReader, key stream.Key, f fact) map[stream.Key]fact {
	for _, read := range l.reads {
		var (
			next  fact
			found bool
		)
		switch read.how {
		case "get":
			next, found = r.get(read.from, key.WithName(f.ref))
		case "lookup":
			next, found = sumOfFacts(r.lookup(read.from, stream.Key{Namespace: "m", Name: f.node}))
		default:
			var err error
			next, err = r.demand(key.WithName(f.ref))
			found = err == nil
			if !found && !errors.Is(err, derive.ErrNotFound) && !errors.Is(err, errBroken) {
				f.text += " " + err.Error()
			}
		}
		if found {
			f.ref, f.text = next.ref, fmt.Sprintf("%s %s(%s %t%s)", f.text, read.how, next.node, next.ready, next.text)
		} else if !read.optional {
			break
		}
	}
	switch {
	case !f.ready && f.ref == "":
		return nil
	case l.form != "flatMap":
		return map[stream.Key]fact{key: f}
	}
	f.text += " by " + key.String()
	results := map[stream.Key]fact{{Namespace: "n", Name: f.node}: f}
	if f.ref != "" {
		results[stream.Key{Namespace: "m", Name: f.ref}] = f
	}
	return results
}

// sumOfFacts depends on every member and on their order.
func sumOfFacts(members iter.Seq2[stream.Key, fact]) (sum fact, found bool) {
	var text strings.Builder
	for key, f := range members {
		fmt.Fprintf(&text, " %v=%s,%t,%d", key, f.ref, f.ready, len(f.text))
		sum, found = f, true
	}
	sum.text = text.String()
	return sum, found
}

// builtJoin is a plan made of the library's parts.
type builtJoin struct {
	inputs   []*derive.Input[fact]
	indexes  []*derive.Index[fact, stream.Key]
	onDemand *derive.OnDemandInput[fact]
}

func (b *builtJoin) add(p stream.Pipeline[fact]) {
	in := derive.From(p)
	b.inputs, b.indexes = append(b.inputs, in), append(b.indexes, derive.NewIndex(in, nodesOfFact))
}

// level returns the pipeline of l, which reports each call of its function.
func (b *builtJoin) level(l *joinLevel, called func(stream.Key)) stream.Pipeline[fact] {
	many := func(c *derive.Context, key stream.Key, f fact) map[stream.Key]fact {
		called(key)
		return l.compute(libraryReader{b, c}, key, f)
	}
	one := func(c *derive.Context, key stream.Key, f fact) (fact, bool) {
		result, ok := many(c, key, f)[key]
		return result, ok
	}
	switch l.form {
	case "map":
		return derive.Map(b.inputs[l.main], one)
	case "flatMap":
		return derive.FlatMap(b.inputs[l.main], many)
	default:
		return derive.Group(b.indexes[l.main], func(c *derive.Context, key stream.Key, members iter.Seq2[stream.Key, fact]) (fact, bool) {
			sum, _ := sumOfFacts(members)
			return one(c, key, sum)
		})
	}
}

type libraryReader struct {
	*builtJoin
	c *derive.Context
}

func (r libraryReader) get(from int, key stream.Key) (fact, bool) {
	f, err := r.inputs[from].Get(r.c, key)
	return f, err == nil
}

func (r libraryReader) lookup(from int, node stream.Key) iter.Seq2[stream.Key, fact] {
	return r.indexes[from].Lookup(r.c, node)
}

func (r libraryReader) demand(key stream.Key) (fact, error) { return r.onDemand.Get(r.c, key) }
