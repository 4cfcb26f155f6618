package diff

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// builtInKeys are the merge keys of the built-in lists that are not merged by "name". They serve
// objects without managed fields, such as those that kubectl prints.
var builtInKeys = map[string][][]string{
	"addresses":                            {{"type"}, {"ip"}, {"address", "type"}},
	"conditions":                           {{"type"}},
	"healthConditions":                     {{"status"}},
	"hostAliases":                          {{"ip"}},
	"hostIPs":                              {{"ip"}},
	"nodeAllocatableResourceClaimStatuses": {{"resourceClaimName"}},
	"ownerReferences":                      {{"uid"}},
	"podIPs":                               {{"ip"}},
	"ports":                                {{"containerPort"}, {"containerPort", "protocol"}, {"port"}, {"port", "protocol"}},
	"reservedFor":                          {{"uid"}},
	"topologySpreadConstraints":            {{"topologyKey"}, {"topologyKey", "whenUnsatisfiable"}},
	"volumeDevices":                        {{"devicePath"}},
	"volumeMounts":                         {{"mountPath"}},
}

// mergeKeyOf returns the members that identify each element of a list in both of its states, or nil.
func mergeKeyOf(list *field, old, now []any) []string {
	candidates := slices.Concat([][]string{list.managedKey()}, builtInKeys[list.name], [][]string{{"name"}})
	for _, key := range candidates {
		if key != nil && identifies(key, old) && identifies(key, now) {
			return key
		}
	}
	return nil
}

// managedKey returns the merge key that the managed fields use for a list. They have it from the
// server's schema, so it is right for custom resources too.
func (f *field) managedKey() []string {
	var longest []string // an element's key lacks the optional members that the element lacks
	for _, c := range f.claimed() {
		for step := range c.fields {
			var members object
			if text, ok := strings.CutPrefix(step, "k:"); !ok || json.Unmarshal([]byte(text), &members) != nil {
				continue
			}
			if key := slices.Sorted(maps.Keys(members)); len(key) > len(longest) || len(key) == len(longest) && slices.Compare(key, longest) < 0 {
				longest = key
			}
		}
	}
	return longest
}

func identifies(key []string, list []any) bool {
	index := indexByLabel(list, key)
	_, unlabelled := index[""]
	return !unlabelled && len(index) == len(list)
}

func indexByLabel(list []any, key []string) map[string]int {
	index := make(map[string]int, len(list))
	for i, element := range list {
		index[labelOf(element, key)] = i
	}
	return index
}

// labelOf spells an element's key, as in "port=53,protocol=UDP". It is empty if the element lacks the key's first member.
func labelOf(element any, key []string) string {
	if scalarIn(element, key[0]) == nil {
		return ""
	}
	var parts []string
	for _, name := range key {
		if value := scalarIn(element, name); value != nil {
			parts = append(parts, fmt.Sprint(name, "=", value))
		}
	}
	return strings.Join(parts, ",")
}

// scalarIn returns a member of an element, unless that member is an object or a list.
func scalarIn(element any, name string) any {
	members, _ := element.(object)
	switch value := members[name].(type) {
	case object, []any:
		return nil
	default:
		return value
	}
}
