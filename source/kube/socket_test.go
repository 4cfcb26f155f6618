package kube_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/test/rig/must"
)

// A flood makes the socket wait for large pieces, and that must end with it.
func TestASmallEventArrivesAfterAFlood(t *testing.T) {
	const rounds, floodLength = 3, 200
	padding := strings.Repeat("x", 8<<10)
	received := make(chan struct{}, 1)
	cfg := serverThat(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		for range rounds {
			for _, texts := range [][]string{slices.Repeat([]string{padding}, floodLength), {"small"}} {
				time.Sleep(20 * time.Millisecond) // past the socket's pause; real sockets have no simulated time
				for _, text := range texts {
					_, _ = fmt.Fprintf(w, `{"type":"MODIFIED","object":{"metadata":{"name":"a"},"text":%q}}`, text)
				}
				_ = http.NewResponseController(w).Flush()
				select {
				case <-received:
				case <-r.Context().Done():
					return
				}
			}
		}
	})

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	b := kube.HTTP[struct{}](cfg, kube.Resource{Version: "v1", Name: "notes"}, kube.Query{})
	w, err := b.Watch(ctx, source.WatchRequest{})
	must.OK(t, err)
	defer w.Close()
	for range rounds {
		for _, events := range []int{floodLength, 1} {
			for range events {
				_, err := w.Next()
				must.OK(t, err)
			}
			received <- struct{}{}
		}
	}
}
