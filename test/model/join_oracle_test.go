package model_test

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/derive"
)

// A factSet is what the oracle knows of one collection.
type factSet struct {
	objects map[stream.Key]identifiedFact
	skipped map[stream.Key]bool
	listed  bool
	cursor  string
}

type identifiedFact struct {
	uid string
	fact
}

func (s *factSet) sortedKeys() []stream.Key {
	return slices.SortedFunc(maps.Keys(s.objects), stream.Key.Compare)
}

// find ignores the origin if only one side has one, unless that makes the key ambiguous. A skipped object exists, so it counts too.
func (s *factSet) find(key stream.Key) (object identifiedFact, ok bool) {
	if object, ok := s.objects[key]; ok || s.skipped[key] {
		return object, ok
	}
	matches := map[stream.Key]bool{}
	for _, k := range slices.AppendSeq(s.sortedKeys(), maps.Keys(s.skipped)) {
		if k.Namespace == key.Namespace && k.Name == key.Name && (k.Origin == "" || key.Origin == "") {
			matches[k] = true
			object, ok = s.objects[k]
		}
	}
	if len(matches) != 1 {
		return identifiedFact{}, false
	}
	return object, ok
}

func (s *factSet) members(node stream.Key) iter.Seq2[stream.Key, fact] {
	return func(yield func(stream.Key, fact) bool) {
		for _, key := range s.sortedKeys() {
			if f := s.objects[key].fact; slices.Contains(nodesOfFact(key, f), node) && !yield(key, f) {
				return
			}
		}
	}
}

// A joinOracle judges one run of a join. After each batch it computes every result from scratch.
// All that it remembers is each object's previous result, which stands while that is held back.
type joinOracle struct {
	plan *joinPlan

	// Set by the run, under the history's lock.
	sources []*mirror
	watches map[stream.Key]*mirror
	adopted map[int]bool // the levels that have been allowed to start
	called  []map[stream.Key]int
	output  stream.View[fact]
	ended   bool

	levels   []*oracleLevel
	demanded map[stream.Key]bool
	held     bool
}

type oracleLevel struct {
	factSet
	calls map[stream.Key]*oracleCall
}

// An oracleCall is the factReader of one call, and what came of it.
type oracleCall struct {
	oracle  *joinOracle
	uid     string
	trace   []any // everything that the call was given
	held    bool
	results map[stream.Key]fact
}

func (o *joinOracle) collection(n int) *factSet {
	if n < len(o.sources) {
		return &o.sources[n].factSet
	}
	return &o.levels[n-len(o.sources)].factSet
}

func (c *oracleCall) get(from int, key stream.Key) (fact, bool) {
	set := c.oracle.collection(from)
	if !set.listed {
		c.held = true
		return fact{}, false
	}
	object, ok := set.find(key)
	c.trace = append(c.trace, object)
	return object.fact, ok
}

func (c *oracleCall) lookup(from int, node stream.Key) iter.Seq2[stream.Key, fact] {
	set := c.oracle.collection(from)
	if !set.listed {
		c.held = true
		return maps.All(map[stream.Key]fact{})
	}
	for key := range set.members(node) {
		c.trace = append(c.trace, key, set.objects[key])
	}
	return set.members(node)
}

func (c *oracleCall) demand(key stream.Key) (fact, error) {
	if key.Name == "" {
		return fact{}, derive.ErrNotFound
	}
	c.oracle.demanded[key] = true
	m := c.oracle.watches[key]
	switch {
	case m == nil || !m.listed && m.failure == nil:
		c.held = true
		return fact{}, errors.New("not listed")
	case !m.listed:
		c.trace = append(c.trace, m.failure.Error())
		return fact{}, m.failure
	}
	object, ok := m.objects[stream.Key{Namespace: key.Namespace, Name: key.Name}]
	c.trace = append(c.trace, object, m.lists)
	if !ok {
		return fact{}, derive.ErrNotFound
	}
	return object.fact, nil
}

// compute works out one level, and returns a call of the library's that no change explains.
func (o *joinOracle) compute(n int) (needless error) {
	spec, level := &o.plan.levels[n], o.levels[n]
	main, before := o.collection(spec.main), level.calls
	if !main.listed {
		o.held = true
		return nil
	}
	level.calls = map[stream.Key]*oracleCall{}
	for key, object := range main.objects {
		if spec.form != "group" {
			c := &oracleCall{oracle: o, uid: object.uid, trace: []any{object}}
			level.calls[key], c.results = c, spec.compute(c, key, object.fact)
			continue
		}
		for _, group := range nodesOfFact(key, object.fact) {
			if group.Name != "" && level.calls[group] == nil {
				c := &oracleCall{oracle: o}
				sum, _ := sumOfFacts(c.lookup(spec.main, group))
				level.calls[group], c.results = c, spec.compute(c, group, sum)
			}
		}
	}

	held := false
	level.objects, level.skipped = map[stream.Key]identifiedFact{}, main.skipped
	for _, key := range slices.SortedFunc(maps.Keys(level.calls), stream.Key.Compare) {
		c, previous, calls := level.calls[key], before[key], o.called[n][key]
		if calls > 1 || calls > 0 && previous != nil && !previous.held && !c.held && slices.Equal(previous.trace, c.trace) {
			needless = fmt.Errorf("rule 2: level %d was called %d times for %v, which reads %v", n, calls, key, c.trace)
		}
		if c.held {
			held, c.results = true, nil
			if previous != nil && previous.uid == c.uid {
				c.results = previous.results
			}
		}
		for resultKey, f := range c.results {
			if _, owned := level.objects[resultKey]; !owned {
				level.objects[resultKey] = identifiedFact{map[string]string{"map": c.uid}[spec.form], f}
			}
		}
	}
	o.held = o.held || held
	if !held {
		level.listed, level.cursor = true, main.cursor
	}
	return needless
}

// judge compares the run with the oracle. Unless it is exact, the oracle may have missed
// some moments, so it knows no previous results and can judge only while none is held back.
func (o *joinOracle) judge(exact, countCalls bool) error {
	o.demanded, o.held = map[stream.Key]bool{}, false
	for n := range o.levels {
		if o.adopted[n] {
			if err := o.compute(n); err != nil && exact && countCalls {
				return err
			}
			clear(o.called[n])
		}
	}
	unsynced := slices.ContainsFunc(o.sources, func(m *mirror) bool { return m.runs > 0 && !m.health.Synced })
	if !exact && (o.held || unsynced) {
		return nil
	}

	want, got := o.levels[len(o.levels)-1].factSet, map[stream.Key]identifiedFact{}
	for key, f := range o.output.All() {
		got[key] = identifiedFact{o.output.UID(key), f}
	}
	if !want.listed {
		want.objects = nil
	}
	switch {
	case !o.output.Settled():
		return errors.New("a batch was left open")
	case o.output.Health().Synced != want.listed:
		return fmt.Errorf("rule 3: the health is %v, and Synced should be %t", o.output.Health(), want.listed)
	case !maps.Equal(got, want.objects):
		return fmt.Errorf("rule 1: the results are\n%v, and should be\n%v", got, want.objects)
	case o.output.Cursor("") != want.cursor:
		return fmt.Errorf("the cursor is %q, and should be %q", o.output.Cursor(""), want.cursor)
	}
	return o.judgeInputs()
}

func (o *joinOracle) judgeInputs() error {
	var mustBeStale, mayBeStale bool
	for n, m := range o.sources {
		if m.running > 1 {
			return fmt.Errorf("rule 1: source %d runs %d times", n, m.running)
		}
		mustBeStale = mustBeStale || m.health.Err != nil
	}
	for key := range o.demanded {
		if m := o.watches[key]; m == nil || m.running == 0 && m.health.Err == nil {
			return fmt.Errorf("%v is read, but not watched", key)
		}
	}
	for key, m := range o.watches {
		// A result that is held back keeps the watches of its previous state.
		if key.Name == "" || m.running > 0 && !o.demanded[key] && !o.held {
			return fmt.Errorf("%q is watched, but not read", key)
		}
		stale := m.listed && m.health.Err != nil
		mustBeStale, mayBeStale = mustBeStale || stale && o.demanded[key], mayBeStale || stale && o.held
	}
	if stale := o.output.Health().Err != nil; stale != mustBeStale && (mustBeStale || !mayBeStale) {
		return fmt.Errorf("rule 4: the health is %v, and stale should be %t", o.output.Health(), mustBeStale)
	}
	return nil
}
