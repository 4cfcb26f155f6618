package kubetest_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubestream/kubestream/test/rig/must"
)

func TestSeededAppliesGetTheRealServersAnswersOwnersAndEvents(t *testing.T) {
	compareHistories(t, subjects, (*history).applyStep)
}

// applyStep lets two managers apply, and a third patch, the same few fields.
func (h *history) applyStep() {
	name := pick(h, "a", "b")
	query := "?fieldManager=" + pick(h, "one", "two") + pick(h, "", "", "&force=true") + pick(h, "", "", "", "", "", "&dryRun=All")
	switch n := h.IntN(16); {
	case n < 9:
		h.send(http.MethodPatch, "/"+name+query, types.ApplyYAMLPatchType, h.configuration(name))
	case n < 11 && h.status != nil:
		o := h.named(name)
		delete(o, "spec")
		must.OK(h.t, unstructured.SetNestedField(o, h.number(), h.status...))
		h.send(http.MethodPatch, "/"+name+"/status"+query, types.ApplyYAMLPatchType, o)
	case n < 13:
		labels := object{pick(h, "a", "b"): pick[any](h, "1", "2", nil)}
		h.send(http.MethodPatch, "/"+name+"?fieldManager=patcher", types.MergePatchType, object{"metadata": object{"labels": labels}})
	case n < 14:
		h.send(http.MethodDelete, "/"+name, "", object{})
	default:
		o := h.configuration(name)
		path, value := pick(h, []string{"metadata", "uid"}, []string{"metadata", "resourceVersion"}, []string{"metadata", "name"}, []string{"kind"}), "1"
		must.OK(h.t, unstructured.SetNestedField(o, value, path...))
		h.send(http.MethodPatch, "/"+name+pick(h, query, query, ""), types.ApplyYAMLPatchType, o)
	}
}

func (h *history) number() any {
	n := 1 + h.IntN(2)
	if h.asText {
		return fmt.Sprint(n)
	}
	return int64(n)
}

// configuration has a map that is merged by key, a set, a list that is merged by UID, and the subject's content.
func (h *history) configuration(name string) object {
	o := h.named(name)
	set := func(value any, path ...string) { must.OK(h.t, unstructured.SetNestedField(o, value, path...)) }
	for range h.IntN(3) {
		set(pick(h, "1", "2"), "metadata", "labels", pick(h, "a", "b"))
	}
	if h.oneIn(4) {
		set([]any{pick(h, "example.com/a", "example.com/b")}, "metadata", "finalizers")
	}
	if h.oneIn(3) {
		set([]any{object{"apiVersion": "v1", "kind": "Node", "name": pick(h, "x", "y"), "uid": pick(h, "1", "2")}}, "metadata", "ownerReferences")
	}
	switch {
	case h.plural == "pods":
		set([]any{container(h.number())}, h.content...)
	case h.plural == "deployments" || h.oneIn(2): // left out, the replicas would get a default
		set(h.number(), h.content...)
	}
	return o
}

// appliedFields says what each applier owns. The other managers own the real server's defaults too, so they are left out.
func appliedFields(o object) (owned []string) {
	for _, entry := range (&unstructured.Unstructured{Object: o}).GetManagedFields() {
		if entry.Operation == "Apply" {
			owned = append(owned, fmt.Sprintf("%s/%s=%s", entry.Manager, entry.Subresource, must.Get(json.Marshal(entry.FieldsV1))))
		}
	}
	slices.Sort(owned)
	return owned
}
