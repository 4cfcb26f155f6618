package wire_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"slices"
	"testing"
	"testing/iotest"

	corev1 "k8s.io/api/core/v1"
	kjson "sigs.k8s.io/json"

	"github.com/kubestream/kubestream/internal/podfields"
	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/test/rig/must"
)

func seedWithPods(f *testing.F, pick func(fixture) []byte) {
	for _, fixture := range fixtures(f) {
		if fixture.api == podType {
			f.Add(pick(fixture))
		}
	}
}

func FuzzProtobufAgreesWithTheGeneratedCode(f *testing.F) {
	seedWithPods(f, func(f fixture) []byte { return f.protobuf.Body })
	small := podNamed("a")
	body, err := small.Marshal()
	must.OK(f, err)
	f.Add(body)
	plan, err := wire.NewPlan(podType, nil, wire.Options{})
	must.OK(f, err)
	decoder := plan.NewDecoder()
	f.Fuzz(func(t *testing.T, body []byte) {
		raw := wire.Raw{Format: wire.Protobuf, Body: body}
		_, _ = decoder.Identify(raw)
		var got, want corev1.Pod
		_ = decoder.Decode(raw, reflect.ValueOf(&got).Elem())
		if want.Unmarshal(body) != nil {
			return
		}
		// The two differ on input that no encoder writes, such as overlong tags. So they
		// are compared on what the generated code writes for whatever it has read.
		if raw.Body, err = want.Marshal(); err != nil {
			return
		}
		got, want = corev1.Pod{}, corev1.Pod{}
		if want.Unmarshal(raw.Body) != nil {
			return
		}
		must.OK(t, decoder.Decode(raw, reflect.ValueOf(&got).Elem()))
		expectSame(t, "pod", &got, &want)
	})
}

func FuzzAFewFieldsOfJSONAgreeWithTheStandardParser(f *testing.F) {
	seedWithPods(f, func(f fixture) []byte { return f.json.Body })
	f.Add([]byte(`{"spec":{"x":"\\","containers":[{"ports":null},7]},"\u0073tatus":{"phase":"Running"}}`))
	plan, err := wire.NewPlan(reflect.TypeFor[podfields.Summary](), nil, wire.Options{})
	must.OK(f, err)
	decoder := plan.NewDecoder()
	f.Fuzz(func(t *testing.T, body []byte) {
		raw, err := wire.Unwrap(body, wire.JSON)
		must.OK(t, err)
		_, _ = decoder.Identify(raw)
		var got, want podfields.Summary
		gotErr := decoder.Decode(raw, reflect.ValueOf(&got).Elem())
		if trimmed := bytes.TrimSpace(body); !json.Valid(body) || trimmed[0] != '{' || hasRepeatedKey(body) {
			return
		}
		if wantErr := kjson.UnmarshalCaseSensitivePreserveInts(body, &want); (gotErr == nil) != (wantErr == nil) {
			t.Fatalf("got %v, want %v", gotErr, wantErr)
		}
		if gotErr == nil {
			expectSame(t, "fields", got, want)
		}
	})
}

func FuzzReadersDoNotDependOnHowBytesArrive(f *testing.F) {
	for _, format := range formats {
		f.Add(listBody(f, format, "a", "b"))
		f.Add(slices.Concat(eventBody(f, format, "a"), eventBody(f, format, "b")))
	}
	n := newNames(f)
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, format := range formats {
			var outcomes []string
			for _, slow := range []bool{false, true} {
				reader := func() io.Reader {
					if slow {
						return iotest.OneByteReader(bytes.NewReader(body))
					}
					return bytes.NewReader(body)
				}
				n.seen = nil
				_, listErr := wire.ReadList(reader(), format, n.visit)
				watchErr := n.watch(reader(), format)
				outcomes = append(outcomes, fmt.Sprint(n.seen, listErr, watchErr))
			}
			if outcomes[0] != outcomes[1] {
				t.Fatalf("at once: %s\nbyte by byte: %s", outcomes[0], outcomes[1])
			}
			if object, err := wire.Unwrap(body, format); err == nil {
				_, _ = wire.Status(object)
				_, _, _ = wire.Bookmark(object)
			}
		}
	})
}
