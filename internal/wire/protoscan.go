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
	// Nearly every field is a string or a message, with a tag of one byte and a short length.
	if at := s.at; at+1 < len(s.data) {
		tag, size := s.data[at], int(s.data[at+1])
		if tag&0x87 == byte(protowire.BytesType) && tag > 7 && size < 0x80 && at+2+size <= len(s.data) {
			s.number, s.wireType, s.from, s.at = int(tag>>3), protowire.BytesType, at+2, at+2+size
			return true
		}
	}
	return s.at < len(s.data) && s.nextInGeneral()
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

// run counts the present field and those of the same number that follow it at once.
func (s scanner) run() int {
	count := 1
	for number := s.number; s.next() && s.number == number; {
		count++
	}
	return count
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
