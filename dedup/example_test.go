package dedup_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/dedup"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
)

func ExampleByState() {
	var colors memory.Collection[string]
	colors.Put("", "sky", "blue")

	feed := backoff.Reconnect(source.ListWatch(colors.Backend(nil), source.Options{}), backoff.Options{})
	events := dedup.ByState(feed)

	for ev, err := range events.Start(context.Background()).All() {
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(ev)
		if ev.Type == stream.Synced {
			colors.Put("", "sky", "blue") // no change
			colors.Put("", "sky", "grey")
		}
		if ev.Type == stream.Modified {
			fmt.Println(ev.Old, "to", ev.Object)
			break
		}
	}
	// Output:
	// added sky
	// synced (listed)
	// modified sky
	// blue to grey
}
