package prometheus_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	kubeprom "github.com/kubestream/kubestream/contrib/prometheus"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/queue"
)

func fixed[S any](stats S) func() S { return func() S { return stats } }

// scrape returns the series as "kind name labels value", without the names' common prefix.
func scrape(t *testing.T, collectors ...prometheus.Collector) []string {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collectors...)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for _, family := range families {
		for _, m := range family.GetMetric() {
			line := strings.ToLower(family.GetType().String()) + " " + strings.TrimPrefix(family.GetName(), "kubestream_")
			for _, label := range m.GetLabel() {
				line += " " + label.GetName() + "=" + label.GetValue()
			}
			lines = append(lines, fmt.Sprint(line, " ", m.GetCounter().GetValue()+m.GetGauge().GetValue()))
		}
	}
	return lines
}

func expectAmong(t *testing.T, got []string, want ...string) {
	t.Helper()
	for _, line := range want {
		if !slices.Contains(got, line) {
			t.Errorf("%q is not among:\n%s", line, strings.Join(got, "\n"))
		}
	}
}

func TestEachFigureOfAStreamHasItsSeries(t *testing.T) {
	expectAmong(t, scrape(t, kubeprom.NewStreamCollector("pods", fixed(stream.Stats{
		Health: stream.Health{Synced: true, Err: errors.New("lost")},
		Added:  2, Modified: 3, Deleted: 4, Skipped: 5, Synced: 6, Stale: 7, Suppressed: 8, Reconnects: 9, Relists: 10, Backlog: 11,
		UnhealthyFor: 1500 * time.Millisecond, StaleTime: time.Minute, HeldUpFor: 168 * time.Second, HeldUpTime: time.Hour,
	}))),
		"gauge stream_synced stream=pods 1",
		"gauge stream_healthy stream=pods 0",
		"gauge stream_ended stream=pods 0",
		"gauge stream_backlog_events stream=pods 11",
		"gauge stream_unhealthy_seconds stream=pods 1.5",
		"counter stream_stale_seconds_total stream=pods 60",
		"gauge stream_held_up_seconds stream=pods 168",
		"counter stream_reader_wait_seconds_total stream=pods 3600",
		"counter stream_events_total stream=pods type=added 2",
		"counter stream_events_total stream=pods type=modified 3",
		"counter stream_events_total stream=pods type=deleted 4",
		"counter stream_events_total stream=pods type=skipped 5",
		"counter stream_events_total stream=pods type=synced 6",
		"counter stream_events_total stream=pods type=stale 7",
		"counter stream_suppressed_total stream=pods 8",
		"counter stream_reconnects_total stream=pods 9",
		"counter stream_relists_total stream=pods 10",
	)
}

func TestEachFigureOfAQueueHasItsSeries(t *testing.T) {
	expectAmong(t, scrape(t, kubeprom.NewQueueCollector(fixed(queue.Stats{
		Name: "q", Depth: 1, Delayed: 2, Running: 3, Runs: 4, Retries: 5, GivenUp: 6, WaitTime: 7 * time.Second, HandleTime: time.Second / 4,
	}))),
		"gauge queue_depth queue=q 1",
		"gauge queue_delayed queue=q 2",
		"gauge queue_running queue=q 3",
		"counter queue_runs_total queue=q 4",
		"counter queue_retries_total queue=q 5",
		"counter queue_given_up_total queue=q 6",
		"counter queue_wait_seconds_total queue=q 7",
		"counter queue_handle_seconds_total queue=q 0.25",
	)
}

func TestNoNumberInStatsIsLeftOut(t *testing.T) {
	everyNumberShows(t, func(stats func() stream.Stats) prometheus.Collector { return kubeprom.NewStreamCollector("s", stats) })
	everyNumberShows(t, kubeprom.NewQueueCollector)
}

func everyNumberShows[S any](t *testing.T, collect func(func() S) prometheus.Collector) {
	var zero S
	for field := range reflect.TypeFor[S]().Fields() {
		var stats S
		if value := reflect.ValueOf(&stats).Elem().FieldByIndex(field.Index); value.CanInt() {
			value.SetInt(1)
			if slices.Equal(scrape(t, collect(fixed(stats))), scrape(t, collect(fixed(zero)))) {
				t.Errorf("no metric shows %T.%s", stats, field.Name)
			}
		}
	}
}

func TestTheMetricsPassPromlint(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for _, name := range []string{"a", "b"} {
		registry.MustRegister(kubeprom.NewStreamCollector(name, fixed(stream.Stats{})), kubeprom.NewQueueCollector(fixed(queue.Stats{Name: name})))
	}
	if problems, err := testutil.GatherAndLint(registry); err != nil || len(problems) > 0 {
		t.Errorf("promlint: %v, %v", problems, err)
	}
}

func TestEachScrapeReadsARunningQueueAndItsInputAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var monitor stream.Monitor
		pods := stream.Observe(func(ctx context.Context, out chan<- stream.Event[int]) error {
			out <- stream.Event[int]{Type: stream.Added, Key: stream.Key{Name: "a"}, Continues: true}
			out <- stream.Event[int]{Type: stream.Synced, Health: stream.Health{Synced: true}}
			<-ctx.Done()
			return context.Cause(ctx)
		}, &monitor)
		work := queue.New("q", func(context.Context, stream.Key) error {
			time.Sleep(2 * time.Second)
			return nil
		})
		collectors := []prometheus.Collector{kubeprom.NewStreamCollector("pods", monitor.Stats), kubeprom.NewQueueCollector(work.Stats)}
		expectAmong(t, scrape(t, collectors...), "gauge stream_healthy stream=pods 0", "gauge queue_running queue=q 0")

		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go func() { _ = work.Run(ctx, queue.Keys(pods)) }()
		time.Sleep(time.Second)
		expectAmong(t, scrape(t, collectors...), "gauge stream_healthy stream=pods 1", "gauge queue_running queue=q 1")

		time.Sleep(time.Minute)
		stop()
		synctest.Wait()
		expectAmong(t, scrape(t, collectors...), "gauge stream_ended stream=pods 1", "counter queue_handle_seconds_total queue=q 2")
	})
}

func TestMistakesAreErrorsOfRegister(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(kubeprom.NewStreamCollector("taken", fixed(stream.Stats{})))
	for reason, c := range map[string]prometheus.Collector{
		"duplicate":                      kubeprom.NewStreamCollector("taken", fixed(stream.Stats{})),
		"UTF-8":                          kubeprom.NewStreamCollector("\xff", fixed(stream.Stats{})),
		"stream's stats function is nil": kubeprom.NewStreamCollector("s", nil),
		"queue's stats function is nil":  kubeprom.NewQueueCollector(nil),
	} {
		if err := registry.Register(c); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, want an error with %q", err, reason)
		}
	}
}

func TestNothingIsRegisteredGlobally(t *testing.T) {
	scrape(t, kubeprom.NewStreamCollector("s", fixed(stream.Stats{})), kubeprom.NewQueueCollector(fixed(queue.Stats{})))
	families, err := prometheus.DefaultGatherer.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		if strings.HasPrefix(family.GetName(), "kubestream") {
			t.Errorf("the default registry has %s", family.GetName())
		}
	}
}
