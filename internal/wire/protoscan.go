package wire

import (
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
)

var errMalformed = errors.New("malformed protobuf")

// A scanner steps through the fields of a protobuf message.
type scanner struct {
	data []byte
	at   int
	err  error

	// The field that next stopped at.
	number   int
	wireType protowire.Type
	scalar   uint64
	from     int // its bytes are data[from:at]
}

func (s *scanner) bytes() []byte { return s.data[s.from:s.at] }

// is reports whether the present field has this number, and holds bytes or a message.
func (s *scanner) is(number int) bool {
	return s.number == number && s.wireType == protowire.BytesType
}

// A fieldSet has bit n%64 set for each field number n in it, so it may seem to have more.
type fieldSet uint64

func (f fieldSet) with(number int) fieldSet { return f | 1<<(number%64) }

// next moves to the next field, and reports whether there is one.
func (s *scanner) next() bool { return s.seek(^fieldSet(0)) }

// seek moves to the next field that is in wanted, and reports whether there is one.
//
// This loop is where the time goes. It handles the fields that are nearly all there
// are: a tag of up to two bytes, and then a length or a number of up to two.
func (s *scanner) seek(wanted fieldSet) bool {
	data, at := s.data, s.at
	for at < len(data) {
		tag, afterTag := shortVarint(data, at)
		value, end := shortVarint(data, afterTag)
		from, wireType := end, protowire.Type(tag&7)
		if wireType == protowire.BytesType {
			end += value
		}
		if tag < 8 || value < 0 || end > len(data) || wireType != protowire.BytesType && wireType != protowire.VarintType {
			if s.at = at; !s.nextInGeneral() {
				return false
			}
			if at = s.at; wanted&(1<<(s.number%64)) != 0 {
				return true
			}
			continue
		}
		if at = end; wanted&(1<<(tag>>3&63)) != 0 {
			s.number, s.wireType, s.scalar, s.from, s.at = tag>>3, wireType, uint64(value), from, end
			return true
		}
	}
	s.at = at
	return false
}

// shortVarint returns -1 for a varint that is longer than two bytes, or cut short.
func shortVarint(data []byte, at int) (value, end int) {
	if at < len(data) && data[at] < 0x80 {
		return int(data[at]), at + 1
	}
	if at+1 < len(data) && data[at+1] < 0x80 {
		return int(data[at]&0x7f) | int(data[at+1])<<7, at + 2
	}
	return -1, at
}

func (s *scanner) nextInGeneral() bool {
	number, wireType, n := protowire.ConsumeTag(s.data[s.at:])
	if n < 0 {
		return s.fail()
	}
	s.at += n
	s.number, s.wireType = int(number), wireType
	return s.value()
}

// value reads what follows a tag, or the next of a run of packed scalars.
func (s *scanner) value() bool {
	rest, n, size := s.data[s.at:], -1, 0
	switch s.wireType {
	case protowire.BytesType:
		var body []byte
		body, n = protowire.ConsumeBytes(rest)
		size = len(body)
	case protowire.VarintType:
		s.scalar, n = protowire.ConsumeVarint(rest)
	case protowire.Fixed64Type:
		s.scalar, n = protowire.ConsumeFixed64(rest)
	case protowire.Fixed32Type:
		var narrow uint32
		narrow, n = protowire.ConsumeFixed32(rest)
		s.scalar = uint64(narrow)
	default: // groups, which Kubernetes never uses
	}
	if n < 0 {
		return s.fail()
	}
	s.at += n
	s.from = s.at - size
	return true
}

func (s *scanner) fail() bool {
	s.err, s.at = errMalformed, len(s.data)
	return false
}

// runLength counts the present field and those of the same number that follow it at once.
func (s *scanner) runLength() int {
	ahead, count := *s, 1
	for ahead.again() {
		count++
	}
	return count
}

// again moves to the next field only if that has the same number, and reports whether it has.
func (s *scanner) again() bool {
	// A first byte that differs settles it, unless the field may be the same in another form.
	if s.at == len(s.data) || s.data[s.at] < 0x80 && int(s.data[s.at]>>3) != s.number {
		return false
	}
	at, number := s.at, s.number
	if s.next() && s.number == number {
		return true
	}
	s.at, s.number = at, number
	return false
}

// entry returns the key and the value of the present field, which is an entry of a map whose values are not numbers.
func (s *scanner) entry() (key, value []byte, err error) {
	if s.wireType != protowire.BytesType {
		return nil, nil, errWireType
	}
	inner := scanner{data: s.bytes()}
	for inner.next() {
		switch {
		case inner.is(1):
			key = inner.bytes()
		case inner.is(2):
			value = inner.bytes()
		case inner.number <= 2:
			return nil, nil, errWireType
		}
	}
	return key, value, inner.err
}

// pair returns fields 1 and 2 of a message, which is the shape of every envelope.
func pair(message []byte) (first, second []byte, err error) {
	s := scanner{data: message}
	for s.next() {
		switch {
		case s.is(1):
			first = s.bytes()
		case s.is(2):
			second = s.bytes()
		}
	}
	return first, second, s.err
}
