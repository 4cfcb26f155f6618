package wire

import (
	"bytes"
	"reflect"
	"slices"
	"unsafe"

	"k8s.io/apimachinery/pkg/api/resource"
)

// A map cannot be copied cheaply, so its entries are collected, and a new map is made only if one differs.

type entry[V any] struct {
	key   []byte
	value V
}

// A stack has the entries of the maps that are being decoded, one inside the other.
type stack[V any] []entry[V]

// release forgets the entries, which point into the input, and keeps only a little room.
func (s *stack[V]) release() {
	const mostKept = 128
	if cap(*s) > mostKept {
		*s = nil
	}
	clear((*s)[:cap(*s)])
	*s = (*s)[:0]
}

// A mapBuilder decodes one of the usual maps without reflection. A named string type makes no difference to a map's memory.
type mapBuilder[V any] struct {
	base    map[string]V
	stack   *stack[V]
	from    int // where its entries start
	differs bool
}

func (s *stack[V]) open(base map[string]V) mapBuilder[V] {
	return mapBuilder[V]{base: base, stack: s, from: len(*s)}
}

// add takes the next entry, and whether the base has the same one.
func (m *mapBuilder[V]) add(d *Decoder, key []byte, value V, same bool) error {
	top := len(*m.stack)
	*m.stack = append(*m.stack, entry[V]{})
	added := &(*m.stack)[top] // filling it in place is faster than copying one
	added.key, added.value = key, value
	m.differs = m.differs || !same
	return d.spendOnEntry(top-m.from, stringEntrySize+unsafe.Sizeof(value))
}

// close returns the base if that has the same entries.
func (m *mapBuilder[V]) close(d *Decoder) (result map[string]V, same bool) {
	entries := (*m.stack)[m.from:]
	*m.stack = (*m.stack)[:m.from]
	if !m.differs && m.base != nil && len(entries) == len(m.base) && distinct(entries) {
		return m.base, true
	}
	result = make(map[string]V, len(entries))
	for i := range entries {
		result[d.strings.intern(entries[i].key)] = entries[i].value
	}
	return result, false
}

// store closes the map, and puts it in its place.
func (m *mapBuilder[V]) store(d *Decoder, b *block, offset uintptr) {
	if result, same := m.close(d); !same {
		*(*map[string]V)(d.write(b, offset)) = result
	}
}

// distinct reports whether no key comes twice. It may say no for a large map that is not sorted, which servers do not send.
func distinct[V any](entries []entry[V]) bool {
	const mostUnsorted = 64
	if len(entries) > mostUnsorted {
		for i := 1; i < len(entries); i++ {
			if bytes.Compare(entries[i-1].key, entries[i].key) >= 0 {
				return false
			}
		}
		return true
	}
	var hashes fieldMarks
	for i := range entries {
		key := entries[i].key
		hash := uint8(hashName(key))
		if hashes.has(hash) && slices.ContainsFunc(entries[:i], func(e entry[V]) bool { return bytes.Equal(e.key, key) }) {
			return false
		}
		hashes.add(hash)
	}
	return true
}

func (d *Decoder) addString(m *mapBuilder[string], key, text []byte) error {
	value, has := m.base[string(key)]
	if value != string(text) {
		value, has = d.strings.intern(text), false
	}
	return m.add(d, key, value, has)
}

func (d *Decoder) addBytes(m *mapBuilder[[]byte], key, data []byte) error {
	value := m.base[string(key)]
	same := sameBytes(value, data)
	if !same {
		value = cloneBytes(data)
	}
	return m.add(d, key, value, same)
}

// addQuantity may share a Quantity, since the readers of a map get copies of its values.
func (d *Decoder) addQuantity(m *mapBuilder[resource.Quantity], key []byte, q resource.Quantity) error {
	old, has := m.base[string(key)]
	return m.add(d, key, q, has && old == q)
}

// A reflectedMap decodes any other map. It is always built, and dropped if the base has the same entries.
type reflectedMap struct {
	base, built reflect.Value
	key, value  reflect.Value
	slot        block // the memory of value
	differs     bool
}

func openMap(n *node, b *block, offset uintptr) reflectedMap {
	return reflectedMap{
		base: reflect.NewAt(n.typ, b.read(offset)).Elem(), built: reflect.MakeMap(n.typ),
		key: reflect.New(n.typ.Key()).Elem(), value: reflect.New(n.typ.Elem()).Elem(),
	}
}

// begin prepares the slot for the value of a key. Decode the value into it, and then call end.
func (m *reflectedMap) begin(d *Decoder, key []byte) error {
	m.key.SetString(d.strings.intern(key))
	old := m.base.MapIndex(m.key)
	m.slot = block{at: m.value.Addr().UnsafePointer(), changed: !old.IsValid(), blank: !old.IsValid()}
	if old.IsValid() {
		m.value.Set(old)
	} else {
		m.value.SetZero()
	}
	return d.spendOnEntry(m.built.Len(), anySize+m.value.Type().Size())
}

func (m *reflectedMap) end() {
	m.built.SetMapIndex(m.key, m.value)
	m.differs = m.differs || m.slot.changed
}

// store puts the map in its place. One without entries is nil, unless keepEmpty is set.
func (m *reflectedMap) store(d *Decoder, b *block, offset uintptr, keepEmpty bool) {
	switch {
	case m.built.Len() == 0 && !keepEmpty:
		set(d, b, offset, unsafe.Pointer(nil))
	case m.differs || m.base.IsNil() || m.base.Len() != m.built.Len():
		set(d, b, offset, m.built.UnsafePointer())
	}
}
