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

	// One life of the process, which ends once it has synced.
	live := func() error {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()

		saved := checkpoint.New(checkpoint.File(path), checkpoint.Options[int]{ChangesOnly: true})
		pipeline := kubestream.Pipeline(backend, kubestream.Options[int]{Checkpoint: saved})
		return saved.Run(ctx, pipeline, func(ev stream.Event[int]) error {
			if ev.Type.IsChange() {
				fmt.Println(ev)
			} else if ev.Type == stream.Synced {
				cancel()
			}
			return nil // finished with it
		})
	}

	cluster.Put("prod", "api", 2)
	cluster.Put("prod", "web", 3)
	fmt.Println(live())
	cluster.Delete("prod", "web")
	fmt.Println(live())
	// Output:
	// added prod/api
	// added prod/web
	// context canceled
	// deleted prod/web (missed)
	// context canceled
}
