package backoff_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/dedup"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/memory"
)

// Assembling the stages yourself lets you choose the delays.
func ExampleReconnect() {
	var store memory.Collection[string]
	store.Put("", "a", "first")

	src := source.ListWatch(store.Backend(nil), source.Options{})
	feed := backoff.Reconnect(src, backoff.Options{Lost: backoff.Policy{Initial: 10 * time.Millisecond, Max: time.Second}})
	s := dedup.ByState(feed).Start(context.Background())
	defer s.Close()
	fmt.Println(<-s.Events())
	fmt.Println(<-s.Events())

	store.Fail(errors.New("unplugged"))
	fmt.Println(<-s.Events())
	store.Put("", "b", "written in the gap")
	store.Fail(nil)
	fmt.Println(<-s.Events())
	fmt.Println(<-s.Events())
	// Output:
	// added a
	// synced (listed)
	// stale
	// added b
	// synced (resumed)
}

func ExamplePolicy_Delay() {
	policy := backoff.Policy{Initial: time.Second, Max: time.Minute}
	third := policy.Delay(2)
	fmt.Println(third >= 2*time.Second, third <= 4*time.Second)
	// Output: true true
}
