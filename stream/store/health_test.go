package store_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/store"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

func TestEachOriginHasItsOwnHealth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var memberList, east, west memory.Collection[int]
		memberList.Put("", "east", 0)
		memberList.Put("", "west", 0)
		s := run(t, stream.MergeEach(eventtest.Of(memberList.Backend(nil)), func(key stream.Key) stream.Pipeline[int] {
			return eventtest.Of(map[string]*memory.Collection[int]{"east": &east, "west": &west}[key.Name].Backend(nil))
		}))
		expect := func(want string) {
			t.Helper()
			settle()
			var got []string
			now := s.Snapshot()
			for origin := range now.Origins() {
				got = append(got, fmt.Sprintf("%s{%v}", origin, now.OriginHealth(origin)))
			}
			if strings.Join(got, " ") != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
		expect("{ok} east{ok} west{ok}")
		west.Fail(errLost)
		expect("{ok} east{ok} west{stale: watch: connection refused}")
		memberList.Delete("", "west")
		expect("{ok} east{ok}")
		memberList.Put("", "west", 0)
		expect("{ok} east{ok} west{not synced: list: connection refused}")
		west.Fail(nil)
		expect("{ok} east{ok} west{ok}")

		memberList.Fail(errFatal)
		settle()
		if !errors.Is(s.Snapshot().OriginHealth("east").Err, errFatal) {
			t.Errorf("after the end, an origin's health is %+v", s.Snapshot().OriginHealth("east"))
		}
	})
}

func TestASkippedObjectIsToldFromAnAbsentOneUntilItIsReadableOrGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, err := kubetest.NewServer(kubetest.Options{InMemory: true, JSONOnly: true})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(server.Close)
		named := func(name, number string) *corev1.ConfigMap {
			return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: name}, Data: map[string]string{"n": number}}
		}
		written := func(_ string, err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		type numbered struct {
			Data struct {
				N int `json:"n,string"`
			} `json:"data"`
		}
		written(server.Put(named("never", "x")))
		written(server.Put(named("once", "1")))
		maps := kube.HTTP[numbered](server.Config(), kube.Resource{Version: "v1", Name: "configmaps"}, kube.Query{})
		numbers := stream.Map(eventtest.Of(maps), func(m numbered) int { return m.Data.N })
		var s store.Store[int]
		r := eventtest.Start(t, s.Track(stream.Filter(numbers, func(n int) bool { return n > 0 })))
		expect := func(objects string, skipped ...string) {
			t.Helper()
			r.Quiet()
			wantObjects(t, s.Snapshot().All(), objects)
			wantSkipped(t, s.Snapshot(), skipped)
		}
		r.Expect("added prod/once +", "skipped prod/never +", "synced (listed)")
		expect("prod/once=1", "never")

		written(server.Put(named("once", "x")))
		r.Expect("skipped prod/once")
		expect("prod/once=1", "never", "once")
		written(server.Put(named("once", "1"))) // the reader has this state already
		r.Expect("unskipped prod/once")
		expect("prod/once=1", "never")
		written(server.Put(named("never", "0"))) // which the filter rejects
		r.Expect("unskipped prod/never +", "progress")
		expect("prod/once=1")

		written(server.Put(named("gone", "x")))
		r.Expect("skipped prod/gone")
		written(server.Delete(named("gone", "")))
		r.Expect("unskipped prod/gone")
		expect("prod/once=1")
	})
}

func wantSkipped(t *testing.T, now *store.Snapshot[int], want []string) {
	t.Helper()
	var got []string
	for key, reason := range now.AllSkipped() {
		got = append(got, key.Name)
		if reason == nil || !errors.Is(now.Skipped(key), reason) {
			t.Errorf("%v is skipped for %v, and also for %v", key, reason, now.Skipped(key))
		}
	}
	if !slices.Equal(got, want) || now.Skipped(stream.Key{Name: "absent"}) != nil {
		t.Errorf("the skipped objects are %q, want %q", got, want)
	}
}

func TestTheSkippedObjectsOfAnOriginLeaveWithIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var memberList memory.Collection[int]
		for _, origin := range []string{"east", "north", "west"} {
			memberList.Put("", origin, 0)
		}
		s, err := store.Start(t.Context(), stream.MergeEach(eventtest.Of(memberList.Backend(nil)), func(key stream.Key) stream.Pipeline[int] {
			events := make(chan stream.Event[int], 2)
			events <- stream.Event[int]{Type: stream.Skipped, Continues: true, Key: key, Err: errLost}
			events <- stream.Event[int]{Type: stream.Synced, Cause: stream.Listed, Health: stream.Health{Synced: true}}
			return eventtest.Script(events)
		}))
		if err != nil {
			t.Fatal(err)
		}
		memberList.Delete("", "north")
		synctest.Wait()
		wantSkipped(t, s.Snapshot(), []string{"east", "west"})
	})
}

func TestATrackedInputOfAMergeIsRunAgainAfterARefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			memberList, tenant memory.Collection[int]
			s                  store.Store[int]
		)
		tenant.Put("", "a", 1)
		r := eventtest.Start(t, stream.MergeEach(eventtest.Of(memberList.Backend(nil)), func(stream.Key) stream.Pipeline[int] {
			return s.Track(eventtest.Of(tenant.Backend(nil)))
		}))
		r.UntilOK()
		tenant.Fail(&source.Error{Class: source.Refused, Err: errors.New("forbidden")})
		memberList.Put("", "tenant", 0)
		r.Until(func(ev stream.Event[int]) bool { return ev.Type == stream.Stale })
		tenant.Fail(nil)
		r.UntilOK()
		wantObjects(t, s.Snapshot().All(), "a=1")
		if !s.Snapshot().Health().OK() {
			t.Errorf("the health is %+v", s.Snapshot().Health())
		}
	})
}

func TestASecondRunOfTrackShowsTheOldViewAsStaleUntilItHasListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			objects memory.Collection[int]
			s       store.Store[int]
		)
		byDigit := store.NewIndex(&s, digits)
		objects.Put("", "a", 1)
		tracked := s.Track(eventtest.Of(objects.Backend(nil)))
		first := eventtest.Start(t, tracked)
		first.UntilOK()
		if err := eventtest.Start(t, tracked).End(); err == nil || !strings.Contains(err.Error(), "already") || !s.Snapshot().Health().OK() {
			t.Errorf("a run that overlaps gives %v, and leaves the health %+v", err, s.Snapshot().Health())
		}
		first.Close()

		objects.Delete("", "a")
		objects.Put("", "b", 12)
		objects.Fail(errLost)
		second := eventtest.Start(t, tracked)
		second.Expect("stale")
		old := s.Snapshot()
		wantObjects(t, byDigit.Lookup(old, '1'), "a=1")
		if !errors.Is(old.Health().Err, errLost) || old.OriginHealth("").OK() {
			t.Errorf("the old view has the health %+v", old.Health())
		}
		w := begin(func() (*store.Snapshot[int], error) {
			return s.Until(t.Context(), func(*store.Snapshot[int]) bool { return true })
		})
		w.wantWaiting(t)
		objects.Fail(nil)
		second.UntilOK()
		w.wantView(t, "b=12")
		wantObjects(t, byDigit.Lookup(s.Snapshot(), '1'), "b=12")
	})
}

func TestAPanicInAnIndexFunctionEndsTheStoreOnItsLastWholeView(t *testing.T) {
	for name, write := range map[string]func(*memory.Collection[int]){
		"in one event": func(objects *memory.Collection[int]) { objects.Put("", "a", 0) },
		"in a batch": func(objects *memory.Collection[int]) {
			objects.Fail(errLost)
			objects.Put("", "a", 2)
			objects.Put("", "b", 0)
			objects.Compact()
			objects.Fail(nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var (
					objects   memory.Collection[int]
					s         store.Store[int]
					recovered any
				)
				objects.Put("", "a", 1)
				inverse := store.NewIndex(&s, func(n int) []int { return []int{10 / n} })
				time.AfterFunc(time.Minute, func() { write(&objects) })
				func() {
					defer func() { recovered = recover() }()
					_ = s.Run(t.Context(), eventtest.Of(objects.Backend(nil)))
				}()

				late := store.NewIndex(&s, digits)
				now := s.Snapshot()
				wantObjects(t, now.All(), "a=1")
				wantObjects(t, inverse.Lookup(now, 10), "a=1")
				wantObjects(t, late.Lookup(now, '1'), "a=1")
				if _, err := s.Until(t.Context(), isEmpty); recovered == nil || now.Health().OK() || !strings.Contains(fmt.Sprint(err), "panicked") {
					t.Errorf("recovered %v; the health is %+v, and a wait gives %v", recovered, now.Health(), err)
				}
			})
		})
	}
}

func TestAPanicWhileAnIndexIsFilledLeavesTheStoreRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, s := follow(t, "a")
		func() {
			defer func() { _ = recover() }()
			store.NewIndex(s, func(int) []int { panic("a mistake") })
		}()
		objects.Put("", "b", 2)
		settle()
		wantObjects(t, s.Snapshot().All(), "a=1 b=2")
	})
}

func TestASlowIndexFunctionHoldsUpNoReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, s := follow(t)
		ctx, release := context.WithCancel(t.Context())
		defer release()
		store.NewIndex(s, func(int) []int { <-ctx.Done(); return nil })
		objects.Put("", "a", 1)
		settle()
		if len(maps.Collect(s.Snapshot().All())) != 0 {
			t.Error("the store shows an object that it has not indexed")
		}
	})
}
