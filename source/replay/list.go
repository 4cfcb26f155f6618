package replay

import (
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source"
)

// list returns the wanted items of a List, and its end. A List of other kinds gives nothing.
func (p *parser) list(v value, h header) ([]entry, error) {
	entries, kinds, err := p.items(v, h)
	switch {
	case err != nil, h.Metadata != nil && h.Metadata.Continue != "":
		return entries, err // after a page, the list goes on in the next value
	case h.itemKind().name != "":
		if accepted, err := p.kinds.accepts(h.itemKind()); !accepted {
			return nil, err
		}
	case len(v.items) > 0 && !p.kinds.coversWanted(kinds, len(entries) > 0):
		return nil, nil
	}
	// The objects of a chart have never been on a server, and their List only groups them.
	manifests := h.Metadata == nil && len(entries) > 0 && !slices.ContainsFunc(entries, func(e entry) bool { return e.Cursor != "" || e.UID != "" })
	end := entry{wholeList: !manifests, hadItems: len(v.items) > 0}
	end.Op = source.ListEnd
	if h.Metadata != nil {
		end.Cursor = h.Metadata.ResourceVersion
	}
	return append(entries, end), nil
}

// items returns the entries of the wanted items, and the kinds of all.
func (p *parser) items(v value, list header) (entries []entry, kinds map[kind]bool, err error) {
	kinds = map[kind]bool{}
	headers, faults := make([]header, len(v.items)), make([]error, len(v.items))
	for i := range v.items {
		h, item := &headers[i], &v.items[i]
		*h, faults[i] = readHeader(item.json)
		if name := list.itemKind().name; name != "" && h.named() && h.Kind == "" {
			// The server leaves these out of a list's items.
			h.Kind, h.APIVersion = name, list.APIVersion
			typed, _ := json.Marshal(metav1.TypeMeta{Kind: name, APIVersion: list.APIVersion})
			item.json = slices.Concat(item.json[:len(item.json)-1], []byte(","), typed[1:])
		}
		if h.Kind == "" && !list.isEnvelope() {
			h.Kind = list.Kind // or the items of a misspelt list would pass for the wanted kind
		}
		kinds[h.kind()] = true
	}
	if err := p.kinds.checkOneAmong(kinds); err != nil {
		return nil, nil, err
	}
	for i, item := range v.items {
		wanted, err := p.object(source.Put, item.json, headers[i], faults[i])
		if err != nil && item.line == 0 {
			return entries, kinds, fmt.Errorf("item %d: %w", i+1, err)
		}
		if err != nil {
			return entries, kinds, fmt.Errorf("item %d, which ends at line %d: %w", i+1, item.line, err)
		}
		for _, e := range wanted {
			e.continues = true
			entries = append(entries, e)
		}
	}
	return entries, kinds, nil
}
