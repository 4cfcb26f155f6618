//go:build unix

package bench_test

import (
	"encoding/json"
	"reflect"
	"testing"

	kjson "sigs.k8s.io/json"

	"github.com/kubestream/kubestream/bench/internal/workload"
	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/test/rig/must"
)

// BenchmarkDecode decodes the history of each kind with no network, and keeps each object's last version.
// The peer is what client-go calls: the generated Unmarshal, or the API server's JSON parser.
func BenchmarkDecode(b *testing.B) {
	for _, kind := range workload.Kinds {
		typed := reflect.TypeOf(kind.Object(0, 1))
		if !kind.IsCustom() {
			b.Run("kind="+kind.Name+"/format=protobuf", func(b *testing.B) { compareDecoders(b, kind, wire.Protobuf, typed) })
		}
		if kind.IsCustom() || kind.Name == "pods" {
			b.Run("kind="+kind.Name+"/format=json", func(b *testing.B) { compareDecoders(b, kind, wire.JSON, typed) })
			b.Run("kind="+kind.Name+"/format=unstructured", func(b *testing.B) { compareDecoders(b, kind, wire.JSON, reflect.TypeFor[map[string]any]()) })
		}
	}
}

func compareDecoders(b *testing.B, kind workload.Kind, format wire.Format, want reflect.Type) {
	var history []wire.Raw
	spec := kind.Spec(*podCount / 5)
	kind.History(spec.Pods, spec.Updates, func(object workload.Object, _ bool) {
		raw := wire.Raw{Format: format, UID: string(object.GetUID()), Name: object.GetName()}
		if format == wire.Protobuf {
			raw.Body = must.Get(object.(interface{ Marshal() ([]byte, error) }).Marshal())
		} else {
			raw.Body = must.Get(json.Marshal(object))
		}
		history = append(history, raw)
	})

	peers := map[string]figures{}
	run := func(name string, newDecoder func() func(wire.Raw, reflect.Value) error) {
		b.Run("client="+name, func(b *testing.B) {
			mean := report(b, peers, func() figures {
				decode, kept := newDecoder(), reflect.MakeSlice(reflect.SliceOf(want), spec.Pods, spec.Pods)
				return cost(b, len(history), func() {
					for _, raw := range history {
						place := kept.Index(workload.Number(raw.Name))
						place.SetZero()
						if err := decode(raw, place); err != nil {
							b.Fatal(err)
						}
					}
				})
			})
			if name == "standard" {
				peers[name] = mean
			}
		})
	}
	run("standard", func() func(wire.Raw, reflect.Value) error { return decodeAsClientGo })
	for _, name := range []string{"kubestream", "kubestream-unshared"} {
		run(name, func() func(wire.Raw, reflect.Value) error {
			return must.Get(wire.NewPlan(want, nil, wire.Options{Unshared: name != "kubestream"})).NewDecoder().Decode
		})
	}
}

func decodeAsClientGo(raw wire.Raw, place reflect.Value) error {
	if raw.Format == wire.JSON {
		return kjson.UnmarshalCaseSensitivePreserveInts(raw.Body, place.Addr().Interface())
	}
	place.Set(reflect.New(place.Type().Elem()))
	return place.Interface().(interface{ Unmarshal([]byte) error }).Unmarshal(raw.Body)
}
