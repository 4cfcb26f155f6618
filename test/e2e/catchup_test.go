package e2e_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/store"
	"github.com/kubestream/kubestream/test/rig/must"
)

// putElsewhere moves the server's version with a write that the stream's selector hides.
func (s *simulation) putElsewhere() {
	p := readyPod("stranger", "10.0.0.1")
	p.Namespace, p.Annotations = "elsewhere", map[string]string{"after": s.Version()}
	must.Get(s.Put(p))
}

func TestUntilDoesNotAcceptAPodThatWasDeletedDuringTheOutage(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		s.put("db-0")
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var pods store.Store[pod.Summary]
		go func() { _ = pods.Run(ctx, kubestream.Pipeline(kubestream.Pods(s.cfg, kube.Query{}))) }()
		must.OK(t, store.UntilSynced(ctx, &pods))

		s.Down()
		for i := range 20 {
			s.put(fmt.Sprint("other-", i))
		}
		s.remove("db-0")
		time.Sleep(2 * time.Minute)
		s.Inject(kubetest.Fault{Effect: kubetest.Slow, BytesPerSecond: 1 << 20})
		time.AfterFunc(time.Second, func() { _ = s.Up() })

		wait, stop := context.WithTimeout(ctx, time.Minute)
		defer stop()
		_, err := pods.Until(wait, func(now *store.Snapshot[pod.Summary]) bool {
			p, _ := now.Get(stream.Key{Namespace: "default", Name: "db-0"})
			return p.Ready
		})
		if err == nil {
			t.Error("Until says that db-0 is ready, though it was deleted two minutes before the wait began")
		}
		equal(t, "healthy", pods.Snapshot().Health().OK(), true)
	})
}

func TestSyncedFollowsTheReplayThoughTheWatchNeverShowsTheServersVersion(t *testing.T) {
	for name, fault := range map[string]kubetest.Fault{
		"a fast link":            {Effect: kubetest.Slow, BytesPerSecond: 1 << 30},
		"seconds for each event": {Effect: kubetest.Slow, BytesPerSecond: 60, Verb: kubetest.Watch},
		"held headers":           {Effect: kubetest.HoldHeaders},
		"a buffer":               {Effect: kubetest.Buffer, Verb: kubetest.Watch},
	} {
		t.Run(name, func(t *testing.T) {
			simulateAll(t, func(t *testing.T, s *simulation) {
				r := s.synced()
				s.Down()
				r.expect("stale")
				s.put("brief", "c")
				s.remove("brief")
				s.remove("a")
				s.putElsewhere()
				s.Inject(fault)
				must.OK(t, s.Up())
				r.expect("added brief, added c, deleted brief (removed), deleted a (removed), synced (resumed)")
				equal(t, "lists", s.count(isList), 1)
			})
		})
	}
}

func TestAQuietStreamWithASelectorRecoversPromptly(t *testing.T) {
	simulateAll(t, func(_ *testing.T, s *simulation) {
		r := s.synced()
		s.putElsewhere()
		s.Disconnect()
		r.expectWithin(1500*time.Millisecond, "stale, synced (resumed)")
		r.quietFor(10 * time.Minute)
	})
}

func TestAReplicaThatLagsIsNotTakenForOneWithNothingToReplay(t *testing.T) {
	simulateAll(t, func(_ *testing.T, s *simulation) {
		r := s.synced()
		s.Inject(kubetest.Fault{Effect: kubetest.Lag, Scope: kubetest.NewRequests})
		s.Disconnect()
		s.remove("a")
		r.expectWithin(15*time.Second, "stale, deleted a (missed), synced (listed)")
	})
}

func TestAListWhoseWatchFailsIsBroughtUpToDateBeforeItTakesEffect(t *testing.T) {
	simulate(t, kubetest.Options{StreamingLists: kubetest.StreamingListsOff}, func(t *testing.T, s *simulation) {
		s.put("gone", "again", "moved")
		s.Inject(kubetest.Fault{Match: isPlainWatch, Times: 1})
		r := s.follow()
		r.expect("stale")
		s.remove("gone")
		s.remove("again")
		s.put("again", "new")
		version := s.move("moved", "10.0.0.2")
		events := r.expect("added again, added moved, added new, synced (listed)")
		equal(t, "the address", events[1].Object.IPs[0].String(), "10.0.0.2")
		equal(t, "the cursor", events[3].Cursor, version)
		equal(t, "lists", s.count(isList), 1)
	})
}

func TestABusyStreamThatMayNotReadTheServersVersionStillSyncs(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		r := s.synced()
		s.Inject(kubetest.Fault{Code: 403, Verb: kubetest.List})
		s.Disconnect()
		var events []string
		for i := range 50 {
			s.put(fmt.Sprint("p", i))
			events = append(events, spell(r.during(200*time.Millisecond)))
		}
		equal(t, "it has listed", strings.Contains(strings.Join(events, ""), "synced (listed)"), true)
		equal(t, "pods", len(r.view), 52)
	})
}
