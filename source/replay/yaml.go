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
			v.json, err = toJSON(document, s.lines)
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

func toJSON(document []byte, linesBefore int) ([]byte, error) {
	if err := checkDocument(document); err != nil {
		return nil, err
	}
	data, err := convert(document)
	if err == nil {
		return data, nil
	}
	// Parse it again at its place in the file, so that the error has the file's line numbers.
	_, err = convert(append(bytes.Repeat([]byte("\n"), linesBefore), document...))
	problem := strings.TrimPrefix(fmt.Sprint(err), "error converting YAML to JSON: ")
	problem, _, repeated := strings.Cut(strings.TrimPrefix(problem, "yaml: "), " already set in map")
	if repeated {
		problem = strings.TrimPrefix(problem, "unmarshal errors:\n  ") + " appears twice; put a line with --- between documents"
	}
	return nil, fmt.Errorf("it is neither JSON nor valid YAML: %.200s", problem)
}

// convert refuses a key that is repeated at the top. Two files that were joined without a separator
// have such keys, and the objects of the first would be lost in silence. Further in, the last value
// wins, as in kubectl, because charts often repeat a label.
func convert(document []byte) (data json.RawMessage, err error) {
	if err := utilyaml.Unmarshal(document, &data); err != nil || !bytes.HasPrefix(data, []byte("{")) {
		return data, err
	}
	return data, yaml.UnmarshalStrict(document, new(map[string]unread))
}

// unread takes any YAML value, and does not look into it.
type unread struct{}

func (*unread) UnmarshalYAML(func(any) error) error { return nil }

// checkDocument finds two faults that the conversion to JSON would not. It would stop
// after the first value in silence, and would write out aliases to any size. Syntax
// errors are left for the conversion to report.
func checkDocument(document []byte) error {
	var first, second any
	decoder := yaml.NewDecoder(bytes.NewReader(document))
	switch {
	case decoder.Decode(&first) != nil:
		return nil
	case yamlsize.Of(first) > maxDocument:
		return errDocumentTooLarge
	case !errors.Is(decoder.Decode(&second), io.EOF):
		return errSeparator
	default:
		return nil
	}
}

// splitItems gives a converted document the shape that the JSON scanner gives its values.
func splitItems(document value) (value, error) {
	if document.json[0] != '{' {
		return value{line: document.line}, errors.New("it is not a JSON or YAML object; record with -o json or -o yaml")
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
