package sourcetest_test

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/sourcetest"
)

type (
	item    = source.Item[sourcetest.Object]
	backend = source.Backend[sourcetest.Object]
)

// A flaw spoils the memory backend in one way.
type flaw struct {
	name     string
	caughtBy string
	says     string
	waits    bool // the suite can tell only by giving up

	list     func(*source.ListRequest)
	watch    func(*source.WatchRequest)
	item     func(*item)
	err      func(error) error
	deaf     bool // to its context
	unpicky  bool // about selectors
	byString bool // is how it orders cursors
}

var flaws = []flaw{
	{name: "cached lists", caughtBy: "a list shows the present", says: "the list has []",
		list: func(req *source.ListRequest) { req.Cursor = "1" }},
	{name: "inexact lists", caughtBy: "a list at a cursor is exact or expired", says: `the list has ["a=2" "c=1"]`,
		list: func(req *source.ListRequest) { req.Cursor = "" }},
	{name: "swallowed errors", caughtBy: "a list stops when its visitor fails", says: "want 1 and the visitor's error",
		err: func(error) error { return nil }},
	{name: "unclassed errors", caughtBy: "a compacted cursor expires", says: "of the class Expired",
		err: func(err error) error { return errors.New(err.Error()) }},
	{name: "deletes as puts", caughtBy: "a watch tells of every write in order", says: "the watch has",
		item: func(it *item) { it.Op = source.Put }},
	{name: "names for UIDs", caughtBy: "a UID lasts as long as its object", says: "of its predecessor",
		item: func(it *item) { it.UID = it.Name }},
	{name: "no timeout", caughtBy: "a quiet watch ends or shows progress", says: "Next", waits: true,
		watch: func(req *source.WatchRequest) { req.Timeout = 0 }},
	{name: "no cancellation", caughtBy: "calls end with their context", says: "Next has not returned", waits: true, deaf: true},
	{name: "string order", caughtBy: "cursors are ordered as the writes were", says: `"10" came after "9"`, byString: true},
	{name: "no selectors", caughtBy: "each selector sees exactly its objects", says: "the list has", unpicky: true},
	{name: "silent leaving", caughtBy: "leaving a selector is a delete", says: "the watch had 3 of the changes", waits: true,
		item: func(it *item) {
			if it.Op == source.Delete {
				it.Op = source.Progress
			}
		}},
	{name: "a gap", caughtBy: "a watch from the past sees what came after", says: "the watch had 2 of the changes", waits: true,
		watch: func(req *source.WatchRequest) { req.Cursor = shift(req.Cursor, +1) }},
	{name: "early cursors", caughtBy: "a restarted watch misses nothing", says: `the watch has ["a=2" "a=3"]`,
		item: func(it *item) { it.Cursor = shift(it.Cursor, -1) }},
	{name: "repeats", caughtBy: "concurrent watches see one order", says: "in the first watch",
		item: func(it *item) { it.Cursor = shift(it.Cursor, -1) }},
}

func shift(cursor string, by int) string {
	version, _ := strconv.Atoi(cursor)
	return strconv.Itoa(version + by)
}

// The suite fails its test, so it is run in a process of its own.
func TestTheSuiteCatchesFlawedBackends(t *testing.T) {
	const child = "SOURCETEST_FLAWED"
	t.Parallel()
	for _, f := range flaws {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			if os.Getenv(child) != "" {
				sourcetest.Run(t, f.harness)
				return
			}
			subtest := t.Name() + "/" + strings.ReplaceAll(f.caughtBy, " ", "_")
			cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run", regexp.QuoteMeta(subtest))
			cmd.Env = append(os.Environ(), child+"=1")
			out, err := cmd.CombinedOutput()
			if err == nil || !strings.Contains(string(out), "--- FAIL: "+subtest) || !strings.Contains(string(out), f.says) {
				t.Errorf("want %q to fail with %q, got %v:\n%s", f.caughtBy, f.says, err, out)
			}
		})
	}
}

func (f flaw) harness(t *testing.T) sourcetest.Harness[sourcetest.Object] {
	h := inMemory(t)
	open := h.Open
	if f.waits {
		h.Timeout = 2 * time.Second
	}
	h.Open = func(groups ...string) backend {
		if f.unpicky {
			groups = nil
		}
		return flawed{open(groups...), f}
	}
	return h
}

type flawed struct {
	backend
	flaw flaw
}

func spoil[V any](with func(*V), value V) V {
	if with != nil {
		with(&value)
	}
	return value
}

func (b flawed) spoilError(err error) error {
	if err == nil || errors.Is(err, io.EOF) || b.flaw.err == nil {
		return err
	}
	return b.flaw.err(err)
}

func (b flawed) List(ctx context.Context, req source.ListRequest, visit func(item) error) (source.Page, error) {
	page, err := b.backend.List(ctx, spoil(b.flaw.list, req), func(it item) error { return visit(spoil(b.flaw.item, it)) })
	if b.flaw.byString {
		req.Run.Use(source.Abilities{Compare: func(x, y string) (int, error) { return strings.Compare(x, y), nil }})
	}
	return page, b.spoilError(err)
}

func (b flawed) Watch(ctx context.Context, req source.WatchRequest) (source.Watcher[sourcetest.Object], error) {
	if b.flaw.deaf {
		ctx = context.WithoutCancel(ctx)
	}
	w, err := b.backend.Watch(ctx, spoil(b.flaw.watch, req))
	return nextFunc[sourcetest.Object](func() (item, error) {
		it, err := w.Next()
		return spoil(b.flaw.item, it), err
	}), b.spoilError(err)
}
