package wire

import (
	"bytes"
	"encoding/json"
	"errors"
)

// This file finds the bounds of JSON values. It checks only what that takes: the
// parts that are wanted go to a full parser, and the rest is never looked at.

var errBadJSON = errors.New("malformed JSON")

// structural marks the bytes that matter while stepping over an object or an array.
var structural = [256]bool{'"': true, '{': true, '}': true, '[': true, ']': true}

// An extent finds the end of one value. It can go on when more bytes have come.
type extent struct {
	at       int
	depth    int
	inString bool
}

// find returns the length of the value at the start of data, or 0 if it is not all there.
func (e *extent) find(data []byte) (int, error) {
	if len(data) == 0 {
		return 0, nil
	}
	if first := data[0]; first != '"' && first != '{' && first != '[' {
		return e.findLiteral(data)
	}
	at := e.at
	for at < len(data) {
		if e.inString {
			quote := bytes.IndexByte(data[at:], '"')
			if quote < 0 {
				at = len(data)
				break
			}
			at += quote + 1
			if e.inString = escaped(data[:at-1]); !e.inString && e.depth == 0 {
				return at, nil
			}
			continue
		}
		c := data[at]
		at++
		switch {
		case !structural[c]:
		case c == '"':
			e.inString = true
		case c == '{' || c == '[':
			if e.depth++; e.depth > MaxDepth {
				return 0, errTooDeep
			}
		default:
			if e.depth--; e.depth == 0 {
				return at, nil
			}
		}
	}
	e.at = at
	return 0, nil
}

func (e *extent) findLiteral(data []byte) (int, error) {
	for ; e.at < len(data); e.at++ {
		if c := data[e.at]; structural[c] || c == ',' || c == ':' || isSpace(c) {
			if e.at == 0 {
				return 0, errBadJSON
			}
			return e.at, nil
		}
	}
	return 0, nil
}

// escaped reports whether text ends in an odd number of backslashes.
func escaped(text []byte) bool {
	odd := false
	for i := len(text) - 1; text[i] == '\\'; i-- {
		odd = !odd
	}
	return odd
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }

func skipSpace(data []byte) []byte {
	for len(data) > 0 && isSpace(data[0]) {
		data = data[1:]
	}
	return data
}

// splitValue splits data after its first value.
func splitValue(data []byte) (value, rest []byte, err error) {
	var e extent
	n, err := e.find(data)
	if n == 0 && err == nil {
		err = errBadJSON
	}
	return data[:n], data[n:], err
}

// elements steps through the object or array at the start of data, and returns what
// follows it. Visit gets each quoted key (nil in an array) and the data from the
// value on, and returns the data after the value.
func elements(data []byte, visit func(key, data []byte) ([]byte, error)) ([]byte, error) {
	if len(data) == 0 || data[0] != '{' && data[0] != '[' {
		return nil, errBadJSON
	}
	keyed, closer := data[0] == '{', data[0]+2 // in ASCII each closing bracket is two after its opening one
	if data = skipSpace(data[1:]); len(data) > 0 && data[0] == closer {
		return data[1:], nil
	}
	for {
		var (
			key []byte
			err error
		)
		if keyed {
			if key, data, err = splitValue(data); err != nil {
				return nil, err
			}
			if data = skipSpace(data); key[0] != '"' || len(data) == 0 || data[0] != ':' {
				return nil, errBadJSON
			}
			data = skipSpace(data[1:])
		}
		if data, err = visit(key, data); err != nil {
			return nil, err
		}
		switch data = skipSpace(data); {
		case len(data) > 0 && data[0] == closer:
			return data[1:], nil
		case len(data) == 0 || data[0] != ',':
			return nil, errBadJSON
		}
		data = skipSpace(data[1:])
	}
}

// members calls visit with each name and value of an object, until it returns false.
func members(object []byte, visit func(name, value []byte) bool) error {
	if len(object) == 0 || object[0] != '{' {
		return errBadJSON
	}
	_, err := elements(object, func(key, data []byte) ([]byte, error) {
		value, rest, err := splitValue(data)
		if err == nil && !visit(unquote(key), value) {
			err = errEnough
		}
		return rest, err
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

var errEnough = errors.New("enough")

// unquote returns the text of a string, and nil for any other value.
func unquote(value []byte) []byte {
	if len(value) < 2 || value[0] != '"' {
		return nil
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	var text string
	if json.Unmarshal(value, &text) != nil {
		return nil
	}
	return []byte(text)
}

// nextByte consumes white space, and returns the byte after it without consuming that.
func (b *buffer) nextByte() (byte, error) {
	for {
		rest := skipSpace(b.window())
		b.start = b.end - len(rest)
		if len(rest) > 0 {
			return rest[0], nil
		}
		if err := b.more(); err != nil {
			return 0, err
		}
	}
}

// takeValue consumes the next JSON value. It returns io.EOF if none has begun.
func (b *buffer) takeValue() ([]byte, error) {
	if _, err := b.nextByte(); err != nil {
		return nil, err
	}
	var e extent
	for {
		n, err := e.find(b.window())
		switch {
		case err != nil:
			return nil, corrupt("%w", err)
		case max(n, e.at) > MaxFrame:
			return nil, errTooLarge
		case n > 0:
			return b.take(n)
		}
		if err := b.more(); err != nil {
			return nil, unexpected(err)
		}
	}
}
