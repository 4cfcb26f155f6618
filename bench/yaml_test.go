//go:build unix

package bench_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "k8s.io/apimachinery/pkg/runtime/serializer/json"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/bench/internal/workload"
	"github.com/kubestream/kubestream/source/replay"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

// BenchmarkYAML reads a file of pods into unstructured objects, as a recording and as kubectl reads a manifest.
func BenchmarkYAML(b *testing.B) {
	const pods = 300
	var file bytes.Buffer
	encoder := kjson.NewSerializerWithOptions(kjson.DefaultMetaFactory, nil, nil, kjson.SerializerOptions{Yaml: true})
	for i := range pods {
		pod := workload.Pod(i, pods, true, i+1)
		pod.APIVersion, pod.Kind = "v1", "Pod"
		must.OK(b, encoder.Encode(pod, &file))
		file.WriteString("---\n")
	}
	readers := map[string]func(testing.TB, io.Reader) int{"kubectl": readAsKubectl, "kubestream": readAsRecording}
	compare(b, []contestant{{name: "kubectl"}, {name: "kubestream"}}, func(tb testing.TB, c contestant) figures {
		return cost(tb, pods, func() {
			if got := readers[c.name](tb, bytes.NewReader(file.Bytes())); got != pods {
				tb.Fatalf("read %d pods", got)
			}
		})
	})
}

func readAsKubectl(tb testing.TB, file io.Reader) (objects int) {
	for decoder := utilyaml.NewYAMLOrJSONDecoder(file, 4096); ; objects++ {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return objects
		}
		must.OK(tb, err)
		must.Get(runtime.Decode(unstructured.UnstructuredJSONScheme, document))
	}
}

func readAsRecording(tb testing.TB, file io.Reader) (objects int) {
	for ev, err := range kubestream.Pipeline(replay.New[*unstructured.Unstructured](file)).Start(tb.Context()).All() {
		must.OK(tb, err)
		if ev.Type == stream.Added {
			objects++
		}
	}
	return objects
}
