package sourcetest

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/kubestream/kubestream/source"
)

// The tests of what source.Backend asks of every backend.

func (tr *trial[T]) listShowsThePresent() {
	b := tr.open()
	tr.list(b)
	tr.put("a", "x", "1")
	tr.put("b", "y", "1")
	tr.list(b, "a=1", "b=1")
	tr.put("a", "x", "2")
	tr.list(b, "a=2", "b=1")
	tr.delete("b")
	tr.list(b, "a=2")
}

func (tr *trial[T]) listIsOneMoment() {
	tr.skipIf(tr.h.NoHistory, "cursors")
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		tr.put(name, "x", "1")
	}
	var (
		b       = tr.open()
		run     = &source.Run{Options: source.Options{PagedLists: true, PageSize: 2}}
		all     []source.Item[T]
		page    source.Page
		listErr error
	)
	defer run.End()
	tr.returns("List", func() {
		page, listErr = b.List(tr.ctx, source.ListRequest{Run: run}, func(item source.Item[T]) error {
			all = append(all, item)
			if len(all) > 1 {
				return nil
			}
			// Whichever way the pages run, one of these is still to come.
			return errors.Join(tr.h.Put(tr.ctx, Object{"a", "x", "2"}), tr.h.Put(tr.ctx, Object{"e", "x", "2"}))
		})
	})
	tr.must("List", listErr)
	tr.expectSet(slices.DeleteFunc(all, func(item source.Item[T]) bool { return item.Op != source.Put }), "a=1", "b=1", "c=1", "d=1", "e=1")
	tr.watch(b, page.Cursor).expect("a=2", "e=2")
}

func (tr *trial[T]) listStops() {
	tr.put("a", "x", "1")
	tr.put("b", "x", "1")
	var (
		b      = tr.open()
		enough = errors.New("enough")
		visits int
		err    error
	)
	tr.returns("List", func() {
		_, err = b.List(tr.ctx, source.ListRequest{}, func(source.Item[T]) error {
			visits++
			return enough
		})
	})
	if visits != 1 || !errors.Is(err, enough) {
		tr.t.Fatalf("List made %d visits and returned %v, want 1 and the visitor's error", visits, err)
	}
}

func (tr *trial[T]) exactList() {
	tr.put("a", "x", "1")
	tr.put("b", "x", "1")
	b := tr.open()
	cursor := tr.list(b, "a=1", "b=1")
	tr.skipIf(cursor == "", "cursors")
	tr.put("a", "x", "2")
	tr.delete("b")
	tr.put("c", "x", "1")

	items, page, err := tr.page(b, source.ListRequest{Cursor: cursor})
	if source.ClassOf(err) == source.Expired {
		tr.t.Log("the backend cannot list at a past cursor, so its audits may be inconclusive")
		return
	}
	tr.must("List at a cursor", err)
	tr.expectSet(items, "a=1", "b=1")
	if page.Cursor != cursor {
		tr.t.Fatalf("the list at %q has the cursor %q", cursor, page.Cursor)
	}
}

func (tr *trial[T]) watchTellsAll() {
	tr.put("before", "x", "1")
	b := tr.open()
	w := tr.watch(b, tr.list(b, "before=1"))
	tr.put("a", "x", "1")
	tr.put("a", "x", "2")
	tr.delete("before")
	tr.put("b", "x", "3")
	tr.delete("a")
	w.expect("a=1", "a=2", "-before", "b=3", "-a")
}

// noGap holds with or without history: the stream cannot open a watch before the list has ended.
func (tr *trial[T]) noGap() {
	tr.put("gone", "x", "1")
	b := tr.open()
	cursor := tr.list(b, "gone=1")
	tr.put("new", "x", "1")
	tr.delete("gone")
	w := tr.watch(b, cursor)
	tr.put("end", "x", "1")

	var told []string
	for !slices.Contains(told, "end=1") {
		told = append(told, tr.spell([]source.Item[T]{w.change()})...)
	}
	if !slices.Contains(told, "new=1") || !slices.Contains(told, "-gone") {
		tr.t.Fatalf("between List and Watch, the object \"new\" was put and \"gone\" was deleted, but the watch reported only %q", told)
	}
}

func (tr *trial[T]) uidsLast() {
	tr.skipIf(tr.h.NoUIDs, "UIDs")
	tr.put("a", "x", "1")
	b := tr.open()
	listed, page, err := tr.page(b, source.ListRequest{})
	tr.must("List", err)
	tr.expectSet(listed, "a=1")
	w := tr.watch(b, page.Cursor)
	tr.put("a", "x", "2")
	tr.delete("a")
	tr.put("a", "x", "2")

	seen := w.expect("a=2", "-a", "a=2")
	switch first := listed[0]; {
	case first.UID == "" || seen[2].UID == "":
		tr.t.Fatal("an object has no UID; if the backend has none, set NoUIDs")
	case seen[0].UID != first.UID || seen[1].UID != "" && seen[1].UID != first.UID:
		tr.t.Fatalf("one object has the UIDs %q, %q and %q", first.UID, seen[0].UID, seen[1].UID)
	case seen[0].Namespace != first.Namespace || seen[1].Namespace != first.Namespace:
		tr.t.Fatalf("one object has the namespaces %q, %q and %q", first.Namespace, seen[0].Namespace, seen[1].Namespace)
	case seen[2].UID == first.UID:
		tr.t.Fatalf("a new object has the UID %q of its predecessor", first.UID)
	}
}

func (tr *trial[T]) quietWatch() {
	b := tr.open()
	w, err := tr.tryWatch(b.Watch, source.WatchRequest{Cursor: tr.list(b), Timeout: time.Second})
	tr.must("Watch", err)
	// One Progress at the start is not enough: it must be repeated.
	for opened := time.Now(); time.Since(opened) < time.Second; {
		item, err := w.next()
		if errors.Is(err, io.EOF) && tr.ctx.Err() == nil {
			return
		}
		tr.must("Next", err)
		if item.Op != source.Progress {
			tr.t.Fatalf("nothing was written, but the watch reported %q", item.Name)
		}
	}
}

func (tr *trial[T]) cancellation() {
	tr.put("a", "x", "1")
	b := tr.open()
	w := tr.watch(b, tr.list(b, "a=1"))
	const untilNextWaits = 20 * time.Millisecond
	defer time.AfterFunc(untilNextWaits, w.cancel).Stop()
	if item, err := w.news(); err == nil {
		tr.t.Fatalf("nothing was written, but the watch reported %q", item.Name)
	}
	w.close()

	// A list that is ready may still be given, but never a part of it.
	ended, cancel := context.WithCancel(tr.ctx)
	cancel()
	var (
		visits int
		err    error
	)
	tr.returns("List with a context that has ended", func() {
		_, err = b.List(ended, source.ListRequest{}, func(source.Item[T]) error {
			visits++
			return nil
		})
	})
	if err == nil && visits == 0 {
		tr.t.Fatal("a cancelled list passes for an empty one")
	}
	tr.list(b, "a=1")
}

func (tr *trial[T]) expiry() {
	tr.skipIf(tr.h.Compact == nil, "a harness with Compact")
	b := tr.open()
	cursor := tr.list(b)
	tr.put("a", "x", "1")
	tr.put("a", "x", "2")
	tr.must("Compact", tr.h.Compact(tr.ctx))

	w, err := tr.tryWatch(b.Watch, tr.from(cursor))
	if err == nil {
		_, err = w.news()
	}
	if source.ClassOf(err) != source.Expired {
		tr.t.Fatalf("a watch from a compacted cursor gives %v, want an error of the class Expired", err)
	}
	if _, _, err := tr.page(b, source.ListRequest{Cursor: cursor}); source.ClassOf(err) != source.Expired {
		tr.t.Fatalf("a list at a compacted cursor gives %v, want an error of the class Expired", err)
	}
	w = tr.watch(b, tr.list(b, "a=2"))
	tr.put("a", "x", "3")
	w.expect("a=3")
}
