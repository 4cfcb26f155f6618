package checkpoint_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
)

func Example() {
	folder, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(folder)
	path := filepath.Join(folder, "replicas.checkpoint")
	var cluster memory.Collection[int]
	backend := cluster.Backend(nil)

	// One life of the process, which ends after an event of the given type.
	live := func(last stream.Type) error {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()

		saved := checkpoint.New(checkpoint.File(path), checkpoint.Options[int]{ChangesOnly: true})
		pipeline := kubestream.Pipeline(backend, kubestream.Options[int]{Checkpoint: saved})
		return saved.Run(ctx, pipeline, func(ev stream.Event[int]) error {
			fmt.Println(ev)
			if ev.Type == last {
				cancel()
			}
			return nil // finished with it
		})
	}

	cluster.Put("prod", "api", 2)
	cluster.Put("prod", "web", 3)
	fmt.Println(live(stream.Synced))
	cluster.Delete("prod", "web")
	fmt.Println(live(stream.Deleted))
	// Output:
	// added prod/api
	// added prod/web
	// synced (listed)
	// context canceled
	// synced (resumed)
	// deleted prod/web (removed)
	// context canceled
}
