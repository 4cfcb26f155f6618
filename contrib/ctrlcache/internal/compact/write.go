package compact

import (
	"encoding/binary"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	// deepest is far deeper than any API object. It ends a cycle.
	deepest = 200

	// largest is the size beyond which a value is mostly long strings, which no form makes smaller.
	largest = 256 << 10
)

// ErrUnsupported is the error for a value that cannot be written, or that is too large to gain from it.
var ErrUnsupported = errors.New("the value has no compact form")

// Sizes say what a value is made of, in bytes.
type Sizes struct {
	// Strings are what a deep copy shares with its original.
	Strings int

	// Mutable is about what a deep copy allocates: structs, slices and maps.
	Mutable int
}

// Append writes the value that pointer points to, which must be of the layout's type.
func (l *Layout) Append(to []byte, pointer any) ([]byte, Sizes, error) {
	v := reflect.ValueOf(pointer)
	if v.Kind() != reflect.Pointer || v.IsNil() || v.Type().Elem() != l.typ {
		return to, Sizes{}, ErrUnsupported
	}
	w := writer{out: to}
	w.value(l, v.UnsafePointer())
	if w.failed {
		return to, Sizes{}, ErrUnsupported
	}
	return w.out, w.sizes, nil
}

// smallestMap is about the memory of a map that has up to eight entries.
const smallestMap = 320

type writer struct {
	out    []byte
	sizes  Sizes
	depth  int
	failed bool

	quantity resource.Quantity // room for the element of a map, which has no address of its own
}

// sliceHeader is how any slice is laid out in memory.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

func (w *writer) number(n uint64) {
	if n < 0x80 {
		w.out = append(w.out, byte(n))
		return
	}
	w.out = binary.AppendUvarint(w.out, n)
}

// begin starts the leaf with this index.
func (w *writer) begin(index int, first uint64) {
	w.number(uint64(index + 1))
	w.number(first)
}

func (w *writer) text(s string) {
	w.sizes.Strings += len(s)
	w.raw(s)
}

func (w *writer) bytes(b []byte) {
	w.sizes.Mutable += len(b)
	w.raw(unsafe.String(unsafe.SliceData(b), len(b)))
}

// beginMap follows the number of the leaf, or the tag.
func (w *writer) beginMap(length int) {
	w.sizes.Mutable += smallestMap * (1 + length/8)
	w.number(uint64(length))
}

func (w *writer) raw(s string) {
	if len(w.out)+len(s) > largest {
		w.failed = true
		return
	}
	w.number(uint64(len(s)))
	w.out = append(w.out, s...)
}

func (w *writer) value(l *Layout, base unsafe.Pointer) {
	if w.failed || w.depth > deepest || len(w.out) > largest {
		w.failed = true
		return
	}
	w.sizes.Mutable += int(l.size)
	w.depth++
	for i := range l.leaves {
		f := &l.leaves[i]
		p := unsafe.Add(base, f.offset)
		var bits uint64
		switch f.kind {
		case kindString:
			if s := *(*string)(p); s != "" {
				w.number(uint64(i + 1))
				w.text(s)
			}
		case kindBits8:
			bits = uint64(*(*uint8)(p))
		case kindBits16:
			bits = uint64(*(*uint16)(p))
		case kindBits32:
			bits = uint64(*(*uint32)(p))
		case kindBits64:
			bits = *(*uint64)(p)
		case kindTime:
			w.time(i, *(*time.Time)(p))
		case kindMessage, kindZero:
			w.opaque(i, f, p)
		default: // the first word of each of the others is nil if the whole is
			if *(*unsafe.Pointer)(p) != nil {
				w.reference(i, f, p)
			}
		}
		if bits != 0 {
			w.begin(i, bits)
		}
	}
	w.out = append(w.out, 0)
	w.depth--
}

// A time's first number has its nanoseconds, and in its lowest bit whether it is in UTC.
func (w *writer) time(index int, t time.Time) {
	if t == (time.Time{}) { //nolint:staticcheck // the copy must be identical, not only the same instant
		return
	}
	local, first := time.Unix(t.Unix(), int64(t.Nanosecond())), uint64(t.Nanosecond())<<1
	switch t {
	case local:
	case local.UTC():
		first |= 1
	default: // it has another zone, or a reading of the monotonic clock
		w.failed = true
	}
	w.begin(index, first)
	w.number(uint64(t.Unix()))
}

func (w *writer) opaque(index int, f *leaf, p unsafe.Pointer) {
	v := reflect.NewAt(f.typ, p)
	if v.Elem().IsZero() {
		return
	}
	if f.kind == kindZero {
		w.failed = true
		return
	}
	encoded, err := v.Interface().(message).Marshal()
	w.failed = w.failed || err != nil
	w.number(uint64(index + 1))
	w.bytes(encoded)
}

// reference writes a leaf that is not nil.
func (w *writer) reference(index int, f *leaf, p unsafe.Pointer) {
	var room [16]string
	switch f.kind {
	case kindPointer:
		w.begin(index, 0)
		w.value(f.elem, *(*unsafe.Pointer)(p))
	case kindBytes:
		w.number(uint64(index + 1))
		w.bytes(*(*[]byte)(p))
	case kindSlice:
		slice := (*sliceHeader)(p)
		w.begin(index, uint64(slice.len))
		for n := range uintptr(slice.len) {
			w.value(f.elem, unsafe.Add(slice.data, n*f.elem.size))
		}
	case kindStringMap:
		m := *(*map[string]string)(p)
		w.number(uint64(index + 1))
		w.beginMap(len(m))
		for _, key := range sortedKeys(room[:0], m) {
			w.text(key)
			w.text(m[key])
		}
	case kindResourceList:
		var names [8]corev1.ResourceName
		m := *(*corev1.ResourceList)(p)
		w.number(uint64(index + 1))
		w.beginMap(len(m))
		for _, name := range sortedKeys(names[:0], m) {
			w.text(string(name))
			w.quantity = m[name]
			w.value(f.elem, unsafe.Pointer(&w.quantity))
		}
	case kindJSONObject:
		w.begin(index, 0)
		w.json(*(*map[string]any)(p))
	case kindMap:
		w.anyMap(index, f, reflect.NewAt(f.typ, p).Elem())
	case kindJSON:
		w.begin(index, 0)
		w.json(*(*any)(p))
	}
}

func sortedKeys[K ~string, V any](room []K, m map[K]V) []K {
	for key := range m {
		room = append(room, key)
	}
	slices.Sort(room)
	return room
}

func (w *writer) anyMap(index int, f *leaf, m reflect.Value) {
	w.number(uint64(index + 1))
	w.beginMap(m.Len())
	keys := m.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	element := reflect.New(f.elem.typ)
	for _, key := range keys {
		w.text(key.String())
		element.Elem().Set(m.MapIndex(key))
		w.value(f.elem, element.UnsafePointer())
	}
}

// The tags of JSON values.
const (
	tagNull = iota
	tagFalse
	tagTrue
	tagInteger
	tagFloat
	tagString
	tagList
	tagObject
)

func (w *writer) json(value any) {
	if w.failed || w.depth > deepest || len(w.out) > largest {
		w.failed = true
		return
	}
	w.depth++
	switch value := value.(type) {
	case nil:
		w.number(tagNull)
	case bool:
		if value {
			w.number(tagTrue)
		} else {
			w.number(tagFalse)
		}
	case int64:
		w.number(tagInteger)
		w.number(uint64(value))
	case float64:
		w.number(tagFloat)
		w.number(math.Float64bits(value))
	case string:
		w.number(tagString)
		w.text(value)
	case []any:
		w.failed = w.failed || value == nil // no decoder gives that
		w.number(tagList)
		w.number(uint64(len(value)))
		for _, element := range value {
			w.json(element)
		}
	case map[string]any:
		w.failed = w.failed || value == nil
		w.number(tagObject)
		w.beginMap(len(value))
		var room [16]string
		for _, key := range sortedKeys(room[:0], value) {
			w.text(key)
			w.json(value[key])
		}
	default:
		w.failed = true
	}
	w.depth--
}
