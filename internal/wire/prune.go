package wire

import (
	"fmt"
	"reflect"
)

// A shape says which parts of a JSON value are wanted. A nil shape wants all of it.
//
// JSON is decoded by copying out the wanted parts and handing those to the API
// server's own parser, so the result is exactly what that would make of the whole.
type shape struct {
	members map[string]*shape // of an object: the wanted ones
	open    bool              // members that are not named are wanted too,
	without string            // except for this one
	each    *shape            // if members is nil: of every element of an array or a map
}

// withoutManagedFields is the shape of a whole object that lacks them.
var withoutManagedFields = &shape{
	open:    true,
	members: map[string]*shape{"metadata": {open: true, without: "managedFields", members: map[string]*shape{}}},
}

type shaper map[reflect.Type]*shape

func (known shaper) shapeOf(t reflect.Type, path string) (*shape, error) {
	t = deref(t)
	if s, ok := known[t]; ok || readsOwnJSON(t) {
		return s, nil
	}
	known[t] = nil // a type that contains itself is taken whole from there on
	var (
		s   = &shape{}
		err error
	)
	switch t.Kind() {
	case reflect.Slice, reflect.Array, reflect.Map:
		if s.each, err = known.shapeOf(t.Elem(), path+"[]"); s.each == nil {
			return nil, err
		}
	case reflect.Struct:
		if s.members, err = known.membersOf(t, path); err != nil {
			return nil, err
		}
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128:
		return nil, fmt.Errorf("%s is of type %s, which JSON cannot fill", path, t)
	default:
		return nil, nil
	}
	known[t] = s
	return s, nil
}

func (known shaper) membersOf(t reflect.Type, path string) (map[string]*shape, error) {
	fields, err := namedFields(t)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	members := map[string]*shape{}
	for _, field := range fields {
		if !field.tagged {
			// Names are case-sensitive, so the field would stay empty without a word.
			return nil, fmt.Errorf("%s.%s needs a json tag with the field's name in the API", path, field.name)
		}
		if members[field.name], err = known.shapeOf(field.typ, path+"."+field.name); err != nil {
			return nil, err
		}
	}
	return members, nil
}

// prune appends the wanted parts of the value at the start of data to out, and returns the data after it.
func (s *shape) prune(out *[]byte, data []byte) ([]byte, error) {
	if s == nil || len(data) == 0 || data[0] != '{' && (data[0] != '[' || s.members != nil) {
		// Also a value of the wrong type, which the parser will name.
		value, rest, err := splitValue(data)
		*out = append(*out, value...)
		return rest, err
	}
	*out = append(*out, data[0])
	empty := len(*out)
	rest, err := elements(data, func(key, data []byte) ([]byte, error) {
		inner, wanted := s.member(key)
		if !wanted {
			_, rest, err := splitValue(data)
			return rest, err
		}
		if len(*out) > empty {
			*out = append(*out, ',')
		}
		if key != nil {
			*out = append(append(*out, key...), ':')
		}
		return inner.prune(out, data)
	})
	*out = append(*out, data[0]+2)
	return rest, err
}

func (s *shape) member(key []byte) (inner *shape, wanted bool) {
	if s.members == nil {
		return s.each, true
	}
	name := unquote(key)
	inner, wanted = s.members[string(name)]
	return inner, wanted || s.open && (s.without == "" || s.without != string(name))
}
