package readiness_test

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream/readiness"
)

func sample(t testing.TB) *unstructured.Unstructured {
	const text = `{kind: Widget, metadata: {labels: {a.b/c: d}}, status: {
  phase: Running, replicas: 3, zero: 0, done: false, blank: '', empty: [], bare: {}, none: null, mixed: [null, 1, {a: null}],
  ingress: [{ip: 192.0.2.1, port: 80}], conditions: [{type: Ready, status: 'True'}, {type: 'a=]', status: 'False'}]}}`
	var u unstructured.Unstructured
	if err := yaml.Unmarshal([]byte(text), &u.Object); err != nil {
		t.Fatal(err)
	}
	return &u
}

var jsonPaths = map[readiness.State][]string{
	readiness.Ready: {
		"{.status.phase}=Running", "status.phase='Running'", "{status.phase}= Running", ".status.phase", "{.status.replicas}=3",
		"{.status.done}=false", "{.status.done}", "{.status.zero}", "{.status.ingress}", `{.metadata.labels.a\.b/c}=d`, "{..ip}=192.0.2.1",
		`{.status.conditions[?(@.type=="Ready")].status}=True`, `{.status.conditions[?(@.type!="Ready")].status}=False`,
		`{.status.conditions[?(@.type!="Failed")]}`, `{.status.ingress[?(@.port>=80)].ip}=192.0.2.1`,
	},
	readiness.InProgress: {
		"{.status.phase}=running", "{.status.absent.too}", "{.status.empty[0]}", `{.status.conditions[?(@.type=="New")].status}`,
		"{.status.blank}", "{.status.empty}", "{.status.bare}", "{.status.none}", "{.status.none}=<nil>", "{.status.mixed[0]}",
	},
	readiness.Failed: {"{.status.conditions[*].status}=True", "{.status.ingress}=x", "{.status.phase[0]}"},
}

func TestAJSONPathMatchesAValueThatIsNotEmpty(t *testing.T) {
	for want, texts := range jsonPaths {
		for _, text := range texts {
			rule, err := readiness.JSONPath(text)
			if err != nil {
				t.Errorf("%s: %v", text, err)
			} else if got := rule.Of(sample(t)); got.State != want {
				t.Errorf("%s: got %v, want %s", text, got, want)
			}
		}
	}
}

func FuzzAJSONPathIsRefusedOrJudgesTheDecodedFieldsAsTheWhole(f *testing.F) {
	for _, texts := range jsonPaths {
		for _, text := range texts {
			f.Add(text)
		}
	}
	object := sample(f)
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := readiness.JSONPath(text)
		if err != nil {
			return
		}
		paths, err := kube.ParsePaths(strings.Join(rule.Fields, ","))
		if err != nil {
			t.Fatal(err)
		}
		whole, part := rule.Judge(object), rule.Judge(paths.Pick(object))
		// A wildcard visits a map in random order, so it may meet a different mistake each time.
		if whole.State != part.State && !strings.Contains(text, "*") && !strings.Contains(text, "..") {
			t.Errorf("%q: %v, but with only %v: %v", text, whole, rule.Fields, part)
		}
	})
}
