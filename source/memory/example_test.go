package memory_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
)

// A pipeline lives through an outage, during which an object goes and the cursor expires.
func Example() {
	var replicas memory.Collection[int]
	replicas.Put("prod", "db", 1)
	replicas.Put("prod", "web", 3)

	lists := 0
	for ev, err := range kubestream.Pipeline(replicas.Backend(nil)).Start(context.Background()).All() {
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(ev)
		switch ev.Type {
		case stream.Synced:
			if lists++; lists == 2 {
				return
			}
			replicas.Fail(errors.New("connection refused"))
			replicas.Delete("prod", "db")
			replicas.Compact()
		case stream.Stale:
			replicas.Fail(nil)
		}
	}
	// Output:
	// added prod/db
	// added prod/web
	// synced (listed)
	// stale
	// deleted prod/db (missed)
	// synced (listed)
}
