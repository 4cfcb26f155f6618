package main

import (
	"encoding/json"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// A change is one field whose value differs. A nil value is an absent field.
type change struct {
	path     fieldPath // valid only until the next change is yielded
	old, now any
}

// changes yields the differences between two decoded JSON values, in the order of their paths.
// Absent, null and empty count alike.
func changes(old, now any) iter.Seq[change] {
	return func(yield func(change) bool) { walk(&fieldPath{}, old, now, yield) }
}

// walk keeps one path for the whole object, and spells none. Spelling the path of every
// field would cost the square of the object's depth.
func walk(path *fieldPath, old, now any, yield func(change) bool) bool {
	descend := func(step pathStep, old, now any) bool {
		*path = append(*path, step)
		more := walk(path, old, now, yield)
		*path = (*path)[:len(*path)-1]
		return more
	}
	oldMap, wasMap := old.(map[string]any)
	nowMap, isMap := now.(map[string]any)
	oldList, wasList := old.([]any)
	nowList, isList := now.([]any)
	switch {
	case wasMap && (isMap || now == nil), isMap && old == nil:
		keys := slices.AppendSeq(slices.Collect(maps.Keys(oldMap)), maps.Keys(nowMap))
		slices.Sort(keys)
		for _, key := range slices.Compact(keys) {
			if !descend(pathStep{key: key, index: -1}, oldMap[key], nowMap[key]) {
				return false
			}
		}
		return true
	case wasList && (isList || now == nil), isList && old == nil:
		for i := range max(len(oldList), len(nowList)) {
			if !descend(pathStep{index: i}, element(oldList, i), element(nowList, i)) {
				return false
			}
		}
		return true
	case !wasMap && !wasList && old == now:
		return true
	default:
		return yield(change{*path, old, now})
	}
}

func element(list []any, i int) any {
	if i < len(list) {
		return list[i]
	}
	return nil
}

func formatValue(value any) string {
	switch value := value.(type) {
	case nil:
		return "<none>"
	case string:
		if value != "" && !strings.ContainsAny(value, ` ,"`) {
			return value
		}
		return strconv.Quote(value)
	default:
		data, _ := json.Marshal(value) // it came from JSON
		return string(data)
	}
}

// describeChanges names the fields that differ, with their values unless those are secret.
// If old is nil, it lists the fields of now.
func describeChanges(old, now any, secret bool) string {
	const mostFields = 6
	var parts []string
	more := 0
	for c := range changes(old, now) {
		switch {
		case c.path.isBookkeeping():
		case len(parts) == mostFields:
			more++
		case secret && !c.path.isPublic(), slices.ContainsFunc(c.path, isLastApplied):
			parts = append(parts, c.path.String()+" (hidden)")
		case old == nil:
			parts = append(parts, c.path.String()+"="+shorten(formatValue(c.now), valueWidth))
		default:
			parts = append(parts, c.path.String()+": "+contrast(formatValue(c.old), formatValue(c.now)))
		}
	}
	if more > 0 {
		parts = append(parts, "and "+strconv.Itoa(more)+" more")
	}
	if parts == nil && old != nil {
		for c := range changes(old, now) {
			return c.path.String()
		}
	}
	return strings.Join(parts, ", ")
}

const valueWidth = 60

// contrast shortens two values so that their first difference stays in sight, as with the tag of a long image.
func contrast(old, now string) string {
	const context = 20
	before, after := []rune(old), []rune(now)
	same := 0
	for same < min(len(before), len(after)) && before[same] == after[same] {
		same++
	}
	if same > context && max(len(before), len(after)) > valueWidth {
		old, now = "…"+string(before[same-context:]), "…"+string(after[same-context:])
	}
	return shorten(old, valueWidth) + " → " + shorten(now, valueWidth)
}

// mayBeSecret is true of a Secret, and of a recorded object that has data but does not name its kind.
func mayBeSecret(o object) bool {
	kind, _ := o["kind"].(string)
	return strings.EqualFold(kind, "Secret") || kind == "" && (o["data"] != nil || o["stringData"] != nil)
}
