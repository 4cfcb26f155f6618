package audit_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/audit"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/eventtest"
	"github.com/kubestream/kubestream/test/rig/must"
)

type settings struct {
	Data map[string]string `json:"data"`
}

var configMaps = kube.Resource{Version: "v1", Name: "configmaps", Type: &corev1.ConfigMap{}}

func configMap(name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"key": value}}
}

// audited is a stream of the objects a and b that audits itself each minute, in simulated time.
type audited struct {
	*kubetest.Server
	t       *testing.T
	stream  *stream.Stream[settings]
	logs    *observer.ObservedLogs
	reason  error // of the last Stale
	checker sourcetest.Checker[settings]

	mu      sync.Mutex
	reports []string
	times   []time.Time
}

func simulate(t *testing.T, opts kubetest.Options, test func(*testing.T, *audited)) {
	synctest.Test(t, func(t *testing.T) {
		opts.InMemory = true
		a := &audited{Server: must.Get(kubetest.NewServer(opts)), t: t}
		defer a.Close()
		a.put("a", "1")
		a.put("b", "1")
		core, logs := observer.New(zap.WarnLevel)
		backend := kube.HTTP[settings](a.Config(), configMaps, kube.Query{})
		options := audit.Options[settings]{Report: a.record, Logger: zap.New(core)}
		a.logs, a.stream = logs, audit.Periodic(kubestream.Pipeline(backend), backend, time.Minute, options).Start(t.Context())
		defer a.stream.Close()
		a.expect(time.Second, "added a, added b, synced (listed)")
		test(t, a)
	})
}

func (a *audited) put(name, value string) { must.Get(a.Put(configMap(name, value))) }

func (a *audited) record(report audit.Report) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.reports, a.times = append(a.reports, findings(report)), append(a.times, time.Now())
}

func (a *audited) expect(span time.Duration, want string) {
	a.t.Helper()
	var events []string
	for timeout := time.After(span); ; {
		select {
		case ev, open := <-a.stream.Events():
			if !open {
				a.t.Fatalf("the stream ended: %v", a.stream.Err())
			}
			if err := a.checker.Next(ev); err != nil {
				a.t.Fatal(err)
			}
			if ev.Key.Namespace = ""; ev.Type == stream.Stale {
				a.reason = ev.Err
			}
			// One outage may give several reasons. Any other repeat is a fault.
			if n := len(events); ev.Type != stream.Stale || n == 0 || events[n-1] != "stale" {
				events = append(events, ev.String())
			}
		case <-timeout:
			if got := strings.Join(events, ", "); got != want {
				a.t.Fatalf("events: %s\n  want: %s\n stale: %v", got, want, a.reason)
			}
			return
		}
	}
}

// expectReports ignores repeats.
func (a *audited) expectReports(want ...string) {
	a.t.Helper()
	a.mu.Lock()
	defer a.mu.Unlock()
	if got := slices.Compact(slices.Clone(a.reports)); !slices.Equal(got, want) {
		a.t.Errorf("reports: %q\n   want: %q", got, want)
	}
}

// exact matches the list that only an audit asks for.
func exact(req kubetest.Request) bool { return req.Query.Get("resourceVersionMatch") == "Exact" }

func TestAHealthyStreamIsAuditedAtAJitteredIntervalAndLeftAlone(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, a *audited) {
		a.expect(time.Hour, "")
		a.stream.Close()
		a.expectReports(clean)
		var gaps []time.Duration
		for i := range a.times[1:] {
			gaps = append(gaps, a.times[i+1].Sub(a.times[i]))
		}
		least, most := slices.Min(gaps), slices.Max(gaps)
		if least < 45*time.Second || most > 75*time.Second || most-least < 15*time.Second {
			t.Errorf("audits came %v to %v apart", least, most)
		}
	})
}

func TestAStreamIsAuditedAtItsTrueCursorAfterADelete(t *testing.T) {
	simulate(t, kubetest.Options{BookmarkInterval: -1}, func(_ *testing.T, a *audited) {
		must.Get(a.Delete(configMap("a", ""))) // at b's version, the highest left, a still exists
		a.expect(5*time.Minute, "deleted a (removed)")
		a.expectReports(clean)
	})
}

func TestDroppedEventsAreReportedAndRepairedThroughOrdinaryEvents(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, a *audited) {
		lift := a.Inject(kubetest.Fault{Effect: kubetest.Drop})
		must.Get(a.Delete(configMap("a", "")))
		a.put("b", "2")
		a.put("c", "1")
		lift()
		a.put("d", "1")
		a.expect(5*time.Minute, "added d, stale, deleted a (missed), modified b, added c, synced (listed)")
		a.expectReports("mismatch ghosts[default/a] missing[default/c] different[default/b] behind 3", clean)
		if !strings.Contains(a.reason.Error(), `audit: mismatch at`) || a.logs.Len() != 1 {
			t.Errorf("the reason is %q, with the warnings %v", a.reason, a.logs.All())
		}
	})
}

func TestAFrozenStreamIsRepairedAtTheSecondAudit(t *testing.T) {
	simulate(t, kubetest.Options{BookmarkInterval: -1}, func(_ *testing.T, a *audited) {
		a.Inject(kubetest.Fault{Effect: kubetest.Drop})
		a.put("c", "1")
		a.expect(80*time.Second, "")
		a.expect(3*time.Minute, "stale, added c, synced (listed)")
		a.expectReports("match ghosts[] missing[] different[] behind 1", clean)
	})
}

func TestAViewThatEqualsThePresentNeedsNoListAtItsCursor(t *testing.T) {
	simulate(t, kubetest.Options{BookmarkInterval: -1}, func(_ *testing.T, a *audited) {
		cursor := a.Version()
		must.Get(a.Put(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "unrelated"}}))
		a.Inject(kubetest.Fault{Match: func(req kubetest.Request) bool { return exact(req) && req.Query.Get("resourceVersion") == cursor }})
		a.expect(10*time.Minute, "")
		a.expectReports(clean)
	})
}

func TestACompactedCursorIsInconclusiveAndCausesNoRelist(t *testing.T) {
	simulate(t, kubetest.Options{BookmarkInterval: -1}, func(_ *testing.T, a *audited) {
		cursor := a.Version()
		a.Inject(kubetest.Fault{Code: 410, Match: func(req kubetest.Request) bool { return exact(req) && req.Query.Get("resourceVersion") == cursor }})
		a.Inject(kubetest.Fault{Effect: kubetest.Drop})
		a.put("c", "1")
		a.expect(80*time.Second, "")
		a.expectReports("inconclusive ghosts[] missing[] different[] behind 1")
	})
}

func TestASlowReaderIsLateButNotWrong(t *testing.T) {
	simulate(t, kubetest.Options{}, func(_ *testing.T, a *audited) {
		var want []string
		for i := range 10 {
			a.put(fmt.Sprint("c", i), "1")
			want = append(want, fmt.Sprint("added c", i))
		}
		time.Sleep(10 * time.Minute)
		a.expect(10*time.Minute, strings.Join(want, ", "))
	})
}

func TestAnUndecodableObjectIsNotJudged(t *testing.T) {
	simulate(t, kubetest.Options{JSONOnly: true}, func(_ *testing.T, a *audited) {
		must.Get(a.PutCorrupt(configMap("a", "2"), "data"))
		must.Get(a.PutCorrupt(configMap("c", "2"), "data"))
		a.expect(5*time.Minute, "skipped a, skipped c")
		a.expectReports(clean)
	})
}

func TestAStaleStreamIsNotAudited(t *testing.T) {
	simulate(t, kubetest.Options{}, func(_ *testing.T, a *audited) {
		a.Inject(kubetest.Fault{Verb: kubetest.Watch})
		a.Disconnect()
		a.expect(10*time.Minute, "stale")
		a.expectReports()
	})
}

func TestAFailedAuditIsLoggedAndLeavesTheStreamAlone(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, a *audited) {
		a.Inject(kubetest.Fault{Match: exact, Times: 2})
		a.expect(5*time.Minute, "")
		a.expectReports(clean)
		if failures := a.logs.FilterMessage("the audit failed").Len(); failures != 2 {
			t.Errorf("%d failures were logged, want 2", failures)
		}
	})
}

func TestAuditsThatKeepFailingShowInTheHealthUntilOneSucceeds(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, a *audited) {
		lift := a.Inject(kubetest.Fault{Code: 500, Match: exact})
		a.expect(time.Hour, "stale, synced (listed), stale")
		a.put("c", "1")
		a.expect(time.Hour, "added c")
		if health := a.stream.Stats().Health; health.OK() || !strings.Contains(health.Err.Error(), "3 audits in a row have failed") {
			t.Errorf("the health is %+v", health)
		}
		lift()
		a.expect(time.Hour, "synced (resumed)")
	})
}

func TestAWrongViewThatNoSourceCanRepairStaysStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var objects memory.Collection[int]
		events := make(chan stream.Event[int], 1)
		cursor := objects.Put("", "a", 1)
		events <- stream.Event[int]{Type: stream.Synced, Cause: stream.Listed, Cursor: cursor, Health: stream.Health{Synced: true}}
		r := eventtest.Start(t, audit.Periodic(eventtest.Script(events), objects.Backend(nil), time.Second, audit.Options[int]{}))
		r.Expect("synced (listed)", "stale")
		r.Quiet()
		events <- stream.Event[int]{Type: stream.Added, Key: stream.Key{Name: "a"}, UID: "uid-2", Object: 1, Cursor: cursor}
		r.Expect("added a", "synced (resumed)")
	})
}

func TestAnAuditOfAMergeIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := new(memory.Collection[int]).Backend(nil)
		merged := stream.Merge(map[string]stream.Pipeline[int]{"east": eventtest.Of(b), "west": eventtest.Of(b)})
		var shared stream.Broadcast[int]
		go func() { _ = shared.Run(t.Context(), merged) }()
		for _, p := range []stream.Pipeline[int]{merged, shared.Subscribe()} {
			err := audit.Periodic(p, b, time.Minute, audit.Options[int]{}).Each(context.Background(), func(stream.Event[int]) error { return nil })
			if err == nil || !strings.Contains(err.Error(), "audit each input before merging") {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestAnAuditInASharedMergeRepairsItsOwnInput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var watched, truth, other memory.Collection[int]
		watched.Put("", "a", 1)
		truth.Put("", "a", 2)
		var shared stream.Broadcast[int]
		go func() {
			_ = shared.Run(t.Context(), stream.Merge(map[string]stream.Pipeline[int]{
				"audited": audit.Periodic(eventtest.Of(watched.Backend(nil)), truth.Backend(nil), time.Minute, audit.Options[int]{}),
				"other":   eventtest.Of(other.Backend(nil)),
			}))
		}()
		r := eventtest.Start(t, shared.Subscribe())
		r.UntilOK()
		for range 20 {
			r.Expect("stale audited:", "synced audited: (listed)")
		}
	})
}
