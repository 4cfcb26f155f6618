package readiness

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v2"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kubestream/kubestream/internal/yamlsize"
)

const (
	maxManifestSize = 64 << 20

	// maxValues bounds one YAML document. The parser takes about 500 bytes for each value, however short its text.
	maxValues = 500_000
)

// ReadManifest returns a reference to each object of a manifest. It reads what kubectl apply reads: YAML or JSON,
// with any number of documents and lists. The Namespace of a reference is empty if the object names none.
//
// A hook of Helm or Argo CD is Optional, and a Job with a TTL Expires.
//
// The manifest may be up to 64 MiB, and one YAML document in it may have about 500,000 values.
// An error names the line, and never quotes an object's data.
func ReadManifest(r io.Reader) (refs []Ref, _ error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, encoding.BOMOverride(transform.Nop)), maxManifestSize+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxManifestSize {
		return nil, fmt.Errorf("it is larger than the limit of %d MiB", maxManifestSize>>20)
	}
	// The reader of documents knows no line that ends with a lone CR, and would lose all but the first document.
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	// The documents are split here, and not by the decoder, so that each can be measured and has a line number.
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for line := 1; ; {
		next, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return refs, nil
		} else if err != nil { // which quotes the line
			return nil, fmt.Errorf("line %d: only a comment may follow --- on its line", lineOf(text, badSeparator))
		}
		refs, err = document{next, line}.appendTo(refs)
		if err != nil {
			return nil, err
		}
		line += bytes.Count(next, []byte("\n")) + 1 // and the separator
	}
}

var (
	badSeparator = regexp.MustCompile(`(?m)^---[ \t]*[^#\s]`)
	firstContent = regexp.MustCompile(`(?m)^[ \t]*([^-#\s]|-[^-])`)
	startOfJSON  = regexp.MustCompile(`^\s*\{\s*"`)
	anyAlias     = regexp.MustCompile(`[\s,:\[{]\*[\w-]`)

	// The parser's messages with a line number are fixed texts. The others quote the document.
	syntaxProblem = regexp.MustCompile(`yaml: line (\d+): ([^\n]*)$`)
	unknownAnchor = regexp.MustCompile(`yaml: unknown anchor '([\w-]+)' referenced`)
)

// lineOf returns the line of the first match, or 1.
func lineOf(text []byte, pattern *regexp.Regexp) int {
	if match := pattern.FindIndex(text); match != nil {
		return lineAt(text, match[0])
	}
	return 1
}

func lineAt(text []byte, offset int) int {
	return 1 + bytes.Count(text[:min(offset, len(text))], []byte("\n"))
}

// A document is the text between two separators. If it is JSON, it may have several objects.
type document struct {
	text      []byte
	firstLine int
}

// errorAt takes a line within the document.
func (d document) errorAt(line int, problem error) error {
	return fmt.Errorf("line %d: %w", d.firstLine+line-1, problem)
}

// errorAtStart is for a problem of the whole document.
func (d document) errorAtStart(problem error) error {
	return d.errorAt(lineOf(d.text, firstContent), problem)
}

func (d document) appendTo(refs []Ref) ([]Ref, error) {
	var decoder interface{ Decode(any) error } = utilyaml.NewYAMLOrJSONDecoder(bytes.NewReader(d.text), 4096)
	if err := d.checkSize(); err != nil {
		if !startOfJSON.Match(d.text) {
			return nil, d.errorAtStart(err)
		}
		decoder = json.NewDecoder(bytes.NewReader(d.text)) // JSON is cheap, as long as it is not tried as YAML
	}
	for count := 1; ; count++ {
		var raw json.RawMessage
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return refs, nil
		} else if err != nil {
			return nil, d.explain(err)
		}
		var err error
		refs, err = appendObjects(refs, raw)
		if err != nil && count > 1 {
			err = fmt.Errorf("object %d: %w", count, err)
		}
		if err != nil {
			return nil, d.errorAtStart(err)
		}
	}
}

// checkSize refuses a document that would take too much memory as YAML.
func (d document) checkSize() error {
	values := 0
	for _, start := range []string{"\n", ",", "[", "{", "- ", "? "} {
		values += bytes.Count(d.text, []byte(start))
	}
	if values > maxValues {
		return fmt.Errorf("the document has more than %d values, which is the limit for YAML; split it with ---, or convert it to JSON", maxValues)
	}
	var decoded any
	mayHaveAliases := bytes.ContainsRune(d.text, '&') && anyAlias.Match(d.text)
	if mayHaveAliases && yaml.Unmarshal(d.text, &decoded) == nil && yamlsize.Of(decoded) > maxManifestSize {
		return fmt.Errorf("its aliases make the document larger than the limit of %d MiB", maxManifestSize>>20)
	}
	return nil
}

// explain gives the position of a syntax error. It leaves out any text of the document, which may be a Secret's.
func (d document) explain(err error) error {
	if match := syntaxProblem.FindStringSubmatch(err.Error()); match != nil {
		line, _ := strconv.Atoi(match[1])
		return d.errorAt(line, errors.New("it is not valid YAML: "+match[2]))
	}
	if match := unknownAnchor.FindStringSubmatch(err.Error()); match != nil {
		return d.errorAt(lineOf(d.text, regexp.MustCompile(`\*`+match[1])), errors.New("it is not valid YAML: put the value in quotes"))
	}
	if utilyaml.IsJSONBuffer(d.text) {
		return d.errorAt(lineAt(d.text, endOfValidJSON(d.text)), errors.New("it is not valid JSON"))
	}
	return d.errorAtStart(errors.New("the document is not valid YAML"))
}

func endOfValidJSON(text []byte) int {
	decoder := json.NewDecoder(bytes.NewReader(text))
	for {
		if _, err := decoder.Token(); err != nil {
			return int(decoder.InputOffset())
		}
	}
}

// A manifestObject is all that a wait needs of an object, or of a list of objects.
type manifestObject struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Namespace   string                     `json:"namespace"`
		Name        string                     `json:"name"`
		Annotations map[string]json.RawMessage `json:"annotations"`
	} `json:"metadata"`
	Spec  json.RawMessage  `json:"spec"`
	Items []manifestObject `json:"items"`
}

func appendObjects(refs []Ref, raw json.RawMessage) ([]Ref, error) {
	var object manifestObject
	switch {
	case len(raw) == 0 || string(raw) == "null":
		return refs, nil
	case raw[0] != '{':
		return nil, errors.New("the document is not a Kubernetes object")
	case utiljson.Unmarshal(raw, &object) != nil:
		return nil, errors.New("the object's apiVersion, kind, metadata or items has a value of the wrong type")
	default:
		return object.appendTo(refs)
	}
}

func (o manifestObject) appendTo(refs []Ref) (_ []Ref, err error) {
	itemKind, namesList := strings.CutSuffix(o.Kind, "List")
	if isList := o.Items != nil || namesList && o.Metadata.Name == ""; !isList || o.Kind == "" {
		ref, err := o.ref()
		return append(refs, ref), err
	}
	for i, item := range o.Items {
		if item.Kind == "" { // as in a list that the server sends
			item.APIVersion, item.Kind = cmp.Or(item.APIVersion, o.APIVersion), itemKind
		}
		refs, err = item.appendTo(refs)
		if err != nil {
			return nil, fmt.Errorf("item %d of the list: %w", i+1, err)
		}
	}
	return refs, nil
}

func (o manifestObject) ref() (Ref, error) {
	version, _ := schema.ParseGroupVersion(o.APIVersion)
	switch {
	case o.Kind == "":
		return Ref{}, errors.New("the object has no kind")
	case version.Group == "kustomize.config.k8s.io":
		return Ref{}, errors.New("it is an input of kustomize; use the output of 'kubectl kustomize'")
	case version.Version == "":
		return Ref{}, fmt.Errorf("the %.60s has no valid apiVersion", o.Kind)
	case strings.ContainsFunc(o.Metadata.Name, unicode.IsControl):
		return Ref{}, fmt.Errorf("the name %.70q has a control character", o.Metadata.Name)
	case o.Metadata.Name == "":
		return Ref{}, fmt.Errorf("the %.60s has no metadata.name; to wait for an object with a generated name, select it by its labels", o.Kind)
	case o.Metadata.Namespace != "" && len(validation.IsDNS1123Label(o.Metadata.Namespace)) > 0:
		return Ref{}, fmt.Errorf("%.70q is not the name of a namespace", o.Metadata.Namespace)
	}
	ref := Ref{APIVersion: o.APIVersion, Kind: o.Kind, Namespace: o.Metadata.Namespace, Name: o.Metadata.Name}
	ref.Optional = o.Metadata.Annotations["helm.sh/hook"] != nil || o.Metadata.Annotations["argocd.argoproj.io/hook"] != nil
	if version.Group == "batch" && o.Kind == "Job" {
		var spec struct {
			TTL *int64 `json:"ttlSecondsAfterFinished"`
		}
		ref.Expires = utiljson.Unmarshal(o.Spec, &spec) == nil && spec.TTL != nil
	}
	return ref, nil
}
