package wire

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/base64"
	"encoding/json"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"

	"github.com/kubestream/kubestream/internal/fieldpath"
)

func skipJSON(d *Decoder, _ reflect.Value) error {
	d.json.skip()
	return nil
}

// jsonStandard leaves a value to the API server's own parser. That may hand parts of it to a user's methods, so it gets a copy.
func jsonStandard(d *Decoder, dst reflect.Value) error {
	value, err := d.takeVetted(dst.Type())
	if err != nil {
		return err
	}
	return kjson.UnmarshalCaseSensitivePreserveInts(bytes.Clone(value), dst.Addr().Interface())
}

// takeVetted consumes a value that other code is to decode into a t.
func (d *Decoder) takeVetted(t reflect.Type) ([]byte, error) {
	d.json.peek()
	start := d.json.at
	d.vet(t)
	return d.json.data[start:d.json.at], d.json.err
}

// jsonUnusual is for a type that only the standard parser can fill.
func jsonUnusual(t reflect.Type, selected *fieldpath.Set) jsonFunc {
	return afterwards(t, selected, jsonStandard)
}

// jsonItself is for a type that has an UnmarshalJSON method.
func jsonItself(t reflect.Type, selected *fieldpath.Set) jsonFunc {
	opaque := t == fieldsType // only stores its bytes, and checking them would take longer than all else
	return afterwards(t, selected, func(d *Decoder, dst reflect.Value) error {
		value, err := d.takeVetted(t)
		if err != nil {
			return err
		}
		if !opaque && !json.Valid(value) {
			return errBadJSON
		}
		return dst.Addr().Interface().(json.Unmarshaler).UnmarshalJSON(lend(t, value))
	})
}

// afterwards adds what the plan must still do when other code has decoded a whole value.
func afterwards(t reflect.Type, selected *fieldpath.Set, decode jsonFunc) jsonFunc {
	unsharable := writesWhenRead(t, map[reflect.Type]bool{})
	return func(d *Decoder, dst reflect.Value) error {
		if unsharable {
			d.unsharable++
		}
		err := decode(d, dst)
		trimInside(dst, selected)
		return err
	}
}

func jsonString(d *Decoder, dst reflect.Value) error {
	if d.json.peek() != '"' {
		return jsonStandard(d, dst)
	}
	dst.SetString(d.strings.intern(d.json.text()))
	return nil
}

func jsonText(d *Decoder, dst reflect.Value) error {
	if d.json.peek() != '"' {
		return jsonStandard(d, dst)
	}
	return dst.Addr().Interface().(encoding.TextUnmarshaler).UnmarshalText(lend(dst.Type(), d.json.text()))
}

func jsonBytes(d *Decoder, dst reflect.Value) error {
	if d.json.peek() != '"' {
		return jsonStandard(d, dst)
	}
	data, err := base64.StdEncoding.AppendDecode([]byte{}, d.json.text())
	dst.SetBytes(data)
	return err
}

func jsonTime(d *Decoder, dst reflect.Value) error {
	into := dst.Addr().Interface().(*metav1.Time)
	if d.json.peek() != '"' {
		return into.UnmarshalJSON(d.json.skip())
	}
	parsed, err := time.Parse(time.RFC3339, string(d.json.text()))
	into.Time = parsed.Local()
	return err
}

func jsonBool(d *Decoder, dst reflect.Value) error {
	next := d.json.peek()
	if !d.json.word("true") && !d.json.word("false") {
		return jsonStandard(d, dst)
	}
	dst.SetBool(next == 't')
	return nil
}

func jsonInt(d *Decoder, dst reflect.Value) error {
	d.json.peek()
	start := d.json.at
	n, ok := d.json.integer()
	if !ok || dst.OverflowInt(n) {
		d.json.at = start
		return jsonStandard(d, dst)
	}
	dst.SetInt(n)
	return nil
}

func jsonPointer(elem jsonFunc) jsonFunc {
	return func(d *Decoder, dst reflect.Value) error {
		if d.json.peek() == 'n' && d.json.word("null") {
			dst.SetZero()
			return nil
		}
		if err := d.allocate(dst); err != nil {
			return err
		}
		return elem(d, dst.Elem())
	}
}

type jsonMember struct {
	name   string
	index  []int
	decode jsonFunc
}

func jsonStruct(members map[string]*jsonMember) jsonFunc {
	return func(d *Decoder, dst reflect.Value) error {
		c := &d.json
		if c.peek() != '{' {
			return jsonStandard(d, dst)
		}
		for more := c.enter('}'); more; more = c.next('}') {
			member := members[string(c.key())]
			if member == nil {
				c.skip()
				continue
			}
			if err := member.decode(d, dst.FieldByIndex(member.index)); err != nil {
				return inField(member.name, err)
			}
		}
		return nil
	}
}

func jsonList(elements choice[int, jsonFunc]) jsonFunc {
	return func(d *Decoder, dst reflect.Value) error {
		c := &d.json
		if c.peek() != '[' {
			return jsonStandard(d, dst)
		}
		dst.SetLen(0)
		for more := c.enter(']'); more; more = c.next(']') {
			n := dst.Len()
			if err := d.spend(1, dst.Type().Elem().Size()); err != nil {
				return err
			}
			dst.Grow(1)
			dst.SetLen(n + 1)
			if err := elements.of(n)(d, dst.Index(n)); err != nil {
				return err
			}
		}
		if dst.IsNil() {
			dst.Set(reflect.MakeSlice(dst.Type(), 0, 0))
		}
		if d.plan.whole {
			dst.SetCap(dst.Len()) // a list with spare room cannot be shared
		}
		return nil
	}
}

// jsonStringMap is jsonMap for labels and annotations, without the cost of reflection.
func jsonStringMap(d *Decoder, dst reflect.Value) error {
	c := &d.json
	if c.peek() != '{' {
		return jsonStandard(d, dst)
	}
	entries := dst.Addr().Interface().(*map[string]string)
	if *entries == nil {
		if err := d.spend(1, mapSize); err != nil {
			return err
		}
		*entries = map[string]string{}
	}
	for more := c.enter('}'); more; more = c.next('}') {
		if err := d.spendOnEntry(len(*entries), stringEntrySize); err != nil {
			return err
		}
		key := d.strings.intern(c.key())
		if c.peek() == '"' {
			(*entries)[key] = d.strings.intern(c.text())
			continue
		}
		(*entries)[key] = ""
		if err := jsonStandard(d, reflect.ValueOf(new(string)).Elem()); err != nil {
			return err
		}
	}
	return nil
}

func jsonMap(t reflect.Type, values choice[string, jsonFunc]) jsonFunc {
	entryType := entryOf(t)
	return func(d *Decoder, dst reflect.Value) error {
		c := &d.json
		if c.peek() != '{' {
			return jsonStandard(d, dst)
		}
		if dst.IsNil() && values.others != nil { // a map that is left with none of its keys is nil in protobuf too
			if err := d.spend(1, mapSize); err != nil {
				return err
			}
			dst.Set(reflect.MakeMap(t))
		}
		entry := d.borrow(entryType)
		defer d.giveBack(entry)
		for more := c.enter('}'); more; more = c.next('}') {
			key := d.strings.intern(c.key())
			decode := values.of(key)
			if decode == nil {
				c.skip()
				continue
			}
			entry.SetZero()
			entry.Field(0).SetString(key)
			before := d.unsharable
			if err := cmp.Or(d.spendOnEntry(dst.Len(), entryType.Size()), decode(d, entry.Field(1))); err != nil {
				return err
			}
			d.putEntry(dst, entry, before, 0)
		}
		return nil
	}
}
