package wire

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"math/bits"
	"strings"
	"unicode/utf8"
)

// A cursor reads the JSON of one object. After an error it behaves as at the end of
// the data, so a caller can finish its loop and look at err once.
type cursor struct {
	data  []byte
	at    int
	depth int
	err   error

	unescaped []byte // texts that are not in data as they stand; it is only appended to
}

func (c *cursor) fail(err error) { c.err, c.at = cmp.Or(c.err, err), len(c.data) }

func (c *cursor) failIf(err error) {
	if err != nil {
		c.fail(err)
	}
}

// peek consumes white space, and returns the byte after it, or 0 at the end.
func (c *cursor) peek() byte {
	for ; c.at < len(c.data); c.at++ {
		if next := c.data[c.at]; !isSpace(next) {
			return next
		}
	}
	return 0
}

// skip consumes a value, and returns its bytes.
func (c *cursor) skip() []byte {
	c.peek()
	var e extent
	n, err := e.find(c.data[c.at:])
	if n == 0 {
		c.fail(cmp.Or(err, errBadJSON))
		return nil
	}
	c.at += n
	return c.data[c.at-n : c.at]
}

// enter consumes the bracket that peek has found, and reports whether an element follows. Use it as in
//
//	for more := c.enter('}'); more; more = c.next('}')
func (c *cursor) enter(closer byte) bool {
	c.at, c.depth = min(c.at+1, len(c.data)), c.depth+1
	if c.depth > MaxDepth {
		c.fail(errTooDeep)
		return false
	}
	return c.peek() != closer || c.next(closer)
}

// next consumes what follows an element, and reports whether there is another.
func (c *cursor) next(closer byte) bool {
	switch c.peek() {
	case ',':
		c.at++
		return true
	case closer:
		c.at, c.depth = c.at+1, c.depth-1
	default:
		c.fail(errBadJSON)
	}
	return false
}

// key consumes the name of a member and its colon.
func (c *cursor) key() []byte {
	if c.peek() == '"' {
		if name := c.text(); c.peek() == ':' {
			c.at++
			return name
		}
	}
	c.fail(errBadJSON)
	return nil
}

// find enters an object and moves to the value of one member. It reports whether there is one.
func (c *cursor) find(name string) bool {
	if c.peek() != '{' {
		c.fail(errBadJSON)
		return false
	}
	for more := c.enter('}'); more; more = c.next('}') {
		if string(c.key()) == name {
			return true
		}
		c.skip()
	}
	return false
}

// text consumes the string that peek has found. The result may alias the data.
func (c *cursor) text() []byte {
	data, from := c.data, c.at+1
	for at := from; at <= len(data)-wordSize; at += wordSize {
		word := binary.LittleEndian.Uint64(data[at : at+wordSize])
		controlOrNotASCII := (word | ^(word&lowBits + (0x80-' ')*ones)) & highBits
		if special := maskOf(word, '"') | maskOf(word, '\\') | controlOrNotASCII; special != 0 {
			at += bits.TrailingZeros64(special) / 8
			if data[at] != '"' {
				break
			}
			c.at = at + 1
			return data[from:at]
		}
	}
	if text, ok := c.escapedText(); ok {
		return text
	}
	text := unquote(c.skip())
	if text == nil {
		c.fail(errBadJSON)
	}
	return text
}

// escapedText consumes a short string of ASCII whose only escapes are quotes, as many keys in managed fields are.
func (c *cursor) escapedText() (text []byte, ok bool) {
	const longest, chunk = 128, 1024
	if cap(c.unescaped)-len(c.unescaped) < longest {
		c.unescaped = make([]byte, 0, chunk)
	}
	text, rest := c.unescaped[len(c.unescaped):], c.data[c.at+1:]
	for i := 0; i < min(longest, len(rest)-1); i++ {
		switch next := rest[i]; {
		case next == '"':
			c.at, c.unescaped = c.at+i+2, c.unescaped[:len(c.unescaped)+len(text)]
			return text, true
		case next == '\\' && rest[i+1] == '"':
			i++
		case next == '\\' || next < ' ' || next >= utf8.RuneSelf:
			return nil, false
		}
		text = append(text, rest[i])
	}
	return nil, false
}

// word consumes true, false or null, if that comes next.
func (c *cursor) word(word string) bool {
	if rest := c.data[c.at:]; len(rest) < len(word) || string(rest[:len(word)]) != word {
		return false
	}
	c.at += len(word)
	return true
}

// integer consumes the number that peek has found, if it is whole and cannot overflow.
func (c *cursor) integer() (n int64, ok bool) {
	const mostDigits = 18
	data, from, sign := c.data, c.at, int64(1)
	if from < len(data) && data[from] == '-' {
		from, sign = from+1, -1
	}
	at := from
	for ; at < len(data) && '0' <= data[at] && data[at] <= '9'; at++ {
		n = 10*n + int64(data[at]-'0')
	}
	if digits := at - from; digits == 0 || digits > mostDigits || digits > 1 && data[from] == '0' || at == len(data) || !endsLiteral[data[at]] {
		return 0, false
	}
	c.at = at
	return sign * n, true
}

// unquote returns the text of a string, and nil for a malformed one or any other value.
func unquote(value []byte) []byte {
	if len(value) < 2 || value[0] != '"' {
		return nil
	}
	if text, ok := unescape(value[1 : len(value)-1]); ok {
		return text
	}
	var text string
	if json.Unmarshal(value, &text) != nil {
		return nil
	}
	return []byte(text)
}

// unescape handles valid UTF-8 with the escapes that are common, as in JSON inside an annotation.
func unescape(escaped []byte) (text []byte, ok bool) {
	const letters, meanings = `"\/nrt`, "\"\\/\n\r\t"
	for _, c := range escaped {
		if c < ' ' {
			return nil, false
		}
	}
	for rest := escaped; ; {
		plain, after, found := bytes.Cut(rest, []byte(`\`))
		switch {
		case !found && text == nil:
			return escaped, utf8.Valid(escaped)
		case !found:
			return append(text, plain...), utf8.Valid(escaped)
		case text == nil:
			text = make([]byte, 0, len(escaped))
		}
		i := strings.IndexByte(letters, after[0])
		if i < 0 {
			return nil, false
		}
		text, rest = append(append(text, plain...), meanings[i]), after[1:]
	}
}
