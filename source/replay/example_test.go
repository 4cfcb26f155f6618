package replay_test

import (
	"context"
	"fmt"
	"strings"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/replay"
)

func Example() {
	recording := strings.NewReader(`
{"kind":"List","items":[{"metadata":{"name":"node-1"},"spec":{}}]}
{"type":"MODIFIED","object":{"metadata":{"name":"node-1","labels":{"zone":"a"}},"spec":{}}}
{"type":"MODIFIED","object":{"metadata":{"name":"node-1"},"spec":{"unschedulable":true}}}
{"type":"DELETED","object":{"metadata":{"na`)

	type Node struct {
		Spec struct {
			Unschedulable bool `json:"unschedulable"`
		} `json:"spec"`
	}
	s := kubestream.Pipeline(replay.New[Node](recording)).Start(context.Background())
	defer s.Close()
	for ev := range s.Events() {
		fmt.Println(ev)
	}
	fmt.Println(s.Err())
	// Output:
	// added node-1
	// synced (listed)
	// modified node-1
	// watch recording: line 5: entry 4: it is cut off
}
