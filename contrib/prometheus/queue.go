package prometheus

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/kubestream/kubestream/stream/queue"
)

// NewQueueCollector exports the figures of a queue as kubestream_queue_*, with the
// queue's name as the label "queue". Pass the Stats method of a [queue.Queue].
// A mistake in the argument is the error of the registry's Register.
func NewQueueCollector(stats func() queue.Stats) prometheus.Collector {
	var name string
	if stats != nil {
		name = stats().Name
	}
	return newCollector("queue", name, stats, []metric[queue.Stats]{
		gauge("depth", "Keys that are due and have not started.",
			func(s queue.Stats) float64 { return float64(s.Depth) }),
		gauge("delayed", "Keys that wait for a retry or for a set time.",
			func(s queue.Stats) float64 { return float64(s.Delayed) }),
		gauge("running", "Handlers that are running.",
			func(s queue.Stats) float64 { return float64(s.Running) }),
		counter("runs_total", "Calls of the handler that have returned.",
			func(s queue.Stats) float64 { return float64(s.Runs) }),
		counter("retries_total", "Runs that failed and were to be tried again.",
			func(s queue.Stats) float64 { return float64(s.Retries) }),
		counter("given_up_total", "Runs that gave their key up.",
			func(s queue.Stats) float64 { return float64(s.GivenUp) }),
		counter("wait_seconds_total", "Time from being due to starting, summed over the runs.",
			func(s queue.Stats) float64 { return s.WaitTime.Seconds() }),
		counter("handle_seconds_total", "Time in the handler, summed over the runs.",
			func(s queue.Stats) float64 { return s.HandleTime.Seconds() }),
	})
}
