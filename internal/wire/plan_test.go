package wire_test

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/test/rig/must"
)

var podType = reflect.TypeFor[corev1.Pod]()

type spec[T any] struct {
	Spec T `json:"spec"`
}

func TestAMistakeInTheStructIsNamedBeforeAnyInput(t *testing.T) {
	type (
		absent struct {
			Replicas int `json:"replicas"`
		}
		mistyped struct {
			NodeName int `json:"nodeName"`
		}
		narrow struct {
			Deadline int32 `json:"activeDeadlineSeconds"`
		}
		pointer struct {
			NodeName *string `json:"nodeName"`
		}
		untagged struct{ NodeName string }
	)
	for _, test := range []struct {
		want, api reflect.Type
		message   string
	}{
		{reflect.TypeFor[spec[absent]](), podType, `Pod.spec has no field "replicas"; its fields are activeDeadlineSeconds, affinity, `},
		{reflect.TypeFor[spec[mistyped]](), podType, "Pod.spec.nodeName is of type string, which cannot be read as int"},
		{reflect.TypeFor[spec[narrow]](), podType, "int64, which cannot be read as int32"},
		{reflect.TypeFor[spec[pointer]](), podType, "with no pointer"},
		{reflect.TypeFor[spec[untagged]](), podType, `did you mean "nodeName"?`},
		{reflect.TypeFor[spec[untagged]](), nil, "object.spec.NodeName needs a json tag"},
		{reflect.TypeFor[spec[chan int]](), nil, "JSON cannot fill"},
		{reflect.TypeFor[*corev1.Node](), podType, "Pod.spec has no field"},
		{reflect.StructOf([]reflect.StructField{{Name: "spec", PkgPath: "p", Type: podType, Tag: `json:"spec"`}}), nil, "unless it is exported"},
		{reflect.TypeFor[int](), nil, "use a struct"},
	} {
		if _, err := wire.NewPlan(test.want, test.api, wire.Options{}); err == nil || !strings.Contains(err.Error(), test.message) {
			t.Errorf("%s: got %v, want %q", test.want, err, test.message)
		}
	}
}

func bothFormats(t *testing.T, pod *corev1.Pod) []wire.Raw {
	t.Helper()
	binary, err := pod.Marshal()
	must.OK(t, err)
	text, err := json.Marshal(pod)
	must.OK(t, err)
	return []wire.Raw{
		{Format: wire.Protobuf, Body: binary, APIVersion: []byte("v1"), Kind: []byte("Pod")},
		{Format: wire.JSON, Body: text, APIVersion: []byte("v1"), Kind: []byte("Pod")},
	}
}

func TestAStructMayUseStandardTypesAndEmbedMetadata(t *testing.T) {
	type query struct {
		metav1.TypeMeta   `json:",inline"`
		metav1.ObjectMeta `json:"metadata"`
		Status            struct {
			IP     netip.Addr `json:"podIP"`
			HostIP netip.Addr `json:"hostIP"`
			Start  time.Time  `json:"startTime"`
		} `json:"status"`
		Ignored int `json:"-"`
	}
	var want query
	want.Kind, want.APIVersion, want.Name = "Pod", "v1", "web"
	want.Status.IP, want.Status.Start = netip.MustParseAddr("2001:db8::1"), time.Unix(1e9, 0)
	pod := &corev1.Pod{ObjectMeta: want.ObjectMeta, Status: corev1.PodStatus{PodIP: "2001:db8::1", StartTime: &metav1.Time{Time: want.Status.Start}}}
	for _, raw := range bothFormats(t, pod) {
		expectSame(t, "query", decode(t, reflect.TypeFor[query](), podType, raw), &want)
	}
}

func TestAListedObjectGetsTheKindThatAWatchedOneHas(t *testing.T) {
	listed := wire.Raw{Body: []byte(`{"metadata":{"name":"a","generation":9007199254740993}}`), APIVersion: []byte("v1"), Kind: []byte("Pod")}
	got := decode(t, reflect.TypeFor[unstructured.Unstructured](), nil, listed).(*unstructured.Unstructured)
	if got.GetKind() != "Pod" || got.GetAPIVersion() != "v1" || got.GetGeneration() != 9007199254740993 {
		t.Errorf("got %v", got)
	}
}

func TestJSONNamesAreCaseSensitiveAndMayBeEscaped(t *testing.T) {
	type size struct {
		Size int `json:"size"`
	}
	raw := wire.Raw{Body: []byte(`{"x":"\\\"}\\", "spec" : {"Size":1,"\u0073ize":2,"SIZE":[3]}}`)}
	expectSame(t, "size", decode(t, reflect.TypeFor[spec[size]](), nil, raw), &spec[size]{size{2}})
}

func nested(number protowire.Number, body []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), body)
}

func TestPackedScalarsDecodeLikeUnpackedOnes(t *testing.T) {
	groups := nested(4, protowire.AppendVarint(protowire.AppendVarint(nil, 7), 70000))
	raw := wire.Raw{Format: wire.Protobuf, Body: nested(2, nested(14, groups))}
	got := decode(t, podType, nil, raw).(*corev1.Pod)
	expectSame(t, "groups", got.Spec.SecurityContext.SupplementalGroups, []int64{7, 70000})
}

func decodeError(t *testing.T, want reflect.Type, raw wire.Raw) string {
	t.Helper()
	plan, err := wire.NewPlan(want, nil, wire.Options{})
	must.OK(t, err)
	if err = plan.NewDecoder().Decode(raw, reflect.New(want).Elem()); err == nil {
		t.Fatal("it decoded")
	}
	return err.Error()
}

func TestAFieldOfTheWrongTypeIsNamed(t *testing.T) {
	phase := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), 7)
	if got := decodeError(t, podType, wire.Raw{Format: wire.Protobuf, Body: nested(3, phase)}); !strings.HasPrefix(got, "status.phase: ") {
		t.Error(got)
	}
}

func TestASmallFrameCannotDemandMuchMemory(t *testing.T) {
	emptyContainers := []byte(strings.Repeat(string(nested(2, nil)), 1<<20))
	if got := decodeError(t, podType, wire.Raw{Format: wire.Protobuf, Body: nested(2, emptyContainers)}); !strings.Contains(got, "limit of 128 MiB") {
		t.Error(got)
	}
}

// tree is an API type that contains itself, as the schema in a CRD does.
type tree struct {
	corev1.Pod `json:"-"` // makes it a runtime.Object with an Unmarshal
	Child      *tree      `json:"child" protobuf:"bytes,2,opt,name=child"`
}

func TestNestingPastTheLimitIsRefused(t *testing.T) {
	var body []byte
	for range wire.MaxDepth + 1 {
		body = nested(2, body)
	}
	for _, raw := range []wire.Raw{
		{Format: wire.Protobuf, Body: body},
		{Body: []byte(strings.Repeat(`{"child":`, wire.MaxDepth+1) + "null" + strings.Repeat("}", wire.MaxDepth+1))},
	} {
		if got := decodeError(t, reflect.TypeFor[tree](), raw); !strings.Contains(got, "deeper than the limit") && !strings.Contains(got, "max depth") {
			t.Error(got)
		}
	}
}

func TestAPlainBoolIsRefusedWhereAbsentMeansTrue(t *testing.T) {
	type slice[B any] struct {
		Endpoints []struct {
			Conditions struct {
				Ready       B    `json:"ready"`
				Terminating bool `json:"terminating"`
			} `json:"conditions"`
		} `json:"endpoints"`
	}
	api := reflect.TypeFor[discoveryv1.EndpointSlice]()
	if _, err := wire.NewPlan(reflect.TypeFor[slice[bool]](), api, wire.Options{}); err == nil || !strings.Contains(err.Error(), "conditions.ready means true") {
		t.Errorf("a plain bool gives %v", err)
	}
	must.Get(wire.NewPlan(reflect.TypeFor[slice[*bool]](), api, wire.Options{}))
}
