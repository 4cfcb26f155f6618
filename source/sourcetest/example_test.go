package sourcetest_test

import (
	"context"
	"fmt"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
)

// This stage drops the events of objects that fail a test, and so forgets to withdraw one that stops passing.
func ExampleCheck() {
	var replicas memory.Collection[int]
	replicas.Put("prod", "web", 3)

	positive := func(ctx context.Context, out chan<- stream.Event[int]) error {
		return kubestream.Pipeline(replicas.Backend(nil)).Each(ctx, func(ev stream.Event[int]) error {
			if ev.Type.IsChange() && ev.Object <= 0 {
				return nil
			}
			return stream.Send(ctx, out, ev)
		})
	}

	err := sourcetest.Check(positive).Each(context.Background(), func(ev stream.Event[int]) error {
		if ev.Type == stream.Synced {
			replicas.Put("prod", "web", 0)
			replicas.Put("prod", "web", 5)
		}
		return nil
	})
	fmt.Println(err)
	// Output:
	// clause 5 (Modified means different) is broken: "modified prod/web" at cursor "4" has an Old that is not the state last delivered
}
