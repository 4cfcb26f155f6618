package compat_test

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

var sharding = flag.Bool("sharding", false, "the server has the feature ShardedListAndWatch")

func TestTheServerSendsEachShardOnlyItsOwnPods(t *testing.T) {
	if !*sharding {
		t.Skip("needs -sharding; `make compat` runs it on Kubernetes 1.37")
	}
	t.Parallel()
	const pods, shards = 150, 3
	cp := controlplane.Start(t, controlplane.Options{APIServerFlags: []string{"--feature-gates=ShardedListAndWatch=true"}})
	namespace := cp.Namespace(t)
	writer := cp.Config()
	writer.QPS = -1
	client := corev1client.NewForConfigOrDie(writer).Pods(namespace)
	for i := range pods {
		runPod(t, client, fmt.Sprint("pod-", i))
	}

	list := func(shard kube.Shard) (keys []stream.Key, bytes int64) {
		var received atomic.Int64
		cfg := cp.Config()
		cfg.DisableCompression = true
		cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return counting{next, &received} })
		s := kubestream.Watch[*corev1.Pod](t.Context(), cfg, kube.ResourceOf(&corev1.Pod{}), kube.Query{Namespace: namespace, Shard: shard})
		for ev, err := range s.All() {
			if must.OK(t, err); ev.Type == stream.Synced {
				break
			} else if ev.Type == stream.Added {
				keys = append(keys, ev.Key)
			}
		}
		return keys, received.Load()
	}

	_, whole := list(kube.Shard{})
	seen, total := map[stream.Key]bool{}, 0
	for i := range shards {
		keys, bytes := list(kube.Shard{Index: i, Count: shards})
		t.Logf("shard %d has %d pods, and got %d%% of the bytes", i, len(keys), 100*bytes/whole)
		if bytes > whole*2/3 {
			t.Errorf("shard %d got %d of %d bytes, so the server did not shard", i, bytes, whole)
		}
		for _, key := range keys {
			seen[key] = true
		}
		total += len(keys)
	}
	if len(seen) != pods || total != pods {
		t.Errorf("the shards have %d pods, %d of them different, and the server has %d", total, len(seen), pods)
	}
}

// counting adds up the bytes of the responses.
type counting struct {
	next  http.RoundTripper
	bytes *atomic.Int64
}

func (c counting) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := c.next.RoundTrip(req)
	if err == nil {
		resp.Body = struct {
			io.Reader
			io.Closer
		}{io.TeeReader(resp.Body, c), resp.Body}
	}
	return resp, err
}

func (c counting) Write(p []byte) (int, error) {
	c.bytes.Add(int64(len(p)))
	return len(p), nil
}
