package ctrlcache

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var rawPatchType = reflect.TypeOf(client.RawPatch("", nil))

// checkPatch refuses a patch that was computed from a partial object and would erase what that lacks.
func (p *partialKind) checkPatch(object client.Object, patch client.Patch) error {
	var rules strategicpatch.LookupPatchMeta // nil for a JSON merge patch
	switch {
	case reflect.TypeOf(patch) == rawPatchType, patch.Type() == types.ApplyPatchType: // see guardApplies
		return nil
	case patch == client.Merge:
		return p.refuse("patch", object, "client.Merge sends the empty fields too; use client.MergeFrom")
	case patch.Type() == types.StrategicMergePatchType:
		var err error
		rules, err = strategicpatch.NewPatchMetaFromStruct(object)
		if err != nil {
			return err
		}
	case patch.Type() != types.MergePatchType:
		return p.refuse("patch", object, "a patch of type "+string(patch.Type())+" cannot be checked; use client.MergeFrom or client.RawPatch")
	}

	data, err := patch.Data(object)
	if err != nil {
		return err
	}
	var changes map[string]any
	if err := json.Unmarshal(data, &changes); err != nil {
		return fmt.Errorf("ctrlcache: read the patch: %w", err)
	}
	if lost := erased(changes, p.fields, rules); lost != nil {
		return p.refuse("patch", object, fmt.Sprintf(
			"the patch replaces all of %s; add that path to Options.Only, or patch a whole object from the manager's GetAPIReader", lost))
	}
	return nil
}

// erased returns a field that the changes replace or remove as a whole, though it is not kept
// whole. It returns nil if there is none.
func erased(changes map[string]any, at field, rules strategicpatch.LookupPatchMeta) (lost *field) {
	if rules != nil && (changes["$retainKeys"] != nil || changes["$patch"] == "replace") {
		return &at
	}
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		child := at.child(name)
		if child.isWhole() || (rules != nil && strings.HasPrefix(name, "$")) { // the other directives erase nothing
			continue
		}
		switch value := changes[name].(type) {
		case nil:
			lost = &child
		case []any:
			lost = erasedInList(name, value, child, rules)
		case map[string]any:
			lost = erasedInObject(name, value, child, rules)
		}
		if lost != nil {
			return lost
		}
	}
	return nil
}

func erasedInObject(name string, changes map[string]any, at field, parent strategicpatch.LookupPatchMeta) *field {
	if parent == nil {
		return erased(changes, at, nil)
	}
	rules, tags, err := parent.LookupPatchMetadataForStruct(name)
	if err != nil || slices.Contains(tags.GetPatchStrategies(), "replace") {
		return &at
	}
	return erased(changes, at, rules)
}

// erasedInList accepts only a list that a strategic patch merges, element by element.
func erasedInList(name string, elements []any, at field, parent strategicpatch.LookupPatchMeta) *field {
	if parent == nil {
		return &at
	}
	rules, tags, err := parent.LookupPatchMetadataForSlice(name)
	if err != nil || !slices.Contains(tags.GetPatchStrategies(), "merge") {
		return &at
	}
	if !at.isDropped() && !at.child(tags.GetPatchMergeKey()).isWhole() {
		return &at // without their keys, the elements cannot be told apart
	}
	for _, element := range elements {
		if changes, ok := element.(map[string]any); ok {
			if lost := erased(changes, at, rules); lost != nil {
				return lost
			}
		}
	}
	return nil
}
