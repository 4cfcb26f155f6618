package stream_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

func TestStatsCountWhatHappened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a", "b")
		var inner stream.Monitor
		r := eventtest.Start(t, stream.Filter(stream.Observe(p, &inner), positive))
		r.UntilOK()
		objects.Put("", "a", 1)  // suppressed by dedup
		objects.Put("", "c", -1) // and by the filter
		objects.Put("", "a", 5)
		objects.Delete("", "b")
		r.Expect("modified a", "deleted b (removed)")
		settle()

		want := stream.Stats{Health: synced.Health, Added: 2, Modified: 1, Deleted: 1, Synced: 1, Suppressed: 2}
		if got := r.Stats(); got != want {
			t.Errorf("the stream has\n%+v, want\n%+v", got, want)
		}
		want.Added, want.Suppressed = 3, 1
		if got := inner.Stats(); got != want {
			t.Errorf("the monitor before the filter has\n%+v, want\n%+v", got, want)
		}
	})
}

func TestStatsTimeAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a")
		r := eventtest.Start(t, p)
		r.UntilOK()
		time.Sleep(time.Hour)

		objects.Fail(errLost)
		r.Expect("stale")
		lost := time.Now()
		time.Sleep(time.Minute)
		if got := r.Stats(); !errors.Is(got.Health.Err, errLost) || got.UnhealthyFor != time.Minute || got.StaleTime != time.Minute || got.Reconnects < 2 {
			t.Errorf("in the outage the stats are %+v", got)
		}

		inGap(objects, func() { objects.Put("", "a", 2) })
		r.UntilOK()
		outage := time.Since(lost)
		time.Sleep(time.Hour)
		if got := r.Stats(); !got.Health.OK() || got.UnhealthyFor != 0 || got.StaleTime != outage || got.Relists != 1 {
			t.Errorf("after an outage of %v the stats are %+v", outage, got)
		}
	})
}

func TestAMonitorIsUnhealthyBeforeTheSyncAndAfterTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m stream.Monitor
		if got := m.Stats(); got != (stream.Stats{}) {
			t.Errorf("the zero Monitor has %+v", got)
		}
		events := make(chan stream.Event[int])
		r := eventtest.Start(t, stream.Observe(eventtest.Script(events), &m))
		time.Sleep(time.Minute)
		if got := m.Stats(); got.Health.OK() || got.UnhealthyFor != time.Minute || got.StaleTime != 0 {
			t.Errorf("before the sync the stats are %+v", got)
		}
		events <- synced
		close(events)
		if err := r.End(); err != nil {
			t.Fatal(err)
		}
		if got := m.Stats(); !got.Ended || got.Health.Err == nil {
			t.Errorf("after the end the stats are %+v", got)
		}
	})
}
