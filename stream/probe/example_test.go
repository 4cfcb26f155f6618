package probe_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream/probe"
)

func ExampleReady() {
	server, err := kubetest.NewServer(kubetest.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer server.Close()
	ctx, cfg, mux := context.Background(), server.Config(), http.NewServeMux()

	pods := kubestream.ReadyPods(ctx, cfg, kube.Query{Namespace: "prod"})
	defer pods.Close()
	mux.Handle("GET /readyz", probe.Ready(10*time.Minute, pods.Stats))

	<-pods.Events() // Synced, since there is no pod
	answer := httptest.NewRecorder()
	mux.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/readyz", nil))
	fmt.Println(answer.Code, answer.Body)
	// Output:
	// 200 ready
	// stream 1: ok
}
