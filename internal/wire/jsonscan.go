package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
)

// This file finds where a JSON value ends. It checks only what that takes, so the
// parts of an object that nobody wants are never validated.

var errBadJSON = errors.New("malformed JSON")

// endsLiteral marks the bytes that cannot be in a number, true, false or null.
var endsLiteral = [256]bool{'"': true, '{': true, '}': true, '[': true, ']': true, ',': true, ':': true, ' ': true, '\n': true, '\r': true, '\t': true}

func isSpace(c byte) bool { return c <= ' ' && endsLiteral[c] }

func skipSpace(data []byte) []byte {
	for len(data) > 0 && isSpace(data[0]) {
		data = data[1:]
	}
	return data
}

// An extent finds the end of one value. It can go on when more bytes have come.
type extent struct {
	at       int
	depth    int
	inString uint64 // 0 or 1
	escaped  uint64 // 1 if the last byte was a backslash that escapes the next
}

// find returns the length of the value at the start of data, or 0 if it is not all there.
func (e *extent) find(data []byte) (int, error) {
	switch {
	case len(data) == 0:
		return 0, nil
	case data[0] == '"':
		return e.findString(data), nil
	case data[0] == '{' || data[0] == '[':
		return e.findCloser(data)
	default:
		return e.findLiteral(data)
	}
}

func (e *extent) findString(data []byte) int {
	for e.at = max(e.at, 1); ; {
		quote := bytes.IndexByte(data[e.at:], '"')
		if quote < 0 {
			e.at = len(data)
			return 0
		}
		e.at += quote + 1
		if !endsInEscape(data[:e.at-1]) {
			return e.at
		}
	}
}

// endsInEscape reports whether the start of a quoted string ends in an odd number of backslashes.
func endsInEscape(text []byte) bool {
	odd := false
	for i := len(text) - 1; text[i] == '\\'; i-- {
		odd = !odd
	}
	return odd
}

func (e *extent) findLiteral(data []byte) (int, error) {
	for ; e.at < len(data); e.at++ {
		if endsLiteral[data[e.at]] {
			if e.at == 0 {
				return 0, errBadJSON
			}
			return e.at, nil
		}
	}
	return 0, nil
}

// findCloser takes whole words while it can, and single bytes where skipWords gives up.
func (e *extent) findCloser(data []byte) (int, error) {
	if e.at == 0 {
		e.at, e.depth = 1, 1
	}
	for e.at < len(data) {
		e.skipWords(data)
		for end := min(e.at+wordSize, len(data)); e.at < end; {
			c, escaped := data[e.at], e.escaped == 1
			e.at, e.escaped = e.at+1, 0
			switch {
			case c == '\\' && !escaped:
				e.escaped = 1
			case c == '"' && !escaped:
				e.inString ^= 1
			case e.inString == 1:
			case c == '{' || c == '[':
				e.depth++
				if e.depth > MaxDepth {
					return 0, errTooDeep
				}
			case c == '}' || c == ']':
				e.depth--
				if e.depth == 0 {
					return e.at, nil
				}
			}
		}
	}
	return 0, nil
}

// A word is eight bytes of input, with the first in the lowest place. A mask has
// a 1 in each byte of a word that meets some test, and a 0 in the others.
const (
	wordSize = 8
	ones     = 0x0101010101010101
	lowBits  = 0x7f * ones
	highBits = 0x80 * ones
)

// maskOf finds the ASCII character c in a word. Adding lowBits carries into the
// high bit of every byte that is not zero.
func maskOf(word uint64, c byte) uint64 {
	return (^word & highBits &^ ((word&lowBits ^ uint64(c)*ones) + lowBits)) >> 7
}

// skipWords steps over the inside of an object or an array, a word at a time. JSON changes between
// strings and punctuation every few bytes, so this is written with arithmetic in place of branches.
// It stops before a word in which the value may end, or that has two backslashes in a row.
func (e *extent) skipWords(data []byte) {
	at, depth, inString, escaped := e.at, e.depth, e.inString, e.escaped
	for ; at <= len(data)-wordSize && depth <= MaxDepth-wordSize; at += wordSize {
		word := binary.LittleEndian.Uint64(data[at : at+wordSize])
		backslashes := maskOf(word, '\\')
		afterBackslash := backslashes<<8 | escaped
		// Multiplying a mask by ones leaves in each byte the count up to there. An odd count of quotes means a string.
		quoted := (maskOf(word, '"')&^afterBackslash ^ inString) * ones
		curly := word | 0x20*ones // turns square brackets into curly ones
		openers := int((maskOf(curly, '{') &^ quoted) * ones >> 56)
		closers := int((maskOf(curly, '}') &^ quoted) * ones >> 56)
		if closers >= depth || backslashes&afterBackslash != 0 {
			break
		}
		depth, inString, escaped = depth+openers-closers, quoted>>56&1, backslashes>>56
	}
	e.at, e.depth, e.inString, e.escaped = at, depth, inString, escaped
}
