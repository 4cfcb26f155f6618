package audit_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/audit"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
)

type states = map[string]int

func viewOf(cursor string, objects states) audit.View[int] {
	view := audit.View[int]{Cursor: cursor, Objects: map[stream.Key]audit.Object[int]{}}
	for name, state := range objects {
		view.Objects[stream.Key{Name: name}] = audit.Object[int]{State: state}
	}
	return view
}

// findings spells a report without its cursors.
func findings(r audit.Report) string {
	return fmt.Sprintf("%s ghosts%v missing%v different%v behind %d", r.Verdict, r.Ghosts, r.Missing, r.Different, r.Behind)
}

const clean = "match ghosts[] missing[] different[] behind 0"

func expect[T any](t *testing.T, b source.Backend[T], view audit.View[T], opts audit.Options[T], want string) audit.Report {
	t.Helper()
	report, err := audit.Compare(t.Context(), b, view, opts)
	if err != nil {
		t.Fatal(err)
	}
	if got := findings(report); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	return report
}

func TestAViewIsComparedInBothDirections(t *testing.T) {
	var store memory.Collection[int]
	store.Put("", "b", 2)
	store.Put("", "a", 1)
	cursor := store.Put("", "c", 3)
	for name, c := range map[string]struct {
		view states
		opts audit.Options[int]
		want string
	}{
		"right":     {view: states{"a": 1, "b": 2, "c": 3}, want: clean},
		"a ghost":   {view: states{"a": 1, "b": 2, "c": 3, "z": 0, "y": 0}, want: "mismatch ghosts[y z] missing[] different[] behind 2"},
		"empty":     {want: "mismatch ghosts[] missing[a b c] different[] behind 3"},
		"all three": {view: states{"a": 1, "b": 7, "z": 3}, want: "mismatch ghosts[z] missing[c] different[b] behind 3"},
		"filtered":  {view: states{"b": 2}, opts: audit.Options[int]{Keep: func(n int) bool { return n == 2 }}, want: clean},
		"past its filter": {
			view: states{"a": 1, "b": 2}, opts: audit.Options[int]{Keep: func(n int) bool { return n == 2 }},
			want: "mismatch ghosts[a] missing[] different[] behind 1",
		},
	} {
		t.Run(name, func(t *testing.T) { expect(t, store.Backend(nil), viewOf(cursor, c.view), c.opts, c.want) })
	}
}

func TestAnEmptyViewOfAnEmptyServerMatches(t *testing.T) {
	var store memory.Collection[int]
	store.Put("", "a", 1)
	expect(t, store.Backend(nil), audit.View[int]{Cursor: store.Delete("", "a")}, audit.Options[int]{}, clean)
}

func TestAnotherUIDIsADifferenceAndAnOriginIsNone(t *testing.T) {
	var store memory.Collection[int]
	view := audit.View[int]{Cursor: store.Put("", "a", 1), Objects: map[stream.Key]audit.Object[int]{
		{Origin: "east", Name: "a"}: {UID: "a predecessor's", State: 1},
	}}
	expect(t, store.Backend(nil), view, audit.Options[int]{}, "mismatch ghosts[] missing[] different[a] behind 1")
}

func TestAFrozenViewMatchesItsOwnCursorAndIsBehind(t *testing.T) {
	var store memory.Collection[int]
	store.Put("", "a", 1)
	view := viewOf(store.Put("", "b", 2), states{"a": 1, "b": 2})
	store.Delete("", "a")
	store.Put("", "b", 3)
	head := store.Put("", "c", 4)
	report := expect(t, store.Backend(nil), view, audit.Options[int]{}, "match ghosts[] missing[] different[] behind 3")
	if report.Cursor != view.Cursor || report.Head != head {
		t.Errorf("the report is from %s to %s, want %s to %s", report.Cursor, report.Head, view.Cursor, head)
	}

	store.Compact()
	expect(t, store.Backend(nil), view, audit.Options[int]{}, "inconclusive ghosts[] missing[] different[] behind 3")
}

// forgetful answers every list with the present.
type forgetful struct{ source.Backend[int] }

func (f forgetful) List(ctx context.Context, req source.ListRequest, visit func(source.Item[int]) error) (source.Page, error) {
	req.Cursor = ""
	return f.Backend.List(ctx, req, visit)
}

func TestAListOfAnotherMomentProvesNothing(t *testing.T) {
	var store memory.Collection[int]
	view := viewOf(store.Put("", "a", 1), states{"a": 1})
	store.Put("", "a", 2)
	expect(t, forgetful{store.Backend(nil)}, view, audit.Options[int]{}, "inconclusive ghosts[] missing[] different[] behind 1")
}

func TestALargeViewIsComparedOnceForEachObjectAndList(t *testing.T) {
	const objects = 5000
	var store memory.Collection[int]
	held, cursor, comparisons := states{}, "", 0
	for i := range objects {
		held[fmt.Sprint(i)], cursor = i, store.Put("", fmt.Sprint(i), i)
	}
	held["4999"] = 0
	store.Put("", "0", 0) // so that the present is another moment than the cursor
	counting := audit.Options[int]{Keep: func(int) bool { comparisons++; return true }}
	expect(t, store.Backend(nil), viewOf(cursor, held), counting, "mismatch ghosts[] missing[] different[4999] behind 1")
	if comparisons != 2*objects {
		t.Errorf("%d comparisons for %d objects", comparisons, objects)
	}
}

type stalled struct{ source.Backend[int] }

func (stalled) List(ctx context.Context, _ source.ListRequest, _ func(source.Item[int]) error) (source.Page, error) {
	<-ctx.Done()
	return source.Page{}, ctx.Err()
}

func TestAnAuditThatCannotBeMadeIsAnErrorAndNoVerdict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var store memory.Collection[int]
		view := viewOf(store.Put("", "a", 1), nil)
		store.Fail(errors.New("unplugged"))
		fails := func(b source.Backend[int], view audit.View[int], mention string) {
			t.Helper()
			report, err := audit.Compare(t.Context(), b, view, audit.Options[int]{})
			if err == nil || !strings.Contains(err.Error(), mention) || report.Verdict != "" {
				t.Errorf("got %q and %v, want an error with %q", report.Verdict, err, mention)
			}
		}
		fails(store.Backend(nil), view, "unplugged")
		fails(store.Backend(nil), audit.View[int]{}, "no cursor")
		fails(nil, view, "backend is nil")
		start := time.Now()
		fails(stalled{}, view, "silent for 2m0s")
		if took := time.Since(start); took > 2*time.Minute {
			t.Errorf("a stalled list took %v", took)
		}
	})
}

func TestAReportIsOneShortLineOfPlainText(t *testing.T) {
	report := audit.Report{Verdict: audit.Mismatch, Cursor: "5", Head: "9", Behind: 8, Missing: []stream.Key{{Name: "\x1b[2J\n"}}}
	for _, name := range strings.Split("abcdefg", "") {
		report.Ghosts = append(report.Ghosts, stream.Key{Name: name})
	}
	const want = `mismatch at 5, 7 ghost ["a" "b" "c" "d" "e"], 1 missing ["\x1b[2J\n"], 8 behind the server at 9`
	if got := report.String(); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
