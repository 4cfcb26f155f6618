package wire_test

import (
	"fmt"
	"io"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/test/rig/must"
)

func liveHeap() int {
	runtime.GC()
	runtime.GC() // pools are emptied in two steps
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAPlanForgetsTheObjectsThatNobodyKeeps(t *testing.T) {
	const objects = 4000
	plan := planOf[*corev1.Pod](t, wire.Options{})
	version[*corev1.Pod](t, plan, wire.Protobuf, "first", podWith(t, 0, 0, 0)) // fills the caches that are kept for each type
	before := liveHeap()
	for i := range objects {
		if version[*corev1.Pod](t, plan, wire.Protobuf, fmt.Sprint(i), podWith(t, i, i, i)); i%500 == 0 {
			runtime.GC()
		}
	}
	// Entries for all the objects would take more than 200 KB.
	if grown := liveHeap() - before; grown > 100<<10 {
		t.Errorf("the plan keeps %d bytes after %d objects", grown, objects)
	}
	runtime.KeepAlive(plan)
}

func TestAQuietWatchKeepsLittleMemoryEvenAfterALargeObject(t *testing.T) {
	const watches, mostEach = 200, 8 << 10
	for _, format := range formats {
		event := eventBody(t, format, strings.Repeat("n", 20<<10))
		synctest.Test(t, func(t *testing.T) {
			before := liveHeap()
			for range watches {
				in, out := io.Pipe()
				defer out.Close()
				go func() {
					events, decoder := wire.NewWatchReader(in, format), planOf[*corev1.Pod](t, wire.Options{}).NewDecoder()
					for _, object, err := events.Next(); err == nil; _, object, err = events.Next() {
						if err := decoder.Decode(object, reflect.ValueOf(new(*corev1.Pod)).Elem()); err != nil {
							t.Error(err)
						}
					}
				}()
				_, err := out.Write(event)
				must.OK(t, err)
			}
			synctest.Wait()
			if each := (liveHeap() - before) / watches; each > mostEach {
				t.Errorf("format %d: each watch keeps %d bytes", format, each)
			} else {
				t.Logf("format %d: each watch keeps %d bytes", format, each)
			}
		})
	}
}

func TestPlansThatAreMadeAtOnceShareTheirCode(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(32))
	held := func(plans int) int {
		kept, before := make([]*wire.Plan, plans), liveHeap()
		var makers sync.WaitGroup
		for i := range kept {
			makers.Go(func() { kept[i] = must.Get(wire.NewPlan(reflect.TypeFor[*appsv1.StatefulSet](), nil, wire.Options{})) })
		}
		makers.Wait()
		defer runtime.KeepAlive(kept)
		return liveHeap() - before
	}
	if one, many := held(1), held(30); many > one*3/2+100<<10 {
		t.Errorf("one plan holds %d bytes, and 30 hold %d", one, many)
	}
}

func TestNothingOfADeletedObjectStays(t *testing.T) {
	const objects = 2000
	decoder := planOf[*corev1.Pod](t, wire.Options{}).NewDecoder()
	before := liveHeap()
	for i := range objects {
		ended := &corev1.ContainerStateTerminated{Message: strings.Repeat(fmt.Sprintf("log of job %8d\n", i), 200)} // the kubelet keeps 4 KiB
		pod := &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: ended}}}}}
		raw := wire.Raw{Format: wire.Protobuf, Body: must.Get(pod.Marshal()), UID: fmt.Sprint(i), Name: fmt.Sprint("job-", i)}
		for range 3 {
			must.OK(t, decoder.Decode(raw, reflect.ValueOf(&pod).Elem()))
		}
	}
	if grown := liveHeap() - before; grown > 400<<10 {
		t.Errorf("%d bytes stay of %d objects of 4 KB", grown, objects)
	}
	runtime.KeepAlive(decoder)
}
