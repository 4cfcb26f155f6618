//go:build unix

package bench_test

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/store"
)

// A contestant keeps views of the ready pods right until ctx ends. Most are given one.
type contestant struct {
	name   string
	follow func(ctx context.Context, cfg *rest.Config, views []*view) error
}

var ours = contestant{"kubestream", func(ctx context.Context, cfg *rest.Config, views []*view) error {
	return read(kubestream.ReadyPods(ctx, cfg, kube.Query{}), views[0], firstIP)
}}

var oursBroadcast = contestant{"kubestream", func(ctx context.Context, cfg *rest.Config, views []*view) error {
	var (
		hub         stream.Broadcast[pod.Summary]
		subscribers sync.WaitGroup
	)
	defer subscribers.Wait()
	for _, v := range views {
		subscribers.Go(func() { _ = read(hub.Subscribe().Start(ctx), v, firstIP) }) // they end as Run does
	}
	return hub.Run(ctx, pod.Ready(kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{}))))
}}

func oursWhole(name string, q kube.Query) contestant {
	return contestant{name, func(ctx context.Context, cfg *rest.Config, views []*view) error {
		backend := kube.HTTP[*corev1.Pod](cfg, kube.Resource{Version: "v1", Name: "pods"}, q)
		return read(pod.Ready(kubestream.Pipeline(backend)).Start(ctx), views[0], podIP)
	}}
}

var oursStore = contestant{"kubestream", func(ctx context.Context, cfg *rest.Config, views []*view) error {
	pods := new(store.Store[pod.Summary])
	store.NewIndex(pods, func(s pod.Summary) []string { return []string{s.Node} })
	return read(pod.Ready(pods.Track(kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{})))).Start(ctx), views[0], firstIP)
}}

var oursWholeStore = contestant{"kubestream-whole", func(ctx context.Context, cfg *rest.Config, views []*view) error {
	pods := new(store.Store[*corev1.Pod])
	store.NewIndex(pods, func(p *corev1.Pod) []string { return []string{p.Spec.NodeName} })
	backend := kube.HTTP[*corev1.Pod](cfg, kube.ResourceOf(&corev1.Pod{}), kube.Query{})
	return read(pod.Ready(pods.Track(kubestream.Pipeline(backend))).Start(ctx), views[0], podIP)
}}

func firstIP(s pod.Summary) netip.Addr { return s.IPs[0] }

func podIP(p *corev1.Pod) netip.Addr { return netip.MustParseAddr(p.Status.PodIP) }

func read[T any](s *stream.Stream[T], v *view, ip func(T) netip.Addr) error {
	defer s.Close()
	for ev := range s.Events() {
		if ev.Type == stream.Added || ev.Type == stream.Deleted {
			v.change(ev.Key.Name, ip(ev.Object), ev.Type == stream.Added)
		}
	}
	return s.Err()
}

// floor receives the frames through client-go's transport, and drops them.
var floor = contestant{"floor", func(ctx context.Context, cfg *rest.Config, views []*view) error {
	client, err := rest.HTTPClientFor(cfg)
	if err != nil {
		return err
	}
	return receive(ctx, client, cfg, views[0])
}}

// tunedFloor does the same through kubestream's transport, so the rest is the cost of our stages.
var tunedFloor = contestant{"floor-tuned", func(ctx context.Context, cfg *rest.Config, views []*view) error {
	var bare http.RoundTripper
	spy := rest.CopyConfig(cfg)
	spy.Wrap(func(base http.RoundTripper) http.RoundTripper {
		bare = base
		return base
	})
	backend := kube.HTTP[struct{}](spy, kube.Resource{Version: "v1", Name: "pods"}, kube.Query{})
	var run source.Run
	defer run.End()
	_, _ = backend.List(ctx, source.ListRequest{Run: &run, Cursor: "1"}, func(source.Item[struct{}]) error { return io.EOF }) // any request makes the transport
	transport, err := rest.HTTPWrappersForConfig(cfg, bare)
	if err != nil {
		return err
	}
	return receive(ctx, &http.Client{Transport: transport}, cfg, views[0])
}}

func receive(ctx context.Context, client *http.Client, cfg *rest.Config, v *view) error {
	url := cfg.Host + "/api/v1/pods?watch=true&allowWatchBookmarks=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan"
	for ctx.Err() == nil {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		req.Header.Set("Accept", runtime.ContentTypeProtobuf)
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		dropFrames(bufio.NewReaderSize(resp.Body, 256<<10), v)
		if err := resp.Body.Close(); err != nil || resp.StatusCode != http.StatusOK {
			return errors.Join(errors.New(resp.Status), err)
		}
	}
	return context.Cause(ctx)
}

func dropFrames(body *bufio.Reader, v *view) {
	for {
		prefix, err := body.Peek(4)
		if err != nil {
			return
		}
		if _, err := body.Discard(4 + int(binary.BigEndian.Uint32(prefix))); err != nil {
			return
		}
		v.frame()
	}
}
