package checkpoint_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/eventtest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestAnEventThatTheHandlerFailedComesAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := numbers("a", "b")
		p := changesOnly(from(s))
		p.prime(t)
		s.Delete("", "a")
		s.Delete("", "b")
		p.failAt = "deleted b (removed)"
		if _, err := p.run(t); !errors.Is(err, errCrash) {
			t.Fatalf("Run returned %v", err)
		}
		p.failAt = ""
		p.expect(t, "deleted b (removed)", "synced (resumed)")
	})
}

func TestWithWholeBatchesAnInterruptedBatchComesAgainFromItsStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := numbers("a", "b")
		p := changesOnly(from(s))
		p.opts.WholeBatches = true
		p.prime(t)
		s.Delete("", "a")
		s.Delete("", "b")
		s.Compact()
		p.failAt = "synced (listed)"
		if _, err := p.run(t); !errors.Is(err, errCrash) {
			t.Fatalf("Run returned %v", err)
		}

		// The contract's checker would object to the repeats.
		var got []string
		c := checkpoint.New(p.storage, p.opts)
		err := c.Run(t.Context(), p.recipe(c), func(ev stream.Event[int]) error {
			if ev.Type != stream.Progress {
				got = append(got, ev.String())
			}
			if ev.Type == stream.Synced {
				return io.EOF
			}
			return nil
		})
		if want := []string{"deleted a (missed)", "deleted b (missed)", "synced (resumed)"}; !errors.Is(err, io.EOF) || !slices.Equal(got, want) {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	})
}

func TestAChangeIsSavedWithinTheIntervalAndAnIdleStreamIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, storage := numbers("a"), new(shelf)
		p := &program[int]{storage: storage, recipe: from(s)}
		var runner sync.WaitGroup
		runner.Go(func() { p.prime(t) })
		defer runner.Wait()
		wantSavesAfter := func(d time.Duration, want int) {
			t.Helper()
			time.Sleep(d)
			synctest.Wait()
			if got := storage.afterCrash().saves; got != want {
				t.Errorf("there were %d saves, want %d", got, want)
			}
		}
		wantSavesAfter(0, 1) // before the list is delivered
		wantSavesAfter(2*time.Second, 2)
		wantSavesAfter(2*time.Minute, 2)

		s.Put("", "a", 1) // only the cursor moves
		wantSavesAfter(59*time.Second, 2)
		wantSavesAfter(time.Second, 3)

		for i := range 10 { // a steady flow does not put it off
			s.Put("", "a", i+2)
			wantSavesAfter(time.Second, 3+(i+1)/2)
		}
		restarted := &program[int]{storage: storage.afterCrash(), recipe: from(s)}
		if restarted.expect(t, "added a +", "progress", "synced (resumed)"); restarted.events[0].Object != 11 {
			t.Errorf("the saved state is %d", restarted.events[0].Object)
		}
	})
}

func TestNothingIsSavedBeforeTheFirstSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, storage := numbers("a"), new(shelf)
		s.Fail(errLost)
		(&program[int]{storage: storage, recipe: from(s)}).expect(t, "stale")
		if storage.saves != 0 {
			t.Errorf("saved %s", storage.data)
		}
	})
}

func TestAFailedSaveEndsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		full := errors.New("no space left")
		for _, interval := range []time.Duration{time.Second, math.MaxInt64} {
			p := &program[int]{storage: &shelf{failure: full}, opts: checkpoint.Options[int]{Interval: interval}, recipe: from(numbers("a"))}
			if _, err := p.run(t); !errors.Is(err, full) {
				t.Errorf("Run returned %v", err)
			}
		}
	})
}

func TestAPipelineWithACheckpointMustBeRunByIt(t *testing.T) {
	c := checkpoint.New(new(shelf), checkpoint.Options[int]{})
	if err := eventtest.Start(t, from(numbers())(c)).End(); err == nil || !strings.Contains(err.Error(), "checkpoint's Run") {
		t.Errorf("got %v", err)
	}
}

func refusesType[T any](t *testing.T, part string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		got, err := changesOnly(from(newServer[T]())).run(t)
		if len(got) > 0 || err == nil || !strings.HasSuffix(err.Error(), part) {
			t.Errorf("got %q and %v, want only an error that names %s", got, err, part)
		}
	})
}

func TestATypeThatJSONWouldCutDownIsRefusedBeforeAnyEvent(t *testing.T) {
	type (
		private struct{ Items []struct{ count int } }
		omitted struct {
			Note string `json:"-"`
		}
		behaviour struct{ Err error }
	)
	refusesType[private](t, "private.Items.count")
	refusesType[*omitted](t, "omitted.Note")
	refusesType[behaviour](t, "behaviour.Err")
}

func TestAStateThatCouldNotBeLoadedIsNotSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, storage := newServer[any](), new(shelf)
		s.Put("", "deep", nested(10_001, "hunter2"))
		_, err := (&program[any]{storage: storage, recipe: from(s)}).run(t)
		if err == nil || !strings.Contains(err.Error(), `"deep"`) || strings.Contains(err.Error(), "hunter2") || storage.saves != 0 {
			t.Errorf("got %v, after %d saves", err, storage.saves)
		}
	})
}

func TestTheFileIsPrivateWhateverWasThereBefore(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state")
	for _, name := range []string{path, path + ".tmp"} {
		if err := os.WriteFile(name, []byte("left by a crash"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if err := checkpoint.File(path).Save(t.Context(), []byte("new")); err != nil {
		t.Fatal(err)
	}
	if mode := must.Get(os.Stat(path)).Mode(); mode != 0o600 && runtime.GOOS != "windows" {
		t.Errorf("the mode is %v", mode)
	}
	if data, files := must.Get(os.ReadFile(path)), must.Get(os.ReadDir(filepath.Dir(path))); string(data) != "new" || len(files) != 1 {
		t.Errorf("the file has %q, and the folder %v", data, files)
	}
}

func TestAReaderNeverSeesHalfAFile(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("an open file cannot be replaced on Windows")
	}
	const size, saves = 100_000, 30
	file := checkpoint.File(filepath.Join(t.TempDir(), "state"))
	save := func(n byte) error { return file.Save(t.Context(), bytes.Repeat([]byte{n}, size)) }
	if err := save(0); err != nil {
		t.Fatal(err)
	}
	writer, writing := errgroup.WithContext(t.Context())
	writer.Go(func() (err error) {
		for n := byte(1); n <= saves && err == nil; n++ {
			err = save(n)
		}
		return cmp.Or(err, io.EOF)
	})
	for writing.Err() == nil {
		if data, err := file.Load(t.Context()); err != nil || len(data) != size || bytes.Count(data, data[:1]) != size {
			t.Errorf("read %d bytes, with the error %v", len(data), err)
			break
		}
	}
	if err := writer.Wait(); !errors.Is(err, io.EOF) {
		t.Error(err)
	}
}

func TestAPathThatCannotWorkIsRefusedBeforeAnyEvent(t *testing.T) {
	folder := t.TempDir()
	for path, want := range map[string]string{"": "empty", folder: "not a regular file", filepath.Join(folder, "absent", "state"): "no folder"} {
		got, err := (&program[int]{storage: checkpoint.File(path), recipe: from(numbers("a"))}).run(t)
		if len(got) > 0 || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %q and %v, want only an error with %q", path, got, err, want)
		}
	}
}

// BenchmarkRestart loads, resumes and saves the summaries of 10,000 pods.
func BenchmarkRestart(b *testing.B) {
	s, file := newServer[pod.Summary](), checkpoint.File(filepath.Join(b.TempDir(), "state"))
	web := pod.Summary{IPs: []netip.Addr{netip.MustParseAddr("10.0.0.1")}, Ports: []pod.Port{{Name: "http", Number: 80}}, Node: "node-1", Phase: corev1.PodRunning}
	for i := range 10_000 {
		s.Put("prod", fmt.Sprint("web-", i), web)
	}
	restart := func() {
		ctx, cancel := context.WithCancel(b.Context())
		defer cancel()
		s.Put("prod", "web-0", web) // so that the watch has something to say
		c := checkpoint.New(file, checkpoint.Options[pod.Summary]{ChangesOnly: true})
		err := c.Run(ctx, from(s)(c), func(ev stream.Event[pod.Summary]) error {
			if ev.Type == stream.Synced {
				cancel()
			}
			return nil
		})
		if !errors.Is(err, context.Canceled) {
			b.Fatal(err)
		}
	}
	restart()
	for b.Loop() {
		restart()
	}
	b.ReportMetric(float64(must.Get(os.Stat(string(file))).Size()), "file-bytes")
}
