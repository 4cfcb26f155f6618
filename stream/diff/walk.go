package diff

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// A walker goes through two states of an object side by side, and collects the changes.
type walker struct {
	secret  bool
	listing bool // there is no old state, so every field is listed on its own
	changes Changes
	err     error
}

func (w *walker) compare(at *field, old, now any) {
	if at.filter.passesNone() {
		return
	}
	oldObject, wasObject := old.(object)
	nowObject, isObject := now.(object)
	oldList, wasList := old.([]any)
	nowList, isList := now.([]any)
	switch {
	case wasObject && (isObject || now == nil), isObject && old == nil:
		w.compareObjects(at, oldObject, nowObject)
	case wasList && (isList || now == nil), isList && old == nil:
		w.compareLists(at, oldList, nowList)
	case at.filter.passesWhole():
		if !reflect.DeepEqual(old, now) {
			w.report(at, old, now, false)
		}
	case old != nil && now != nil: // if the type has changed, either value may hold the fields that pass
		w.compare(at, old, nil)
		w.compare(at, nil, now)
	}
}

func (w *walker) compareObjects(at *field, old, now object) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(now))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		w.compare(at.member(name), old[name], now[name])
	}
}

func (w *walker) compareLists(at *field, old, now []any) {
	if !at.filter.asksForPositions() {
		if key := mergeKeyOf(at, old, now); key != nil {
			w.compareByKey(at, old, now, key)
			return
		}
		// With the common end set aside, one element that is inserted or removed is one change.
		for len(old) != len(now) && min(len(old), len(now)) > 0 && reflect.DeepEqual(old[len(old)-1], now[len(now)-1]) {
			old, now = old[:len(old)-1], now[:len(now)-1]
		}
	}
	for i := range max(len(old), len(now)) {
		switch {
		case i >= len(now):
			w.compareWhole(at.element(i, old[i], nil), old[i], nil)
		case i >= len(old):
			w.compareWhole(at.element(i, now[i], nil), nil, now[i])
		default:
			w.compare(at.element(i, now[i], nil), old[i], now[i])
		}
	}
}

func (w *walker) compareByKey(at *field, old, now []any, key []string) {
	oldIndex, nowIndex := indexByLabel(old, key), indexByLabel(now, key)
	var oldOrder, nowOrder []string // of the elements that both lists have
	for i, element := range old {
		label := labelOf(element, key)
		if _, kept := nowIndex[label]; kept {
			oldOrder = append(oldOrder, label)
		} else {
			w.compareWhole(at.element(i, element, key), element, nil)
		}
	}
	for i, element := range now {
		label := labelOf(element, key)
		if before, kept := oldIndex[label]; kept {
			nowOrder = append(nowOrder, label)
			w.compare(at.element(i, element, key), old[before], element)
		} else {
			w.compareWhole(at.element(i, element, key), nil, element)
		}
	}
	if at.filter.passesWhole() && !slices.Equal(oldOrder, nowOrder) {
		w.report(at, oldOrder, nowOrder, true)
	}
}

// compareWhole makes one change of an element that has come or gone.
func (w *walker) compareWhole(at *field, old, now any) {
	if at.filter.passesWhole() && !w.listing && (old != nil || now != nil) {
		w.report(at, old, now, false)
	} else {
		w.compare(at, old, now)
	}
}

func (w *walker) report(at *field, old, now any, reordered bool) {
	c := Change{Path: at.spell(), Reordered: reordered, Hidden: w.secret && !at.isPublic() || at.name == corev1.LastAppliedConfigAnnotation}
	if !c.Hidden {
		c.Old, c.New = w.encode(at, old), w.encode(at, now)
	}
	if now != nil && !reordered { // nobody owns an absent field, or an order
		c.Writer = at.writer()
	}
	w.changes = append(w.changes, c)
}

func (w *walker) encode(at *field, value any) json.RawMessage {
	if value == nil {
		return nil
	}
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		w.err = cmp.Or(w.err, fmt.Errorf("diff: cannot write %q as JSON: %w", at.spell(), err))
	}
	return bytes.TrimSpace(data.Bytes())
}
