package sourcetest

import (
	"reflect"

	"go.uber.org/zap"

	"github.com/kubestream/kubestream/source"
)

// The tests of the optional abilities.

// runs checks that a backend serves the requests of a run as it serves others, and that it can be used after a run has ended.
func (tr *trial[T]) runs() {
	b := tr.open()
	for _, value := range []string{"1", "2"} {
		tr.put("a", "x", value)
		run := &source.Run{Options: source.Options{StallTimeout: 2 * tr.h.Timeout, PageSize: 2, Logger: zap.NewNop()}}
		tr.t.Cleanup(run.End)
		items, page, err := tr.page(b, source.ListRequest{Run: run})
		tr.must("List", err)
		tr.expectSet(items, "a="+value)

		req := tr.from(page.Cursor)
		req.Run = run
		w, err := tr.tryWatch(b.Watch, req)
		tr.must("Watch", err)
		tr.delete("a")
		w.expect("-a")
		w.close()
		tr.returns("the end of a run", run.End)
	}
}

func (tr *trial[T]) order() {
	b := tr.open()
	var run source.Run
	defer run.End()
	_, page, err := tr.page(b, source.ListRequest{Run: &run})
	tr.must("List", err)
	orderer := run.Abilities()
	tr.skipIf(orderer.Head == nil || orderer.Compare == nil, "the abilities Head and Compare")
	head := func() string {
		var head string
		tr.returns("Head", func() { head, err = orderer.Head(tr.ctx, page.Cursor) })
		tr.must("Head", err)
		return head
	}
	compare := func(a, b string) int {
		order, err := orderer.Compare(a, b)
		tr.must("Compare", err)
		return order
	}

	last := head()
	w := tr.watch(b, tr.list(b))
	// Enough to take a small number past 9, where the order of strings goes wrong.
	for _, value := range "abcdefghijkl" {
		tr.put("a", "x", string(value))
		cursor := w.expect("a=" + string(value))[0].Cursor
		if compare(last, cursor) >= 0 || compare(cursor, last) <= 0 || compare(cursor, cursor) != 0 {
			tr.t.Fatalf("the cursor %q came after %q, but Compare does not put it later", cursor, last)
		}
		last = cursor
	}
	if now := head(); compare(now, last) < 0 {
		tr.t.Fatalf("the head %q is before the last write, %q: a stream would take that for a restored server", now, last)
	}
}

func (tr *trial[T]) description() {
	describe := func(groups ...string) source.Description {
		describer, ok := tr.open(groups...).(source.Describer)
		tr.skipIf(!ok || describer.Describe().Query == "", "a Describer that gives a Query")
		return describer.Describe()
	}
	all := describe()
	tr.put("a", "x", "1")
	if again := describe(); !reflect.DeepEqual(again, all) {
		tr.t.Fatalf("one collection is described as %+v and as %+v, so no checkpoint would fit", all, again)
	}
	if !tr.h.NoSelectors && describe("x").Query == describe("y").Query {
		tr.t.Fatal("two selectors have the same Query, so the checkpoint of one would fit the other")
	}
}
