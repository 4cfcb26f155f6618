package replay

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// maxEntry is twenty times what etcd stores for one object.
const maxEntry = 32 << 20

var errTooLarge = fmt.Errorf("it is larger than the limit of %d MiB", maxEntry>>20)

// A value is one JSON object of the input, or one YAML document as JSON.
type value struct {
	line int // 0 for an item of a YAML list or a row of a Table, whose line is not known
	json []byte

	// The elements of the member "items" are kept apart from json. That lets a List be
	// of any size, and keeps the items that come before the point where it is cut off.
	items    []value
	hasItems bool
}

// A scanner splits JSON into values.
type scanner struct {
	text    *lineReader
	decoder *json.Decoder
}

// newScanner reads r, which starts after the given number of lines.
func newScanner(r *bufio.Reader, linesBefore int) *scanner {
	text := &lineReader{in: r, newlines: linesBefore}
	decoder := json.NewDecoder(text)
	decoder.UseNumber()
	return &scanner{text: text, decoder: decoder}
}

// next returns io.EOF after the last value. With any other error, it returns the part of the value that it read.
func (s *scanner) next() (value, error) {
	s.text.size = 0
	token, err := s.decoder.Token()
	v := value{line: max(s.text.line, 1)}
	_, notJSON := errors.AsType[*json.SyntaxError](err)
	switch {
	case errors.Is(err, io.EOF):
		return v, io.EOF
	case token == json.Delim('['):
		return v, errors.New("it is an array, not an object; split it into objects with jq '.[]'")
	case notJSON, err == nil && token != json.Delim('{'):
		return v, errors.New("it is not a JSON object; record with -o json")
	case err == nil:
		err = s.members(&v, true)
	}

	syntax, notJSON := errors.AsType[*json.SyntaxError](err)
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		err = errors.New("it is cut off")
	case notJSON:
		err = fmt.Errorf("it is not valid JSON: %w", syntax)
	}
	if err != nil && s.text.line > v.line {
		err = fmt.Errorf("%w, at line %d", err, s.text.line)
	}
	return v, err
}

// members reads the rest of an object. It leaves v.json well-formed even if it fails.
func (s *scanner) members(v *value, top bool) error {
	v.json = []byte("{")
	defer func() { v.json = append(v.json, '}') }()
	for s.decoder.More() {
		name, err := s.decoder.Token()
		if err != nil {
			return err
		}
		var member json.RawMessage
		if top && name == "items" {
			member, err = s.items(v)
		} else {
			err = s.decoder.Decode(&member)
		}
		if err != nil {
			return err
		}
		if member == nil {
			continue
		}
		if len(v.json) > 1 {
			v.json = append(v.json, ',')
		}
		quoted, _ := json.Marshal(name) // a string
		v.json = append(append(append(v.json, quoted...), ':'), member...)
	}
	_, err := s.decoder.Token()
	return err
}

// items reads an array into v.items. Anything else is an ordinary member, which it returns.
func (s *scanner) items(v *value) (json.RawMessage, error) {
	token, err := s.decoder.Token()
	switch {
	case err != nil:
		return nil, err
	case token == json.Delim('{'):
		var inner value
		err := s.members(&inner, false)
		return inner.json, err
	case token != json.Delim('['):
		return json.Marshal(token)
	}
	v.hasItems = true
	outer := s.text.size
	for s.decoder.More() {
		s.text.size = 0
		var item json.RawMessage
		if err := s.decoder.Decode(&item); err != nil {
			return nil, err
		}
		v.items = append(v.items, value{line: s.text.line, json: item})
	}
	s.text.size = outer
	_, err = s.decoder.Token()
	return nil, err
}

// whole puts the items back, for an object that only happens to have a field of that name.
func (v value) whole() []byte {
	if !v.hasItems {
		return v.json
	}
	data := []byte(`{"items":[`)
	for i, item := range v.items {
		if i > 0 {
			data = append(data, ',')
		}
		data = append(data, item.json...)
	}
	return append(append(data, "],"...), v.json[1:]...)
}

// A lineReader gives at most one line with each Read, so that it knows the line that
// the decoder has reached. It shortens each run of white space to one byte, because
// the decoder would scan a long one again after every Read.
type lineReader struct {
	in       *bufio.Reader
	err      error
	newlines int
	line     int // of the last byte given that was not white space
	size     int // given since the entry began

	quoted, escaped, spaced bool
}

func (r *lineReader) Read(p []byte) (n int, _ error) {
	if r.size > maxEntry {
		r.err = errTooLarge
	}
	// Waiting for more would hold up an entry that has come whole through a pipe.
	for r.err == nil && n < len(p) && (n == 0 || r.in.Buffered() > 0) {
		var c byte
		c, r.err = r.in.ReadByte()
		if r.err != nil {
			break
		}
		space := !r.quoted && (c == ' ' || c == '\t' || c == '\r' || c == '\n')
		if !space {
			r.line = r.newlines + 1
		}
		if !space || !r.spaced {
			p[n] = c
			n++
		}
		if c == '"' && !r.escaped {
			r.quoted = !r.quoted
		}
		r.spaced, r.escaped = space, c == '\\' && !r.escaped
		if c == '\n' {
			r.newlines++
			if n > 0 {
				break
			}
		}
	}
	r.size += n
	return n, r.err
}
