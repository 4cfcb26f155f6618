package checkpoint_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

func large() *server[string] {
	s := newServer[string]()
	for i := range 70 {
		s.Put("", fmt.Sprint("o", i), strings.Repeat("x", 1000))
	}
	return s
}

// replayed returns the view that a checkpoint holds, by restarting from a copy of it.
func replayed(t *testing.T, data []byte, r recipe[string]) map[stream.Key]string {
	t.Helper()
	p := &program[string]{storage: &shelf{data: data}, recipe: r}
	p.prime(t)
	view := map[stream.Key]string{}
	for _, ev := range p.events {
		if ev.Type == stream.Added && ev.Continues {
			view[ev.Key] = ev.Object
		} else if len(view) > 0 {
			break
		}
	}
	return view
}

func TestAFileGrowsByItsChangesAndIsRewrittenOnceItIsMostlyHistory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "state")
		s := large()
		p := &program[string]{storage: checkpoint.File(path), recipe: from(s)}
		var runner sync.WaitGroup
		runner.Go(func() { p.prime(t) })
		defer runner.Wait()
		saved := func() []byte {
			time.Sleep(3 * time.Second)
			return must.Get(os.ReadFile(path))
		}

		first := saved()
		s.Put("", "o1", "changed")
		s.Delete("", "o2")
		second := saved()
		if !bytes.HasPrefix(second, first) || len(second) == len(first) || len(second) > len(first)+2000 {
			t.Errorf("a save of two changes took the file from %d to %d bytes", len(first), len(second))
		}
		for i := range 1000 { // some of these fall into a rewrite
			s.Put("", "o1", strings.Repeat(fmt.Sprint(i%10), 100))
			s.Put("", "o3", fmt.Sprint(i))
			time.Sleep(100 * time.Millisecond)
		}
		last := saved()
		if len(last) > 3*len(first)/2 {
			t.Errorf("the file has grown from %d to %d bytes", len(first), len(last))
		}
		if view := replayed(t, last, from(s)); len(view) != 69 || view[stream.Key{Name: "o3"}] != "999" {
			t.Errorf("the file holds %d objects, with o3=%s", len(view), view[stream.Key{Name: "o3"}])
		}

		o1, o2 := stream.Key{Name: "o1"}, stream.Key{Name: "o2"}
		if view := replayed(t, second, from(s)); len(view) != 69 || view[o1] != "changed" || view[o2] != "" {
			t.Errorf("the file holds %d objects, with o1=%.10s and o2=%.10s", len(view), view[o1], view[o2])
		}
		if view := replayed(t, second[:len(second)-1], from(s)); len(view) != 70 {
			t.Errorf("after an interrupted save, the file holds %d objects, and not those of the save before", len(view))
		}
		damaged := slices.Concat(second[:len(second)-2], []byte("\n"), second[len(first):])
		wantRefusal(t, changesOnly(from(s)), damaged, checkpoint.ErrDamaged, "checksum of the save")
	})
}

func TestTheUpdatesOfAMergeAddUpToItsView(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "state")
		memberList := numbers("large")
		servers := map[string]*server[string]{"large": large(), "a": newServer[string](), "b": newServer[string]()}
		merge := func(c *checkpoint.Checkpoint[string]) stream.Pipeline[string] {
			return stream.MergeEach(kubestream.Pipeline(memberList), func(key stream.Key) stream.Pipeline[string] { return from(servers[key.Name])(c) })
		}
		p := &program[string]{storage: checkpoint.File(path), recipe: merge}
		var runner sync.WaitGroup
		runner.Go(func() { p.prime(t) })
		rng := rand.New(rand.NewPCG(1, 1))
		for step := range 200 {
			origin, name := []string{"a", "b"}[rng.IntN(2)], fmt.Sprint(rng.IntN(4))
			switch rng.IntN(8) {
			case 0:
				memberList.Delete("", origin)
			case 1, 2:
				memberList.Put("", origin, 0)
			case 3:
				servers[origin].Delete("", name)
			default:
				servers[origin].Put("", name, fmt.Sprint(step))
			}
			time.Sleep(500 * time.Millisecond)
		}
		runner.Wait()

		var want stream.View[string]
		for _, ev := range p.events {
			want.Apply(ev)
		}
		data := must.Get(os.ReadFile(path))
		if got := replayed(t, data, merge); !maps.Equal(got, maps.Collect(want.All())) || len(got) < 70 {
			t.Errorf("the file has %d objects; the reader has %d", len(got), want.Len())
		}
	})
}

func TestASecondRunOnTheSameFileIsRefusedUntilTheFirstHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, s := checkpoint.File(filepath.Join(t.TempDir(), "state")), numbers("a")
		var runner sync.WaitGroup
		runner.Go(func() { (&program[int]{storage: file, recipe: from(s)}).prime(t) })
		time.Sleep(time.Minute)
		second := &program[int]{storage: file, recipe: from(s)}
		if got, err := second.run(t); len(got) > 0 || !errors.Is(err, checkpoint.ErrInUse) || !strings.Contains(err.Error(), string(file)) {
			t.Errorf("got %q and %v", got, err)
		}
		runner.Wait()
		second.expect(t, "added a +", "progress", "synced (resumed)")
	})
}
