// Package prometheus exports the Stats of streams and queues as Prometheus metrics.
//
// It registers nothing and starts nothing: add its collectors to a registry of your
// choice, and they read the figures at each scrape. The only label that can
// hold text from a cluster is the name of a merge's member.
//
// The name is also that of the Prometheus client, so import this package under another, such as kubeprom.
package prometheus

import (
	"errors"
	"maps"

	"github.com/prometheus/client_golang/prometheus"
)

// A metric is one series, and how to read it from stats of type S.
type metric[S any] struct {
	name, help string
	kind       prometheus.ValueType
	labels     prometheus.Labels
	read       func(S) float64
}

func counter[S any](name, help string, read func(S) float64) metric[S] {
	return metric[S]{name: name, help: help, kind: prometheus.CounterValue, read: read}
}

func gauge[S any](name, help string, read func(S) float64) metric[S] {
	return metric[S]{name: name, help: help, kind: prometheus.GaugeValue, read: read}
}

type collector[S any] struct {
	stats   func() S
	metrics []metric[S]
	descs   []*prometheus.Desc
	more    func(S, chan<- prometheus.Metric) // collects the series whose number varies; may be nil
}

// newCollector makes the name a constant label, so that a registry takes many collectors
// but refuses two of the same name.
func newCollector[S any](subsystem, name string, stats func() S, metrics []metric[S]) *collector[S] {
	if stats == nil {
		return &collector[S]{descs: []*prometheus.Desc{prometheus.NewInvalidDesc(errors.New("the " + subsystem + "'s stats function is nil"))}}
	}
	c := &collector[S]{stats: stats, metrics: metrics}
	for _, m := range metrics {
		labels := prometheus.Labels{subsystem: name}
		maps.Copy(labels, m.labels)
		c.descs = append(c.descs, prometheus.NewDesc(prometheus.BuildFQName("kubestream", subsystem, m.name), m.help, nil, labels))
	}
	return c
}

func (c *collector[S]) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c *collector[S]) Collect(out chan<- prometheus.Metric) {
	if c.stats == nil {
		return
	}
	stats := c.stats() // once, so that a scrape shows one moment
	for i, m := range c.metrics {
		out <- sample(c.descs[i], m.kind, m.read(stats))
	}
	if c.more != nil {
		c.more(stats, out)
	}
}

func sample(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) prometheus.Metric {
	m, err := prometheus.NewConstMetric(desc, kind, value, labels...)
	if err != nil {
		return prometheus.NewInvalidMetric(desc, err)
	}
	return m
}
