//go:build unix

package bench_test

import (
	"encoding/json"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	kjson "sigs.k8s.io/json"

	"github.com/kubestream/kubestream/bench/internal/workload"
	"github.com/kubestream/kubestream/internal/podfields"
	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/test/rig/must"
)

// BenchmarkDecode decodes pods as in a first list, so no pod has an earlier version to reuse.
func BenchmarkDecode(b *testing.B) {
	const pods = 1000
	var binary, text [][]byte
	for i := range pods {
		pod := workload.Pod(i, pods, true, i)
		message, err := pod.Marshal()
		must.OK(b, err)
		object, err := json.Marshal(pod)
		must.OK(b, err)
		binary, text = append(binary, message), append(text, object)
	}
	run := func(name string, bodies [][]byte, decode func(body []byte) error) {
		b.Run(name, func(b *testing.B) {
			report(b, nil, func() figures {
				f := cost(b, pods, func() {
					for _, body := range bodies {
						must.OK(b, decode(body))
					}
				})
				f["MB/cpu-s"] = 1000 * float64(len(bodies[0])) / f[cpuUnit]
				return f
			})
		})
	}
	into := func(want reflect.Type, format wire.Format) func([]byte) error {
		plan, err := wire.NewPlan(want, reflect.TypeFor[corev1.Pod](), wire.Options{})
		must.OK(b, err)
		decoder, object := plan.NewDecoder(), reflect.New(want).Elem()
		return func(body []byte) error {
			object.SetZero()
			return decoder.Decode(wire.Raw{Format: format, Body: body}, object)
		}
	}

	summary, whole := reflect.TypeFor[podfields.Summary](), reflect.TypeFor[*corev1.Pod]()
	run("format=protobuf/into=summary", binary, into(summary, wire.Protobuf))
	run("format=protobuf/into=pod", binary, into(whole, wire.Protobuf))
	run("format=protobuf/into=pod-generated", binary, func(body []byte) error { return new(corev1.Pod).Unmarshal(body) })

	run("format=json/into=nothing", text, into(reflect.TypeFor[struct{}](), wire.JSON))
	run("format=json/into=summary", text, into(summary, wire.JSON))
	run("format=json/into=pod", text, into(whole, wire.JSON))
	run("format=json/into=pod-standard", text, standardJSON[corev1.Pod])
	run("format=json/into=map", text, into(reflect.TypeFor[map[string]any](), wire.JSON))
	run("format=json/into=map-standard", text, standardJSON[map[string]any])
}

func standardJSON[T any](body []byte) error {
	return kjson.UnmarshalCaseSensitivePreserveInts(body, new(T))
}
