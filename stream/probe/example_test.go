package probe_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/probe"
)

func followPods(ctx context.Context, cfg *rest.Config, mux *http.ServeMux) *stream.Stream[pod.Summary] {
	pods := kubestream.ReadyPods(ctx, cfg, kube.Query{Namespace: "prod"})
	mux.Handle("GET /readyz", probe.Ready(10*time.Minute, pods.Stats))
	return pods
}

func ExampleReady() {
	server, err := kubetest.NewServer(kubetest.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer server.Close()

	mux := http.NewServeMux()
	pods := followPods(context.Background(), server.Config(), mux)
	defer pods.Close()

	<-pods.Events() // Synced, since there is no pod
	answer := httptest.NewRecorder()
	mux.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/readyz", nil))
	fmt.Println(answer.Code, answer.Body)
	// Output:
	// 200 ready
	// stream 1: ok
}
