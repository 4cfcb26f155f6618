package prometheus_test

import (
	"context"
	"errors"
	"testing"

	kubeprom "github.com/kubestream/kubestream/contrib/prometheus"
	"github.com/kubestream/kubestream/stream"
)

func TestEachMemberOfAMergeHasItsSeries(t *testing.T) {
	saying := func(ev stream.Event[int]) stream.Pipeline[int] {
		return func(ctx context.Context, out chan<- stream.Event[int]) error { return stream.Send(ctx, out, ev) }
	}
	lost := errors.New("lost")
	var last stream.Health
	err := stream.Merge(map[string]stream.Pipeline[int]{
		"east":     saying(stream.Event[int]{Type: stream.Synced, Cause: stream.Listed, Health: stream.Health{Synced: true}}),
		"west\xff": saying(stream.Event[int]{Type: stream.Stale, Err: lost, Health: stream.Health{Err: lost}}),
	}).Each(t.Context(), func(ev stream.Event[int]) error { last = ev.Health; return nil })
	if err != nil {
		t.Fatal(err)
	}
	expectAmong(t, scrape(t, kubeprom.NewStreamCollector("pods", fixed(stream.Stats{Health: last}))),
		"gauge stream_member_healthy member=east stream=pods 1",
		"gauge stream_member_healthy member=west\uFFFD stream=pods 0",
	)
}

func TestStreamsThatComeAndGoShareARegistryWithFixedOnes(t *testing.T) {
	changing := kubeprom.NewStreamsCollector(fixed(map[string]stream.Stats{"a": {Relists: 1}, "b": {Relists: 2}}))
	expectAmong(t, scrape(t, changing, kubeprom.NewStreamCollector("c", fixed(stream.Stats{Relists: 3}))),
		"counter stream_relists_total stream=a 1", "counter stream_relists_total stream=b 2", "counter stream_relists_total stream=c 3")
}
