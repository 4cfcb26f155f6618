package e2e_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the first leaves what sync.Pools held
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func configMap(name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"key": value}}
}

type settings struct {
	Data map[string]string `json:"data"`
}

func TestNamesThatComeAndGoLeaveNothingBehind(t *testing.T) {
	const names, round = 100_000, 1000
	simulate(t, kubetest.Options{HTTP1: true}, func(t *testing.T, s *simulation) {
		r := read(t, kubestream.Watch[settings](t.Context(), s.cfg, configMapResource, kube.Query{}))
		r.expect("synced (listed)")
		var early int64
		for first := 0; first < names; first += round {
			for i := first; i < first+round; i++ {
				object := configMap(fmt.Sprint("name-", i), fmt.Sprint("value-", i))
				must.Get(s.Put(object))
				must.Get(s.Delete(object))
			}
			for range 2 * round {
				r.fold(<-r.Events())
			}
			s.Compact()
			if first == 5*round {
				early = liveHeap()
			}
		}
		equal(t, "objects", len(r.view), 0)
		if grown := liveHeap() - early; grown > 10*names {
			t.Errorf("the heap grew by %d bytes", grown)
		}
	})
}

func TestAHugeResponseIsDecodedItemByItem(t *testing.T) {
	type flag struct {
		Immutable bool `json:"immutable"`
	}
	padding := strings.Repeat("x", 1000)
	for format, objects := range map[string]int{"protobuf": 50_000, "JSON": 5000} {
		t.Run(format, func(t *testing.T) {
			opts := kubetest.Options{IgnoreLimit: true, StreamingLists: kubetest.StreamingListsOff, JSONOnly: format == "JSON", HTTP1: true}
			simulate(t, opts, func(t *testing.T, s *simulation) {
				for i := range objects {
					must.Get(s.Put(configMap(fmt.Sprint("name-", i), padding)))
				}
				s.cfg.DisableCompression = true
				before, peak, decoded := liveHeap(), int64(0), 0
				sampled := source.Project(kube.HTTP[flag](s.cfg, configMapResource, kube.Query{}), func(f flag) flag {
					if decoded++; decoded%(objects/4) == 0 {
						peak = max(peak, liveHeap()-before)
					}
					return f
				})
				events := read(t, kubestream.Pipeline(sampled).Start(t.Context())).Events()
				added := 0
				for (<-events).Type == stream.Added {
					added++
				}
				equal(t, "objects", added, objects)
				equal(t, "pages", s.count(isPage), 1)
				const buffers = 2 << 20
				if kept := liveHeap() - before; peak > kept*3/2+buffers {
					t.Errorf("the peak was %d bytes, and %d are kept", peak, kept)
				}
			})
		})
	}
}
