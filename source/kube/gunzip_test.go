package kube_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/test/rig/must"
)

var notes = kube.Resource{Version: "v1", Name: "notes"}

func TestAGzippedListIsReadWholeOrFails(t *testing.T) {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err := io.WriteString(packer, `{"metadata":{"resourceVersion":"1"},"items":[{"metadata":{"name":"a"}},{"metadata":{"name":"b"}}]}`)
	must.OK(t, err)
	must.OK(t, packer.Close())
	whole := packed.Bytes()

	for name, body := range map[string][]byte{"whole": whole, "cut": whole[:len(whole)/2], "empty": nil, "not gzip": []byte(`{"items":[]}`)} {
		cfg := serverThat(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Content-Encoding", "gzip")
			_, _ = w.Write(body)
		})
		items, err := list(t.Context(), kube.HTTP[struct{}](cfg, notes, kube.Query{}))
		if name == "whole" && (err != nil || len(items) != 2) || name != "whole" && err == nil {
			t.Errorf("%s: got %d items and the error %v", name, len(items), err)
		}
	}
}

// Kubernetes 1.37 ends a gzip member after each flush. The decoder must not wait for the next one.
func TestAGzippedEventArrivesBeforeTheNextIsSent(t *testing.T) {
	const events = 3
	received := make(chan struct{}, 1)
	cfg := serverThat(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Encoding", "gzip")
		for range events {
			member := gzip.NewWriter(w)
			_, _ = io.WriteString(member, `{"type":"MODIFIED","object":{"metadata":{"name":"a"}}}`)
			_, _, _ = member.Flush(), member.Close(), http.NewResponseController(w).Flush()
			select {
			case <-received:
			case <-r.Context().Done():
				return
			}
		}
	})

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	w, err := kube.HTTP[struct{}](cfg, notes, kube.Query{}).Watch(ctx, source.WatchRequest{})
	must.OK(t, err)
	defer w.Close()
	for range events {
		item, err := w.Next()
		if must.OK(t, err); item.Name != "a" {
			t.Fatalf("got %+v", item)
		}
		received <- struct{}{}
	}
}
