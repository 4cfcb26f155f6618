package prometheus_test

import (
	"context"
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	kubeprom "github.com/kubestream/kubestream/contrib/prometheus"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/queue"
)

// onePod stands in for a pipeline that follows a cluster.
var onePod stream.Pipeline[string] = func(ctx context.Context, out chan<- stream.Event[string]) error {
	return stream.Send(ctx, out, stream.Event[string]{Type: stream.Added, Key: stream.Key{Name: "web-0"}})
}

func Example() {
	pods := onePod.Start(context.Background())
	defer pods.Close()
	work := queue.New("mirror", func(context.Context, stream.Key) error { return nil })

	registry := prometheus.NewRegistry()
	registry.MustRegister(
		kubeprom.NewStreamCollector("pods", pods.Stats),
		kubeprom.NewQueueCollector(work.Stats),
	)

	<-pods.Events()
	families, err := registry.Gather()
	if err != nil {
		log.Panic(err)
	}
	for _, family := range families {
		if family.GetName() == "kubestream_stream_events_total" {
			added := family.GetMetric()[0]
			fmt.Println(added.GetLabel()[0].GetValue(), added.GetLabel()[1].GetValue(), added.GetCounter().GetValue())
		}
	}
	// Output: pods added 1
}
