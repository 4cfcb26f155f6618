package replay

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kubestream/kubestream/internal/yamlsize"
)

// maxDocument is larger than maxEntry because a YAML List has to be read in one piece.
const maxDocument = 128 << 20

var (
	errDocumentTooLarge = fmt.Errorf("it is larger than the limit of %d MiB for a YAML document; convert it to JSON", maxDocument>>20)
	errSeparator        = errors.New("YAML documents must be separated by a line with only ---, and lines must end with LF or CRLF")
)

// open returns the function that reads the next value of r. The input is JSON if it
// starts with { or [, and YAML otherwise.
func open(r io.Reader) func() (value, error) {
	in := bufio.NewReader(&logSkipper{in: bufio.NewReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))})
	// The spaces before the first text are only peeked at, since they may be YAML's indentation.
	for blankLines, n := 0, 1; ; n++ {
		start, err := in.Peek(n)
		switch {
		case err != nil, start[n-1] == '{', start[n-1] == '[':
			return newScanner(in, blankLines).next
		case start[n-1] == '\n':
			_, _ = in.Discard(n) // cannot fail after Peek
			blankLines, n = blankLines+1, 0
		case !strings.ContainsRune(" \t\r", rune(start[n-1])):
			s := &yamlScanner{limit: io.LimitedReader{R: in}, lines: blankLines}
			s.documents = utilyaml.NewYAMLReader(bufio.NewReader(&s.limit))
			return s.next
		}
	}
}

// A yamlScanner splits YAML into values, one for each document that is not empty.
type yamlScanner struct {
	limit     io.LimitedReader
	documents *utilyaml.YAMLReader
	lines     int // before the next document
}

func (s *yamlScanner) next() (value, error) {
	for {
		s.limit.N = maxDocument
		document, err := s.documents.Read()
		v := value{line: s.lines + 1}
		if _, badSeparator := errors.AsType[utilyaml.YAMLSyntaxError](err); badSeparator {
			err = errSeparator // the reader's own error quotes the text, which may be a Secret's
		}
		if s.limit.N == 0 {
			err = errDocumentTooLarge
		}
		if err == nil {
			v.json, v.hasItems, err = toJSON(document, s.lines)
		}
		if err != nil {
			return v, err
		}
		s.lines += bytes.Count(document, []byte("\n")) + 1 // and the separator
		if len(v.json) > 0 && string(v.json) != "null" && string(v.json) != "{}" {
			return splitItems(v)
		}
	}
}

// toJSON parses a document once, unless it has a fault. It also reports whether that has a member "items".
func toJSON(text []byte, linesBefore int) (data []byte, hasItems bool, err error) {
	var first, second document
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	switch err := decoder.Decode(&first); {
	case errors.Is(err, io.EOF):
		return nil, false, nil
	case err != nil || first.repeatsKey:
		return nil, false, describeFault(text, linesBefore, first.repeatsKey)
	case yamlsize.Of(first.value) > maxDocument: // aliases can stand for any size
		return nil, false, errDocumentTooLarge
	case !errors.Is(decoder.Decode(&second), io.EOF):
		return nil, false, errSeparator
	}
	value, err := withTextKeys(first.value)
	if err != nil {
		return nil, false, err
	}
	data, err = json.Marshal(value)
	if err != nil {
		return nil, false, fmt.Errorf("it cannot be converted to JSON: %w", err)
	}
	object, _ := value.(map[string]any)
	_, hasItems = object["items"]
	return data, hasItems, nil
}

// A document is a YAML value that must not repeat a key at its top. Two files that were joined without a
// separator have such keys, and the objects of the first would be lost in silence. Further in, the
// last value wins, as in kubectl, because charts often repeat a label.
type document struct {
	value      any
	repeatsKey bool
}

func (d *document) UnmarshalYAML(unmarshal func(any) error) error {
	if err := unmarshal(&d.value); err != nil {
		return err
	}
	if top, isMap := d.value.(map[any]any); isMap {
		var written map[*string]unread // no two pointers are equal
		d.repeatsKey = unmarshal(&written) == nil && len(written) > len(top)
	}
	return nil
}

// unread takes any YAML value, and does not look into it.
type unread struct{}

func (*unread) UnmarshalYAML(func(any) error) error { return nil }

// describeFault parses a document again at its place in the file, so that the error has the file's line numbers.
func describeFault(text []byte, linesBefore int, repeatsKey bool) error {
	text = append(bytes.Repeat([]byte("\n"), linesBefore), text...)
	var problem string
	if repeatsKey {
		problem = fmt.Sprint(yaml.UnmarshalStrict(text, new(map[string]unread)))
		problem, _, _ = strings.Cut(strings.TrimPrefix(problem, "yaml: unmarshal errors:\n  "), " already set in map")
		problem += " appears twice; put a line with --- between documents"
	} else {
		problem = strings.TrimPrefix(fmt.Sprint(yaml.Unmarshal(text, new(any))), "yaml: ")
	}
	return fmt.Errorf("it is neither JSON nor valid YAML: %.200s", problem)
}

// withTextKeys makes the maps in a YAML value fit for JSON. As in kubectl, a key may be a number or a boolean.
func withTextKeys(value any) (_ any, err error) {
	switch value := value.(type) {
	case []any:
		for i := 0; i < len(value) && err == nil; i++ {
			value[i], err = withTextKeys(value[i])
		}
	case map[any]any:
		object := make(map[string]any, len(value))
		for key, member := range value {
			if key == nil {
				return nil, errors.New("it cannot be converted to JSON: a key is null")
			}
			name, isText := key.(string)
			if !isText {
				name = fmt.Sprint(key)
			}
			object[name], err = withTextKeys(member)
			if err != nil {
				return nil, err
			}
		}
		return object, nil
	}
	return value, err
}

// splitItems gives a converted document the shape that the JSON scanner gives its values.
func splitItems(document value) (value, error) {
	if document.json[0] != '{' {
		return value{line: document.line}, errors.New("it is not a JSON or YAML object; record with -o json or -o yaml")
	}
	if !document.hasItems && len(document.json) <= maxEntry { // the scanner words the error for a larger one
		return document, nil
	}
	v, err := newScanner(bufio.NewReader(bytes.NewReader(document.json)), 0).next()
	v.line = document.line
	for i := range v.items {
		v.items[i].line = 0
	}
	// YAML that is cut off is often still valid. But kubectl writes a List's kind after its items.
	if h, _ := readHeader(v.json); err == nil && v.hasItems && !h.named() && h.APIVersion != "" && h.Kind == "" {
		v.items = v.items[:max(len(v.items)-1, 0)] // the last one may be incomplete
		err = errors.New("the List has no kind after its items, so it seems to be cut off")
	}
	return v, err
}
