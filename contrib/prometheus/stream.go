package prometheus

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kubestream/kubestream/stream"
)

// NewStreamCollector exports the figures of a stream as kubestream_stream_*, with name
// as the label "stream". Pass the Stats method of a [stream.Stream] or a [stream.Monitor].
// A mistake in the arguments is the error of the registry's Register.
func NewStreamCollector(name string, stats func() stream.Stats) prometheus.Collector {
	c := newCollector("stream", name, stats, []metric[stream.Stats]{
		gauge("synced", "1 if every input has delivered its first list.",
			func(s stream.Stats) float64 { return oneIf(s.Health.Synced) }),
		gauge("healthy", "1 if the view is complete and is following the server.",
			func(s stream.Stats) float64 { return oneIf(s.Health.OK()) }),
		gauge("ended", "1 if the stream has stopped for good.",
			func(s stream.Stats) float64 { return oneIf(s.Ended) }),
		gauge("unhealthy_seconds", "How long the stream has now been unsynced or stale; 0 while it is healthy.",
			func(s stream.Stats) float64 { return s.UnhealthyFor.Seconds() }),
		gauge("down_seconds", "How long no member of a merge has been healthy; without a merge, the same as unhealthy_seconds.",
			func(s stream.Stats) float64 { return s.DownFor.Seconds() }),
		gauge("backlog_events", "Events that are held for the reader.",
			func(s stream.Stats) float64 { return float64(s.Backlog) }),
		gauge("held_up_seconds", "How long events have now been waiting for the reader; 0 while it keeps up.",
			func(s stream.Stats) float64 { return s.HeldUpFor.Seconds() }),
		counter("reader_wait_seconds_total", "Time for which an event has waited for the reader.",
			func(s stream.Stats) float64 { return s.HeldUpTime.Seconds() }),
		counter("stale_seconds_total", "Time for which the view has been stale.",
			func(s stream.Stats) float64 { return s.StaleTime.Seconds() }),
		counter("suppressed_total", "Updates that a stage dropped because they did not change its view.",
			func(s stream.Stats) float64 { return float64(s.Suppressed) }),
		counter("reconnects_total", "Attempts to reach the server after a failure.",
			func(s stream.Stats) float64 { return float64(s.Reconnects) }),
		counter("relists_total", "Finished lists after the first.",
			func(s stream.Stats) float64 { return float64(s.Relists) }),
		events(stream.Added, func(s stream.Stats) int64 { return s.Added }),
		events(stream.Modified, func(s stream.Stats) int64 { return s.Modified }),
		events(stream.Deleted, func(s stream.Stats) int64 { return s.Deleted }),
		events(stream.Skipped, func(s stream.Stats) int64 { return s.Skipped }),
		events(stream.Synced, func(s stream.Stats) int64 { return s.Synced }),
		events(stream.Stale, func(s stream.Stats) int64 { return s.Stale }),
	})
	healthy := prometheus.NewDesc("kubestream_stream_member_healthy", "1 if this member of a merge has listed and is following its server.",
		[]string{"member"}, prometheus.Labels{"stream": name})
	c.descs = append(c.descs, healthy)
	c.more = func(s stream.Stats, out chan<- prometheus.Metric) {
		// A label that is not UTF-8, or that comes twice, would fail the whole scrape.
		broken := map[string]bool{}
		for origin, health := range s.Health.Members() {
			origin = strings.ToValidUTF8(origin, "\uFFFD")
			broken[origin] = broken[origin] || !health.OK()
		}
		for origin, broken := range broken {
			out <- sample(healthy, prometheus.GaugeValue, oneIf(!broken), origin)
		}
	}
	return c
}

// NewStreamsCollector is [NewStreamCollector] for streams that come and go. At each scrape
// it calls stats, whose keys become the label "stream".
func NewStreamsCollector(stats func() map[string]stream.Stats) prometheus.Collector {
	if stats == nil {
		return NewStreamCollector("", nil)
	}
	return streamsCollector(stats)
}

type streamsCollector func() map[string]stream.Stats

// Describe sends nothing, which tells a registry that the series are not known in advance.
func (streamsCollector) Describe(chan<- *prometheus.Desc) {}

func (c streamsCollector) Collect(out chan<- prometheus.Metric) {
	for name, stats := range c() {
		NewStreamCollector(name, func() stream.Stats { return stats }).Collect(out)
	}
}

func events(t stream.Type, read func(stream.Stats) int64) metric[stream.Stats] {
	m := counter("events_total", "Events that came out of the pipeline, by type.",
		func(s stream.Stats) float64 { return float64(read(s)) })
	m.labels = prometheus.Labels{"type": t.String()}
	return m
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
