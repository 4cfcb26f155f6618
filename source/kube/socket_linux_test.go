package kube_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/test/rig/must"
)

// readCalls returns how many read system calls this process has made.
func readCalls(t *testing.T) (calls int) {
	data, err := os.ReadFile("/proc/self/io")
	must.OK(t, err)
	_, text, _ := strings.Cut(string(data), "syscr:")
	_, err = fmt.Sscan(text, &calls)
	must.OK(t, err)
	return calls
}

// Without the socket's buffer, TLS reads at most about 64 KiB at a time.
func TestAFloodIsReadInLargePiecesWithAndWithoutAnExecPlugin(t *testing.T) {
	const events, size, large = 64, 256 << 10, 100 << 10
	event := fmt.Sprintf(`{"type":"MODIFIED","object":{"metadata":{"name":"a"},"text":%q}}`, strings.Repeat("x", size))
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		for range events {
			_, _ = fmt.Fprint(w, event)
		}
	}))
	defer server.Close()

	for _, plugin := range []bool{false, true} {
		cfg := &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
		if plugin {
			cfg.ExecProvider = echoPlugin(`{"token":"token"}`)
		}
		b := kube.HTTP[struct{}](cfg, kube.Resource{Version: "v1", Name: "notes"}, kube.Query{})
		var run source.Run
		defer run.End()
		// On a busy machine the server may be too slow for a flood, so the best of several counts.
		best := 0
		for attempt := 0; attempt < 20 && best < large; attempt++ {
			w, err := b.Watch(t.Context(), source.WatchRequest{Run: &run})
			must.OK(t, err)
			before := readCalls(t)
			for range events {
				_, err := w.Next()
				must.OK(t, err)
			}
			best = max(best, events*size/(readCalls(t)-before))
			w.Close()
		}
		if best < large {
			t.Errorf("plugin=%v: a read brought %d bytes on average", plugin, best)
		}
	}
}
