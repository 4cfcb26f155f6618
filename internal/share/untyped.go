package share

import (
	"maps"
	"math"
	"reflect"
	"slices"
)

// This file does for unstructured values what typed.go does for Go structs.

func isOpen(name string, settled []string) bool {
	return name != "kind" && name != "apiVersion" && !slices.Contains(settled, name)
}

func hasOpenMember(object map[string]any, settled []string) bool {
	for name := range object {
		if isOpen(name, settled) {
			return true
		}
	}
	return false
}

func shareUnstructured(own, peer map[string]any, settled []string) {
	for name := range own {
		switch {
		case !isOpen(name, settled):
		case name == "metadata":
			ownMetadata, _ := own[name].(map[string]any)
			peerMetadata, _ := peer[name].(map[string]any)
			adoptMember(ownMetadata, peerMetadata, "managedFields", 0)
		default:
			adoptMember(own, peer, name, 0)
		}
	}
}

func adoptMember(own, peer map[string]any, name string, depth int) {
	if value := own[name]; visitAny(&value, peer[name], adopting, depth)&gains != 0 {
		own[name] = value
	}
}

func visitAny(own *any, peer any, m mode, depth int) finding {
	switch value := (*own).(type) {
	case nil, bool, int64:
		return differsIf(*own != peer)
	case float64:
		other, ok := peer.(float64)
		return differsIf(!ok || math.Float64bits(value) != math.Float64bits(other))
	case string:
		if other, ok := peer.(string); ok {
			f := visitString(&value, other, looking)
			if f == gains && m == adopting {
				*own = peer
			}
			return f
		}
	case map[string]any:
		if other, ok := peer.(map[string]any); ok {
			f := visitUntypedMap(&value, other, m, depth)
			if f&gains != 0 && m == adopting {
				*own = value
			}
			return f
		}
	case []any:
		if _, ok := peer.([]any); ok {
			return visitUntypedList(own, peer, m, depth)
		}
	}
	return differs
}

func visitUntypedMap(own *map[string]any, peer map[string]any, m mode, depth int) finding {
	switch {
	case reflect.ValueOf(*own).UnsafePointer() == reflect.ValueOf(peer).UnsafePointer():
		return 0
	case *own == nil || peer == nil || depth == deepest:
		return differs
	}
	f := differsIf(len(*own) != len(peer))
	for name, value := range *own {
		other, ok := peer[name]
		if f |= differsIf(!ok) | visitAny(&value, other, looking, depth+1); looking.settles(f) {
			break
		}
	}
	switch {
	case f&differs == 0:
		if m == adopting {
			*own = peer
		}
		return gains
	case f&gains != 0 && m == adopting:
		*own = maps.Clone(*own)
		for name := range *own {
			adoptMember(*own, peer, name, depth+1)
		}
	}
	return f
}

// visitUntypedList takes the lists in their interfaces, since putting one there allocates.
func visitUntypedList(own *any, peer any, m mode, depth int) finding {
	a, b := (*own).([]any), peer.([]any)
	f := differsIf(len(a) != len(b) || (a == nil) != (b == nil) || cap(b) > len(b))
	common := min(len(a), len(b))
	switch {
	case common == 0 || &a[0] == &b[0]:
		return f
	case depth == deepest:
		return differs
	}
	for i := 0; i < common && !looking.settles(f); i++ {
		f |= visitAny(&a[i], b[i], looking, depth+1)
	}
	switch {
	case f&differs == 0:
		if m == adopting {
			*own = peer
		}
		return gains
	case f&gains != 0 && m == adopting:
		clone := slices.Clip(slices.Clone(a))
		for i := range common {
			visitAny(&clone[i], b[i], adopting, depth+1)
		}
		*own = clone
	}
	return f
}
