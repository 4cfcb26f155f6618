package checkpoint_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

// sendSlowly runs a notifier whose sink takes a second for each change. It stops once it has sent count of them.
func sendSlowly(t *testing.T, storage checkpoint.Storage, s *server[int], count int, sent map[string]int, ending error) {
	t.Helper()
	ctx, stop := context.WithCancelCause(t.Context())
	defer stop(nil)
	c := checkpoint.New(storage, checkpoint.Options[int]{ChangesOnly: true})
	err := c.Run(ctx, from(s)(c), func(ev stream.Event[int]) error {
		if ev.Type.IsChange() {
			time.Sleep(time.Second)
			sent[ev.Key.Name]++
			count--
		}
		if count == 0 || ev.Type == stream.Synced {
			stop(ending)
		}
		return nil
	})
	if !errors.Is(err, ending) {
		t.Fatal(err)
	}
}

func TestAStopInsideAListGoesOnWhereItStopped(t *testing.T) {
	// ErrNotDelivered leaves out the last save, as a crash would.
	for ending, mostRepeats := range map[error]int{context.Canceled: 0, checkpoint.ErrNotDelivered: 3 * 3} {
		for _, storage := range []checkpoint.Storage{new(shelf), checkpoint.File(filepath.Join(t.TempDir(), "state"))} {
			synctest.Test(t, func(t *testing.T) {
				s, sent := newServer[int](), map[string]int{}
				for i := range 60 {
					s.Put("", fmt.Sprintf("c%02d", i), i)
				}
				for range 3 {
					sendSlowly(t, storage, s, 26, sent, ending)
				}
				repeats := -len(sent)
				for _, times := range sent {
					repeats += times
				}
				if len(sent) != 60 || repeats > mostRepeats || (repeats == 0) != (mostRepeats == 0) {
					t.Errorf("after %q, %d of 60 objects were sent, with %d repeats", ending, len(sent), repeats)
				}
				wantLists(t, s, 1)
			})
		}
	}
}

// wantChanges runs a program, and compares its changes in any order.
func wantChanges(t *testing.T, p *program[int], want ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	var got []string
	c := checkpoint.New(p.storage, p.opts)
	err := c.Run(ctx, p.recipe(c), func(ev stream.Event[int]) error {
		if ev.String() == p.crashAt {
			p.storage = p.storage.(*shelf).afterCrash()
		}
		if ev.Type.IsChange() {
			got = append(got, fmt.Sprint(ev.Type, " ", ev.Key))
		}
		return nil
	})
	slices.Sort(got)
	if !errors.Is(err, context.DeadlineExceeded) || !slices.Equal(got, want) {
		t.Fatalf("got %q and %v, want %q", got, err, want)
	}
}

func fromNow(r recipe[int]) *program[int] {
	return &program[int]{storage: new(shelf), opts: checkpoint.Options[int]{FromNow: true}, recipe: r}
}

func TestFromNowAnnouncesOnlyWhatHappensAfterTheFirstList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := numbers("a", "b", "c")
		p := fromNow(from(s))
		p.storage = checkpoint.File(filepath.Join(t.TempDir(), "state"))
		time.AfterFunc(time.Minute, func() { s.Put("", "a", 10) })
		wantChanges(t, p, "modified a")

		s.Delete("", "b")
		s.Put("", "d", 4)
		s.Compact()
		wantChanges(t, p, "added d", "deleted b")
	})
}

func TestFromNowHasSavedItsStartBeforeItSaysSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := numbers()
		p := fromNow(from(s))
		p.crashAt = "synced (listed)"
		wantChanges(t, p)
		s.Put("", "a", 1)
		s.Compact()
		wantChanges(t, p, "added a")
	})
}

func TestFromNowTellsTheFirstMembersOfAMergeFromLaterOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memberList := numbers("well", "down", "absent")
		servers := map[string]*server[int]{"well": numbers("a"), "down": numbers("a"), "absent": numbers(), "late": numbers("a")}
		servers["down"].Fail(errLost)
		servers["absent"].Fail(apierrors.NewNotFound(schema.GroupResource{Resource: "widgets"}, ""))
		p := fromNow(func(c *checkpoint.Checkpoint[int]) stream.Pipeline[int] {
			cluster := stream.MergeEach(kubestream.Pipeline(memberList), func(key stream.Key) stream.Pipeline[int] {
				return from(servers[key.Name])(c)
			})
			return stream.Merge(map[string]stream.Pipeline[int]{"east": cluster})
		})
		p.storage = checkpoint.File(filepath.Join(t.TempDir(), "state"))
		time.AfterFunc(time.Minute, func() {
			servers["well"].Put("", "b", 2)
			memberList.Put("", "late", 0)
		})
		wantChanges(t, p, "added east/late:a", "added east/well:b")

		servers["down"].Fail(nil)
		servers["absent"].Fail(nil)
		servers["absent"].Put("", "a", 1)
		time.AfterFunc(time.Minute, func() { servers["down"].Put("", "b", 2) })
		wantChanges(t, p, "added east/absent:a", "added east/down:b")
		wantChanges(t, p)
	})
}

func TestFromNowOnAnExistingCheckpointHidesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := changesOnly(merged(map[string]source.Backend[int]{"east": numbers("a")}))
		must.Get(p.run(t))
		p.opts.FromNow = true
		p.recipe = merged(map[string]source.Backend[int]{"east": numbers("a"), "west": numbers("b")})
		if got := strings.Join(must.Get(p.run(t)), ", "); !strings.Contains(got, "added west:b") {
			t.Errorf("got %s", got)
		}
	})
}
