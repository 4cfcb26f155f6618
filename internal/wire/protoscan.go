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

// next moves to the next field, and reports whether there is one.
func (s *scanner) next() bool {
	if s.at >= len(s.data) {
		return false
	}
	tag, from := shortVarint(s.data, s.at)
	length, from := shortVarint(s.data, from)
	if tag < 8 || tag&7 != int(protowire.BytesType) || length < 0 || from+length > len(s.data) {
		return s.nextInGeneral()
	}
	s.number, s.wireType, s.from, s.at = tag>>3, protowire.BytesType, from, from+length
	return true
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
	data, at, count := s.data, s.at, 1
	for at < len(data) {
		tag, from := shortVarint(data, at)
		if tag >= 0 && tag>>3 != s.number {
			break
		}
		length, from := shortVarint(data, from)
		if tag&7 == int(protowire.BytesType) && length >= 0 && from+length <= len(data) {
			at = from + length
		} else if ahead := (scanner{data: data, at: at}); ahead.next() && ahead.number == s.number {
			at = ahead.at
		} else {
			break
		}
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
	data := s.bytes()
	// Nearly every entry is a short key and then a value.
	const keyTag, valueTag = 1<<3 | 2, 2<<3 | 2
	if len(data) > 2 && data[0] == keyTag && data[1] < 0x80 {
		keyEnd := 2 + int(data[1])
		length, from := shortVarint(data, keyEnd+1)
		if length >= 0 && data[keyEnd] == valueTag && from+length == len(data) {
			return data[2:keyEnd], data[from:], nil
		}
	}
	inner := scanner{data: data}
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
