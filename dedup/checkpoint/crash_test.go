package checkpoint_test

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source/sourcetest"
)

// The reader handles a change, and the process dies before its next save. The server then undoes the change and
// forgets its history, so a list is just like the view of the last save.
func TestAChangeThatIsUndoneAfterACrashIsTakenBack(t *testing.T) {
	for name, tc := range map[string]struct {
		changesOnly bool
		do, undo    func(*server[int])
		want        []string
	}{
		"added b": {
			true, func(s *server[int]) { s.Put("", "b", 2) }, func(s *server[int]) { s.Delete("", "b") },
			[]string{"stale", "added b", "deleted b (missed) +", "synced (listed)"},
		},
		"modified a": {
			true, func(s *server[int]) { s.Put("", "a", 2) }, func(s *server[int]) { s.Put("", "a", 1) },
			[]string{"stale", "modified a", "modified a +", "synced (listed)"},
		},
		"added c": {
			false, func(s *server[int]) { s.Put("", "c", 2) }, func(s *server[int]) { s.Delete("", "c") },
			[]string{"stale", "added a +", "progress", "added c", "deleted c (missed) +", "synced (listed)"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := numbers("a")
				p := changesOnly(from(s))
				p.opts.ChangesOnly = tc.changesOnly
				p.prime(t)
				checker := p.checkerAfter(t)
				time.AfterFunc(time.Minute, func() { tc.do(s) })
				p.crashAt = name
				p.prime(t)
				tc.undo(s)
				s.Compact()
				p.crashAt, p.checker = "", checker
				p.expect(t, tc.want...)
			})
		})
	}
}

// checkerAfter returns a checker that has seen only the last run.
func (p *program[T]) checkerAfter(t *testing.T) (checker sourcetest.Checker[T]) {
	for _, ev := range p.events {
		if err := checker.Next(ev); err != nil {
			t.Fatal(err)
		}
	}
	return checker
}

func TestAnObjectOfTheVeryFirstListIsWithdrawnAfterACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := numbers("a", "b")
		p := changesOnly(from(s))
		p.crashAt = "added a"
		p.prime(t)
		s.Delete("", "a")
		s.Compact()
		p.crashAt, p.checker = "", sourcetest.Checker[int]{}
		p.expect(t, "stale", "added a +", "added b +", "progress", "deleted a (missed) +", "synced (listed)")
	})
}

func TestWithoutALockTheRunThatWouldOverwriteAnothersSaveIsTold(t *testing.T) {
	file := checkpoint.File(filepath.Join(t.TempDir(), "state"))
	for name, storage := range map[string]checkpoint.Storage{"any storage": new(shelf), "a file": file} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := numbers("a")
				var runner sync.WaitGroup
				defer runner.Wait()
				runner.Go(func() { (&program[int]{storage: storage, recipe: from(s)}).prime(t) })
				time.Sleep(time.Minute)
				_ = os.Remove(string(file) + ".lock") // as on a file system without locks

				// The second run has loaded when the first saves again.
				slow := numbers("b")
				after(slow, 2*time.Minute)
				time.AfterFunc(time.Minute, func() { s.Put("", "c", 3) })
				second := &program[int]{storage: storage, opts: checkpoint.Options[int]{ChangesOnly: true}, recipe: from(slow)}
				slow.description.Query = "something else"
				if got, err := second.run(t); !errors.Is(err, checkpoint.ErrInUse) || len(got) != 1 {
					t.Errorf("got %q and %v, want only Stale and ErrInUse", got, err)
				}
			})
		})
	}
}
