package wire_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/test/rig/must"
)

var formats = []wire.Format{wire.JSON, wire.Protobuf}

func podNamed(name string) corev1.Pod {
	return corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{"tricky": `\"}]\`}}}
}

func envelope(t testing.TB, kind string, object interface{ Marshal() ([]byte, error) }) []byte {
	body, err := object.Marshal()
	must.OK(t, err)
	return slices.Concat([]byte("k8s\x00"), nested(1, slices.Concat(nested(1, []byte("v1")), nested(2, []byte(kind)))), nested(2, body))
}

func listBody(t testing.TB, format wire.Format, names ...string) []byte {
	list := &corev1.PodList{TypeMeta: metav1.TypeMeta{Kind: "PodList", APIVersion: "v1"}, ListMeta: metav1.ListMeta{ResourceVersion: "7", Continue: "next"}}
	for _, name := range names {
		list.Items = append(list.Items, podNamed(name))
	}
	if format == wire.Protobuf {
		return envelope(t, "PodList", list)
	}
	text, err := json.MarshalIndent(list, "", " ")
	must.OK(t, err)
	return text
}

func eventBody(t testing.TB, format wire.Format, name string) []byte {
	pod := podNamed(name)
	if format == wire.Protobuf {
		frame := slices.Concat(nested(1, []byte("ADDED")), nested(2, nested(1, envelope(t, "Pod", &pod))))
		return append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)
	}
	text, err := json.Marshal(map[string]any{"type": "ADDED", "object": pod})
	must.OK(t, err)
	return text
}

// names decodes each object that it is shown, and collects their names.
type names struct {
	decoder *wire.Decoder
	seen    []string
}

func newNames(t testing.TB) *names {
	plan, err := wire.NewPlan(podType, nil, wire.Options{OmitManagedFields: true})
	must.OK(t, err)
	return &names{decoder: plan.NewDecoder()}
}

func (n *names) visit(object wire.Raw) error {
	id, err := n.decoder.Identify(object)
	if err != nil {
		return err
	}
	n.seen = append(n.seen, id.Name)
	return n.decoder.Decode(object, reflect.New(podType).Elem())
}

func (n *names) watch(body io.Reader, format wire.Format) error {
	for events := wire.NewWatchReader(body, format); ; {
		_, object, err := events.Next()
		if err == nil {
			err = n.visit(object)
		}
		if err != nil {
			return err
		}
	}
}

func TestAListIsReadHoweverItsBytesArrive(t *testing.T) {
	for _, format := range formats {
		for _, want := range [][]string{nil, {"a"}, {"a", strings.Repeat("b", 100_000), "c"}} {
			for _, pace := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
				n := newNames(t)
				meta, err := wire.ReadList(pace(bytes.NewReader(listBody(t, format, want...))), format, n.visit)
				if err != nil || meta.ResourceVersion != "7" || meta.Continue != "next" || !slices.Equal(n.seen, want) {
					t.Errorf("format %d: got %d names, %v, %v", format, len(n.seen), meta, err)
				}
			}
		}
	}
}

func TestAListCutAnywhereIsAnErrorAndNeverAShorterList(t *testing.T) {
	for _, format := range formats {
		body := listBody(t, format, "a", "b")
		for cut := range len(body) {
			if _, err := wire.ReadList(bytes.NewReader(body[:cut]), format, newNames(t).visit); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Fatalf("format %d cut at %d: %v", format, cut, err)
			}
		}
	}
}

func TestWhatIsNoListIsNotTakenForAnEmptyOne(t *testing.T) {
	for _, body := range []string{`{}`, `[]`, `{"kind":"Status","code":200}`, `{"kind":"Pod","metadata":{}}`, `{"items":7}`, `<html>`} {
		if _, err := wire.ReadList(strings.NewReader(body), wire.JSON, newNames(t).visit); !errors.Is(err, wire.ErrCorrupt) {
			t.Errorf("%s: %v", body, err)
		}
	}
}

func TestAWatchEndsCleanlyOnlyBetweenEvents(t *testing.T) {
	for _, format := range formats {
		first := eventBody(t, format, "a")
		body := slices.Concat(first, eventBody(t, format, "b"))
		for cut := range len(body) + 1 {
			want, whole := io.ErrUnexpectedEOF, cut/len(first)
			if cut%len(first) == 0 {
				want = io.EOF
			}
			n := newNames(t)
			if err := n.watch(iotest.HalfReader(bytes.NewReader(body[:cut])), format); !errors.Is(err, want) || len(n.seen) != whole {
				t.Fatalf("format %d cut at %d: got %v, %v", format, cut, n.seen, err)
			}
		}
	}
}

// endless repeats one byte.
type endless byte

func (e endless) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte{byte(e)}, len(p))), nil
}

func TestInputPastALimitIsRefused(t *testing.T) {
	for _, test := range []struct {
		format  wire.Format
		body    io.Reader
		message string
	}{
		{wire.Protobuf, endless(0x7f), "larger than the limit of 32 MiB"},
		{wire.JSON, io.MultiReader(strings.NewReader(`{"type":"`), endless('x')), "larger than the limit of 32 MiB"},
		{wire.JSON, io.MultiReader(strings.NewReader(`{"object":`), endless('[')), "deeper than the limit of 10000"},
		{wire.JSON, io.MultiReader(strings.NewReader(`{`), endless(' ')), "larger than the limit of 32 MiB"},
	} {
		if err := newNames(t).watch(test.body, test.format); !errors.Is(err, wire.ErrCorrupt) || !strings.Contains(err.Error(), test.message) {
			t.Errorf("got %v, want %q", err, test.message)
		}
	}
}

func TestALengthPrefixAloneAllocatesNothingLarge(t *testing.T) {
	n := newNames(t)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := n.watch(bytes.NewReader(binary.BigEndian.AppendUint32(nil, wire.MaxFrame)), wire.Protobuf)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, io.ErrUnexpectedEOF) || allocated > 1<<20 {
		t.Errorf("got %v after allocating %d bytes", err, allocated)
	}
}
