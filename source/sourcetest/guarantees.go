package sourcetest

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/kubestream/kubestream/source"
)

// The tests of what Kubernetes guarantees of a watch. Each ends with a write that
// every watch sees, which shows that nothing else came before it.

func (tr *trial[T]) selectors() {
	tr.skipIf(tr.h.NoSelectors, "selectors")
	onX, onY, onBoth := tr.open("x"), tr.open("y"), tr.open("x", "y")
	x, y, both := tr.watch(onX, tr.list(onX)), tr.watch(onY, tr.list(onY)), tr.watch(onBoth, tr.list(onBoth))

	tr.put("a", "x", "1")
	tr.put("b", "y", "1")
	tr.put("c", "z", "1")
	tr.put("a", "x", "2")
	tr.put("b", "y", "2")
	tr.list(onX, "a=2")
	tr.list(onY, "b=2")
	tr.list(onBoth, "a=2", "b=2")
	tr.delete("c")
	tr.delete("a")
	tr.delete("b")
	tr.put("end-x", "x", "1")
	tr.put("end-y", "y", "1")

	x.expect("a=1", "a=2", "-a", "end-x=1")
	y.expect("b=1", "b=2", "-b", "end-y=1")
	both.expect("a=1", "b=1", "a=2", "b=2", "-a", "-b", "end-x=1", "end-y=1")
}

func (tr *trial[T]) watchFromThePast() {
	tr.skipIf(tr.h.NoHistory, "history")
	b := tr.open()
	tr.put("a", "x", "1")
	tr.put("a", "x", "2")
	cursor := tr.list(b, "a=2")
	tr.put("a", "x", "3")
	tr.delete("a")
	w := tr.watch(b, cursor)
	tr.put("end", "x", "1")
	w.expect("a=3", "-a", "end=1")
}

func (tr *trial[T]) restartedWatch() {
	tr.skipIf(tr.h.NoHistory, "history")
	b := tr.open()
	w := tr.watch(b, tr.list(b))
	tr.put("a", "x", "1")
	tr.put("a", "x", "2")
	tr.put("a", "x", "3") // sent, perhaps, but never read
	last := w.expect("a=1", "a=2")[1]
	w.close()

	tr.delete("a")
	w = tr.watch(b, last.Cursor)
	last = w.expect("a=3", "-a")[1]
	w.close()

	tr.put("end", "x", "1")
	tr.watch(b, last.Cursor).expect("end=1")
}

func (tr *trial[T]) leavingASelector() {
	tr.skipIf(tr.h.NoSelectors, "selectors")
	b := tr.open("x")
	w := tr.watch(b, tr.list(b))
	tr.put("a", "x", "1")
	tr.put("a", "y", "2")
	tr.put("a", "y", "3")
	tr.list(b)
	tr.put("a", "x", "4")
	tr.put("end", "x", "1")
	if seen := w.expect("a=1", "-a", "a=4", "end=1"); seen[0].UID != seen[2].UID {
		tr.t.Fatalf("the object left as %q, and returned as %q", seen[0].UID, seen[2].UID)
	}
}

func (tr *trial[T]) oneOrder() {
	tr.skipIf(tr.h.NoHistory, "history")
	const writers, writesEach = 4, 25
	b := tr.open()
	cursor := tr.list(b)

	ctx, stop := context.WithCancel(tr.ctx)
	var group errgroup.Group
	defer func() {
		stop()
		if err := group.Wait(); err != nil {
			tr.t.Errorf("writing: %v", err)
		}
	}()
	for writer := range writers {
		group.Go(func() error { return tr.writeAtRandom(ctx, writer, writesEach) })
	}

	var watches []*watch[T]
	for step := range writers * writesEach {
		watches = append(watches, tr.watch(b, cursor))
		var seen []source.Item[T]
		for _, w := range watches {
			seen = append(seen, w.change())
		}
		words := tr.spell(seen)
		if i := slices.IndexFunc(words, func(word string) bool { return word != words[0] }); i >= 0 {
			tr.t.Fatalf("change %d is %q in the first watch, and %q in the one that started after change %d", step+1, words[0], words[i], i)
		}
		cursor = seen[0].Cursor
	}
	tr.must("writing", group.Wait())
}

// writeAtRandom keeps to names of its own, so it knows which exist.
func (tr *trial[T]) writeAtRandom(ctx context.Context, writer, writes int) error {
	rng := rand.New(rand.NewPCG(uint64(writer), 0))
	exists := map[string]bool{}
	for n := range writes {
		name := "w" + strconv.Itoa(writer) + "-" + strconv.Itoa(rng.IntN(3))
		var err error
		exists[name] = !exists[name] || rng.IntN(3) > 0
		if exists[name] {
			err = tr.h.Put(ctx, Object{Name: name, Group: "x", Value: strconv.Itoa(n)})
		} else {
			err = tr.h.Delete(ctx, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
