package compact

import (
	"math"
	"reflect"
	"strings"
	"time"
	"unsafe"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// window is how many bytes the strings of a copy are allocated in at a time. One allocation for each
// string is slow. One for all would make a program that keeps one string keep the whole object's worth.
const window = 512

// Read returns a pointer to a new value. The data must be what Append of this layout has written.
// The value's strings point into data.
func (l *Layout) Read(data string) any {
	return l.read(&reader{data: data, window: data})
}

// ReadBuffer is like [Layout.Read], but the value keeps nothing of the buffer, so that may be used again.
func (l *Layout) ReadBuffer(buffer []byte) any {
	return l.read(&reader{data: unsafe.String(unsafe.SliceData(buffer), len(buffer))})
}

func (l *Layout) read(r *reader) any {
	pointer := reflect.New(l.typ)
	r.value(l, pointer.UnsafePointer())
	return pointer.Interface()
}

type reader struct {
	data string
	at   int

	window      string // the part of data from windowStart on, in memory that never changes
	windowStart int

	quantity resource.Quantity // room for the element of a map
}

func (r *reader) number() uint64 {
	b := r.data[r.at]
	r.at++
	if b < 0x80 {
		return uint64(b)
	}
	return r.longNumber(b)
}

func (r *reader) longNumber(first byte) uint64 {
	n := uint64(first & 0x7f)
	for shift := 7; ; shift += 7 {
		b := r.data[r.at]
		r.at++
		n |= uint64(b&0x7f) << shift
		if b < 0x80 {
			return n
		}
	}
}

// textOf reads a string of this length.
func (r *reader) textOf(length uint64) string {
	start, end := r.at, r.at+int(length)
	r.at = end
	if end > r.windowStart+len(r.window) {
		r.window, r.windowStart = strings.Clone(r.data[start:min(max(end, start+window), len(r.data))]), start
	}
	return r.window[start-r.windowStart : end-r.windowStart]
}

func (r *reader) text() string { return r.textOf(r.number()) }

func (r *reader) bytesOf(length uint64) []byte {
	start := r.at
	r.at += int(length)
	return append([]byte{}, r.data[start:r.at]...)
}

// value fills in zeroed memory.
func (r *reader) value(l *Layout, base unsafe.Pointer) {
	for index := r.number(); index != 0; index = r.number() {
		f, first := &l.leaves[index-1], r.number()
		p := unsafe.Add(base, f.offset)
		switch f.kind {
		case kindString:
			*(*string)(p) = r.textOf(first)
		case kindBits8:
			*(*uint8)(p) = uint8(first)
		case kindBits16:
			*(*uint16)(p) = uint16(first)
		case kindBits32:
			*(*uint32)(p) = uint32(first)
		case kindBits64:
			*(*uint64)(p) = first
		case kindTime:
			t := time.Unix(int64(r.number()), int64(first>>1))
			if first&1 != 0 {
				t = t.UTC()
			}
			*(*time.Time)(p) = t
		case kindPointer:
			element := reflect.New(f.elem.typ).UnsafePointer()
			*(*unsafe.Pointer)(p) = element
			r.value(f.elem, element)
		case kindBytes:
			*(*[]byte)(p) = r.bytesOf(first)
		case kindSlice:
			r.slice(f, p, int(first))
		case kindStringMap:
			*(*map[string]string)(p) = r.stringMap(int(first))
		case kindResourceList:
			*(*corev1.ResourceList)(p) = r.resourceList(f, int(first))
		case kindJSONObject:
			*(*map[string]any)(p) = r.json().(map[string]any)
		case kindMap:
			reflect.NewAt(f.typ, p).Elem().Set(r.anyMap(f, int(first)))
		case kindJSON:
			*(*any)(p) = r.json()
		case kindMessage:
			_ = reflect.NewAt(f.typ, p).Interface().(message).Unmarshal(r.bytesOf(first)) // its own Marshal wrote these
		}
	}
}

func (r *reader) slice(f *leaf, p unsafe.Pointer, length int) {
	slice := (*sliceHeader)(p)
	switch {
	case length == 0:
		slice.data = reflect.MakeSlice(f.typ, 0, 0).UnsafePointer()
	case f.elem.typ.Kind() == reflect.String:
		slice.data = unsafe.Pointer(unsafe.SliceData(make([]string, length)))
	case length == 1:
		slice.data = reflect.New(f.elem.typ).UnsafePointer()
	default:
		reflect.NewAt(f.typ, p).Elem().Grow(length) // MakeSlice would allocate twice
	}
	slice.len, slice.cap = length, length
	for n := range uintptr(length) {
		r.value(f.elem, unsafe.Add(slice.data, n*f.elem.size))
	}
}

func (r *reader) stringMap(length int) map[string]string {
	m := make(map[string]string, length)
	for range length {
		key := r.text()
		m[key] = r.text()
	}
	return m
}

func (r *reader) resourceList(f *leaf, length int) corev1.ResourceList {
	m := make(corev1.ResourceList, length)
	for range length {
		name := corev1.ResourceName(r.text())
		r.quantity = resource.Quantity{}
		r.value(f.elem, unsafe.Pointer(&r.quantity))
		m[name] = r.quantity
	}
	return m
}

func (r *reader) anyMap(f *leaf, length int) reflect.Value {
	m := reflect.MakeMapWithSize(f.typ, length)
	key, element := reflect.New(f.typ.Key()).Elem(), reflect.New(f.elem.typ)
	for range length {
		key.SetString(r.text())
		element.Elem().SetZero()
		r.value(f.elem, element.UnsafePointer())
		m.SetMapIndex(key, element.Elem())
	}
	return m
}

func (r *reader) json() any {
	switch r.number() {
	case tagFalse:
		return false
	case tagTrue:
		return true
	case tagInteger:
		return int64(r.number())
	case tagFloat:
		return math.Float64frombits(r.number())
	case tagString:
		return r.text()
	case tagList:
		list := make([]any, r.number())
		for i := range list {
			list[i] = r.json()
		}
		return list
	case tagObject:
		length := r.number()
		object := make(map[string]any, length)
		for range length {
			key := r.text()
			object[key] = r.json()
		}
		return object
	default:
		return nil
	}
}
