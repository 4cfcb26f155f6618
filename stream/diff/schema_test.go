package diff_test

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubestream/kubestream/stream/diff"
	"github.com/kubestream/kubestream/test/rig/must"
)

const openAPI = `{"components": {"schemas": {
	"Widget": {"type": "object", "x-kubernetes-group-version-kind": [{"group": "toys", "version": "v1", "kind": "Widget"}], "properties": {
		"spec": {"allOf": [{"$ref": "#/components/schemas/Spec"}]},
		"status": {"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"phase": {"type": "string"}}}}},
	"Spec": {"type": "object", "properties": {
		"size": {"type": "integer"},
		"loop": {"$ref": "#/components/schemas/Loop"},
		"labels": {"type": "object", "additionalProperties": {"type": "string"}},
		"parts": {"type": "array", "items": {"type": "object", "properties": {"name": {"type": "string"}}}}}},
	"Loop": {"$ref": "#/components/schemas/Loop"}}}}`

func TestAPathIsCheckedAgainstTheSchema(t *testing.T) {
	widget := schema.GroupVersionKind{Group: "toys", Version: "v1", Kind: "Widget"}
	for path, want := range map[string]string{
		"spec.size,spec.parts.name,spec.parts[0].name,spec.parts[name=a].name": "<nil>",
		"spec.labels.example.com/a,status.anything.goes,spec.loop.a":           "<nil>",
		"spec.szie":           `Widget.spec has no field "szie"; its fields are labels, loop, parts, size`,
		"spec.parts[*].label": `Widget.spec.parts has no field "label"; its fields are name`,
		"status.phase.a":      "Widget.status.phase is of the type string, which has no fields",
	} {
		filter := must.Get(diff.NewFilter([]string{path}, nil))
		if got := fmt.Sprint(filter.Check([]byte(openAPI), widget)); got != want {
			t.Errorf("%s: got %s, want %s", path, got, want)
		}
		must.OK(t, filter.Check([]byte(openAPI), widget.GroupVersion().WithKind("Other")))
		must.OK(t, filter.Check([]byte("<html>"), widget))
	}
}
