package stream_test

import (
	"errors"
	"maps"
	"runtime"
	"testing"
	"time"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

var (
	errLost      = errors.New("connection refused")
	errForbidden = &source.Error{Class: source.Refused, Err: errors.New("forbidden")}
	errFatal     = &source.Error{Class: source.Fatal, Err: errors.New("beyond repair")}

	synced = stream.Event[int]{Type: stream.Synced, Cause: stream.Listed, Cursor: "1", Health: stream.Health{Synced: true}}
)

// server has an object for each name, with the states 1, 2, 3 and so on.
func server(names ...string) (*memory.Collection[int], stream.Pipeline[int]) {
	objects := new(memory.Collection[int])
	for i, name := range names {
		objects.Put("", name, i+1)
	}
	return objects, eventtest.Of(objects.Backend(nil))
}

// inGap makes writes that a stream can only learn of from a list.
func inGap(objects *memory.Collection[int], write func()) {
	objects.Fail(errLost)
	write()
	objects.Compact()
	objects.Fail(nil)
}

// settle lets every stage run until it waits for the reader or for a write.
func settle() { time.Sleep(time.Second) }

func wantView[T comparable](t *testing.T, r *eventtest.Reader[T], want map[string]T) {
	t.Helper()
	if !maps.Equal(r.View, want) {
		t.Fatalf("the view is %v, want %v", r.View, want)
	}
}

func positive(n int) bool { return n > 0 }

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
