package sourcetest

import (
	"errors"
	"reflect"

	"github.com/kubestream/kubestream/source"
)

// The tests of the optional interfaces.

func (tr *trial[T]) streamingList() {
	b := tr.open()
	streamer, ok := b.(source.StreamLister[T])
	tr.skipIf(!ok, "a StreamLister")
	tr.put("a", "x", "1")
	tr.put("b", "x", "1")
	tr.put("a", "x", "2")

	var (
		listed []source.Item[T]
		item   source.Item[T]
	)
	w, err := tr.tryWatch(streamer.StreamList, tr.from(""))
	for err == nil {
		if item, err = w.news(); err != nil || item.Op == source.ListEnd {
			break
		}
		listed = append(listed, item)
	}
	tr.skipIf(errors.Is(err, errors.ErrUnsupported), "streaming lists")
	tr.must("StreamList", err)
	tr.expectSet(listed, "a=2", "b=1")

	tr.delete("b")
	w.expect("-b")
	if !tr.h.NoHistory {
		tr.watch(b, item.Cursor).expect("-b")
	}
}

func (tr *trial[T]) order() {
	b := tr.open()
	orderer, ok := b.(source.Orderer)
	tr.skipIf(!ok, "an Orderer")
	head := func() (cursor string) {
		var err error
		tr.returns("Head", func() { cursor, err = orderer.Head(tr.ctx) })
		tr.skipIf(errors.Is(err, errors.ErrUnsupported), "an Orderer")
		tr.must("Head", err)
		return cursor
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

func (tr *trial[T]) disconnection() {
	b := tr.open()
	connected, ok := b.(source.Disconnecter)
	tr.skipIf(!ok, "a Disconnecter")
	tr.returns("Disconnect before any request", connected.Disconnect)
	w := tr.watch(b, tr.list(b))
	tr.returns("Disconnect during a watch", connected.Disconnect)
	tr.put("a", "x", "1")
	w.expect("a=1")
	w.close()
	tr.returns("Disconnect", connected.Disconnect)
	tr.list(b, "a=1")
}
