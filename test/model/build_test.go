package model_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/audit"
	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/store"
)

type saver = *checkpoint.Checkpoint[pod.Summary]

// build assembles the graph up to n. Savers are the checkpoints that come after it.
func (h *history) build(n *node, savers []saver) pipeline {
	switch n.stage {
	case origin:
		return h.buildSource(n, savers)
	case merge, nest, mergeEach:
		return h.buildMerge(n, savers)
	case saving:
		own := checkpoint.New(&n.disk, checkpoint.Options[pod.Summary]{})
		in := h.build(n.inputs[0], append(slices.Clip(savers), own))
		return func(ctx context.Context, out chan<- event) error {
			return own.Run(ctx, in, func(ev event) error { return stream.Send(ctx, out, ev) })
		}
	case beside:
		return h.withSideStreams(h.build(n.inputs[0], savers))
	case changing:
		return stream.Filter(h.build(n.inputs[0], savers), keeping(h.filter))
	case audited:
		// The audit lists what the stages would make of each object, and an empty summary for one that they drop.
		expected := source.Project(h.open(n.paths[0].index), func(listed pod.Summary) pod.Summary {
			for s := range n.expects.of(stateOf(listed)).states() {
				return s.summary()
			}
			return pod.Summary{}
		})
		return audit.Periodic(h.build(n.inputs[0], savers), expected, stallTimeout, audit.Options[pod.Summary]{
			Keep: func(s pod.Summary) bool { return len(s.IPs) > 0 },
		})
	default:
		return apply(n.stage, h.build(n.inputs[0], savers))
	}
}

func (h *history) buildSource(n *node, savers []saver) pipeline {
	path := n.paths[0]
	b := h.open(path.index)
	if path.has(consults) {
		b = consultingBackend{b, h}
	}
	if path.has(wrapped, audited) {
		b = &wrapper{Backend: b, dropping: &h.dropping}
	}
	if path.has(project) {
		b = source.Project(b, converting(withoutNode))
	}
	opts := kubestream.Options[pod.Summary]{StallTimeout: stallTimeout, KeepTrying: h.plan.has(keepTrying)}
	if slices.Contains(n.options, audited) {
		opts.AuditInterval = stallTimeout
	}
	if len(savers) > 0 {
		opts.Checkpoint = savers[n.choice%len(savers)]
	}
	return kubestream.Pipeline(b, opts)
}

func (h *history) buildMerge(n *node, savers []saver) pipeline {
	inputs := map[string]pipeline{}
	for i, in := range n.inputs {
		inputs[n.nameOf(i)] = h.build(in, savers)
	}
	if n.stage != mergeEach {
		return stream.Merge(inputs)
	}
	memberList := stream.Filter(kubestream.Pipeline(h.memberList.Backend(nil)), func(number int) bool { return slices.Contains(n.switches, number) })
	return stream.MergeEach(memberList, func(key stream.Key) pipeline { return inputs[key.Name] })
}

func apply(stage string, p pipeline) pipeline {
	switch stage {
	case filter:
		return pod.Ready(p)
	case filterIP:
		return stream.Filter(p, keeping(hasIPv4))
	case mapper:
		return stream.Map(p, converting(withoutNode))
	case rotate:
		return stream.Map(p, converting(nextAddress))
	case partial:
		return stream.Map(p, converting(mustBeReady))
	case closure:
		enclosed := stream.Map(p, func(s pod.Summary) func() pod.Summary { return func() pod.Summary { return s } })
		return stream.Map(sourcetest.Check(enclosed), func(get func() pod.Summary) pod.Summary { return get() })
	case distinct:
		return stream.Distinct(p, comparing(sameButNode))
	case coarse:
		return stream.Distinct(p, comparing(sameAddress))
	case coalesce:
		return stream.Coalesce(p, stream.CoalesceOptions{})
	case debounce:
		return stream.Coalesce(p, stream.CoalesceOptions{Debounce: 300 * time.Millisecond})
	case linger:
		live := stream.Filter(stream.Linger(p, 3*time.Second), stream.Lingering[pod.Summary].Live)
		return stream.Map(live, func(l stream.Lingering[pod.Summary]) pod.Summary { return l.Object })
	case shuffle:
		return reversed(p)
	case observe:
		return stream.Observe(p, new(stream.Monitor))
	case track:
		return new(store.Store[pod.Summary]).Track(p)
	case relay:
		return throughBroadcast(p)
	case twice:
		return secondRunOf(p)
	case addressed:
		// Back to summaries, so that one reader serves every plan.
		return stream.Map(address.OfPods(p, "80"), func(a netip.AddrPort) pod.Summary { return state{ip: a.Addr()}.summary() })
	default:
		panic(fmt.Sprintf("no stage is called %q", stage))
	}
}

// reversed is a user's stage that keeps only as much of a batch's order as the checker demands.
func reversed(p pipeline) pipeline {
	return func(ctx context.Context, out chan<- event) error {
		return p.Batches(ctx, func(batch []event) error {
			from := slices.IndexFunc(batch, func(ev event) bool { return ev.Type != stream.Deleted })
			to := slices.IndexFunc(batch, func(ev event) bool { return !ev.Type.IsChange() })
			if from < to {
				slices.Reverse(batch[from:to])
			}
			for _, ev := range batch {
				if err := stream.Send(ctx, out, ev); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

func throughBroadcast[T any](p stream.Pipeline[T]) stream.Pipeline[T] {
	return func(ctx context.Context, out chan<- stream.Event[T]) error {
		var (
			shared  stream.Broadcast[T]
			running sync.WaitGroup
		)
		defer running.Wait()
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		running.Go(func() { _ = shared.Run(ctx, p) }) // the subscriber gets its error
		return shared.Subscribe()(ctx, out)
	}
}

// secondRunOf breaks the first run of p off after one event.
func secondRunOf(p pipeline) pipeline {
	enough := errors.New("enough")
	return func(ctx context.Context, out chan<- event) error {
		if err := p.Each(ctx, func(event) error { return enough }); !errors.Is(err, enough) {
			return err
		}
		return p(ctx, out)
	}
}

// A wrapper has only the two methods of a backend. On request, its watches drop events without an error.
type wrapper struct {
	source.Backend[pod.Summary]
	dropping *atomic.Bool
}

func (w *wrapper) Watch(ctx context.Context, req source.WatchRequest) (source.Watcher[pod.Summary], error) {
	watcher, err := w.Backend.Watch(ctx, req)
	if err != nil {
		return nil, err
	}
	return lossyWatcher{watcher, w.dropping}, nil
}

type lossyWatcher struct {
	source.Watcher[pod.Summary]
	dropping *atomic.Bool
}

func (w lossyWatcher) Next() (source.Item[pod.Summary], error) {
	next, err := w.Watcher.Next()
	if err == nil && w.dropping.Load() {
		return source.Item[pod.Summary]{Op: source.Progress, Cursor: next.Cursor}, nil
	}
	return next, err
}
