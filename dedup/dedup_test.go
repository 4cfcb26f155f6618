package dedup_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/dedup"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
)

type item = source.Item[string]

var (
	errLost   = errors.New("lost")
	errBroken = errors.New("broken")

	begin    = item{Op: source.ListBegin}
	watching = item{Op: source.Watching}
	failure  = item{Op: source.Failure, Err: errLost}
)

// put takes "name", "name/uid" and so on. The state "!" is undecodable.
func put(id, state, cursor string) item {
	name, uid, _ := strings.Cut(id, "/")
	if state == "!" {
		return item{Op: source.Put, Name: name, UID: uid, Cursor: cursor, Err: errBroken}
	}
	return item{Op: source.Put, Name: name, UID: uid, Cursor: cursor, Object: state}
}

func del(id, state, cursor string) item {
	it := put(id, state, cursor)
	it.Op = source.Delete
	return it
}

func end(cursor string, cause stream.Cause) item {
	return item{Op: source.ListEnd, Cursor: cursor, Cause: cause}
}

func feedOf[T any](items ...source.Item[T]) source.Feed[T] {
	return func(ctx context.Context, out chan<- source.Item[T]) error {
		for _, it := range items {
			select {
			case out <- it:
			case <-ctx.Done():
				return ctx.Err()
			}
			synctest.Wait() // so that no Progress is collapsed by chance
			time.Sleep(time.Second)
		}
		return nil
	}
}

func spell(ev stream.Event[string]) string {
	text := ev.String()
	switch ev.Type {
	case stream.Added:
		text += " " + ev.Object
	case stream.Modified:
		text += " " + ev.Old + ">" + ev.Object
	case stream.Deleted:
		text += " " + ev.Object + ">" + ev.Final
	}
	text += " @" + ev.Cursor
	if ev.Continues {
		text += " ..."
	}
	return text
}

func expect(t *testing.T, items []item, skip int, want string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var got []string
		err := sourcetest.Check(dedup.ByState(feedOf(items...))).Each(t.Context(), func(ev stream.Event[string]) error {
			got = append(got, spell(ev))
			return nil
		})
		if text := strings.Join(got[min(skip, len(got)):], ", "); err != nil || text != want {
			t.Errorf("got  %s, and %v\nwant %s", text, err, want)
		}
	})
}

func TestOnceSynced(t *testing.T) {
	synced := []item{begin, put("b/u", "1", ""), put("a/u", "1", ""), end("1", 0), watching}
	for name, test := range map[string]struct {
		items []item
		want  string
	}{
		"an equal state only moves the cursor": {
			[]item{put("a/u", "1", "2"), put("a/u", "2", "3")},
			"progress @2, modified a 1>2 @3",
		},
		"a delete has the state delivered and the server's last": {
			[]item{del("a/u", "2", "2"), del("b/u", "!", "3")},
			"deleted a (removed) 1>2 @2, deleted b (removed) 1>1 @3",
		},
		"what was never announced is not withdrawn": {
			[]item{del("c/u", "1", "2"), put("d/u", "!", "3"), del("d/u", "!", "4")},
			"progress @2, skipped d @3, unskipped d @4",
		},
		"a new UID replaces an equal state in one batch": {
			[]item{put("a/v", "1", "2")},
			"deleted a (replaced) 1>1 @2 ..., added a 1 @2 ..., progress @2",
		},
		"the delete of an unseen successor withdraws its predecessor": {
			[]item{del("a/v", "9", "2")},
			"deleted a (missed) 1>1 @2",
		},
		"an undecodable object keeps its state until it is replaced": {
			[]item{put("a/u", "!", "2"), put("a/u", "2", "3"), put("a/v", "!", "4")},
			"skipped a @2, modified a 1>2 @3 ..., unskipped a @3 ..., progress @3, deleted a (replaced) 2>2 @4 ..., skipped a @4 ..., progress @4",
		},
		"an unchanged list is only its marker": {
			[]item{begin, put("a/u", "1", "7"), put("b/u", "1", "8"), end("5", 0), watching},
			"synced (listed) @5",
		},
		"a relist is its difference, deletes first": {
			[]item{
				put("c/u", "1", "2"), begin, put("e/u", "!", ""), put("d/u", "1", ""), put("c/v", "1", ""), put("a/u", "2", ""), end("5", 0), watching,
			},
			"added c 1 @2, deleted b (missed) 1>1 @5 ..., deleted c (replaced) 1>1 @5 ..., modified a 1>2 @5 ..., " +
				"added c 1 @5 ..., added d 1 @5 ..., skipped e @5 ..., synced (listed) @5",
		},
		"an undecodable object counts as listed": {
			[]item{begin, put("a/u", "!", ""), put("b/v", "!", ""), end("5", 0), watching},
			"deleted b (replaced) 1>1 @5 ..., skipped a @5 ..., skipped b @5 ..., synced (listed) @5",
		},
		"an unfinished list leaves no trace": {
			[]item{begin, put("a/u", "1", ""), put("c/u", "1", ""), failure, begin, put("b/u", "1", ""), end("5", 0), watching},
			"stale @1, deleted a (missed) 1>1 @5 ..., synced (listed) @5",
		},
		"a list waits for its watch": {
			[]item{begin, put("a/u", "1", ""), end("5", 0), failure, watching},
			"stale @1, deleted b (missed) 1>1 @5 ..., synced (listed) @5",
		},
		"a key that a list has with two UIDs is reported": {
			[]item{begin, put("a/u", "1", ""), put("a/v", "2", ""), put("a/v", "2", ""), put("b/u", "1", ""), end("5", 0), watching},
			"deleted a (replaced) 1>1 @5 ..., added a 2 @5 ..., skipped a @5 ..., synced (listed) @5",
		},
		"the later item of a list counts": {
			[]item{begin, put("a/u", "2", ""), put("a/u", "1", ""), put("b/u", "1", ""), del("b/u", "1", "9"), end("5", 0), watching},
			"deleted b (removed) 1>1 @5 ..., synced (listed) @5",
		},
		"a reset outlives the list that found it": {
			[]item{begin, end("0", stream.Reset), failure, begin, put("a/u", "1", ""), put("b/u", "1", ""), end("3", 0), watching},
			"stale @1, synced (reset) @3",
		},
		"a resumed watch is news only after a failure": {
			[]item{watching, failure, watching, {Op: source.Progress, Cursor: "2"}},
			"stale @1, synced (resumed) @1, progress @2",
		},
		"a failure with no reason is still unhealthy": {
			[]item{{Op: source.Failure}},
			"stale @1",
		},
	} {
		t.Run(name, func(t *testing.T) { expect(t, slices.Concat(synced, test.items), 3, test.want) })
	}
}

func TestTheFirstListIsABatchInTheOrderOfItsKeys(t *testing.T) {
	elsewhere := put("a", "2", "")
	elsewhere.Namespace = "n"
	expect(t, []item{begin, elsewhere, put("b", "1", ""), put("a", "1", ""), end("1", 0), watching}, 0,
		"added a 1 @1 ..., added b 1 @1 ..., added n/a 2 @1 ..., synced (listed) @1")
}

func TestNilEqualsEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type item = source.Item[[]int]
		feed := feedOf(item{Op: source.Watching},
			item{Op: source.Put, Name: "a"}, item{Op: source.Put, Name: "a", Object: []int{}}, item{Op: source.Put, Name: "a", Object: []int{0}})
		s := dedup.ByState(feed).Start(t.Context())
		var got []string
		for ev := range s.Events() {
			got = append(got, ev.String())
		}
		if text := fmt.Sprint(got, s.Stats().Suppressed); text != "[synced (resumed) added a modified a] 1" {
			t.Errorf("events and suppressed changes: %s", text)
		}
	})
}

func TestProgressCollapsesAndTheLastCursorArrivesBeforeTheError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		feed := func(_ context.Context, out chan<- item) error {
			out <- watching
			for version := range 1000 {
				out <- put("a", "same", strconv.Itoa(version))
			}
			return errLost
		}
		var got []string
		err := dedup.ByState(feed).Each(t.Context(), func(ev stream.Event[string]) error {
			got = append(got, spell(ev))
			return nil
		})
		if !errors.Is(err, errLost) || len(got) > 4 || got[len(got)-1] != "progress @999" {
			t.Errorf("got %q, and %v", got, err)
		}
	})
}
