package audit_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/audit"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

func ExampleCompare() {
	var server memory.Collection[string]
	server.Put("prod", "web-0", "ready")
	cursor := server.Put("prod", "web-1", "ready")

	view := audit.View[string]{Cursor: cursor, Objects: map[stream.Key]audit.Object[string]{
		{Namespace: "prod", Name: "web-0"}: {State: "ready"},
		{Namespace: "prod", Name: "web-9"}: {State: "ready"},
	}}
	report, err := audit.Compare(context.Background(), server.Backend(nil), view, audit.Options[string]{})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(report.Verdict, "ghosts:", report.Ghosts, "missing:", report.Missing)
	// Output: mismatch ghosts: [prod/web-9] missing: [prod/web-1]
}

// The server loses a delete, and the stream finds that out and withdraws the object.
func ExamplePeriodic() {
	server := must.Get(kubetest.NewServer(kubetest.Options{}))
	defer server.Close()
	must.Get(server.Put(configMap("old", "1")))

	backend := kube.HTTP[settings](server.Config(), configMaps, kube.Query{})
	interval := 100 * time.Millisecond // in production, minutes
	s := audit.Periodic(kubestream.Pipeline(backend), backend, interval, audit.Options[settings]{}).Start(context.Background())
	defer s.Close()
	fmt.Println(<-s.Events())
	fmt.Println(<-s.Events())

	server.Inject(kubetest.Fault{Effect: kubetest.Drop})
	must.Get(server.Delete(configMap("old", "1")))
	for range 3 {
		fmt.Println(<-s.Events())
	}
	// Output:
	// added default/old
	// synced (listed)
	// stale
	// deleted default/old (missed)
	// synced (listed)
}
