package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubestream/kubestream/stream/readiness"
)

const maxManifest = 64 << 20

var startOfJSON = regexp.MustCompile(`^\s*\{\s*"`)

// readManifests returns the objects that the values of -f name. Each value must have at least
// one, since an empty input is what a program that has failed leaves in a pipe.
func readManifests(sources []string, recursive bool, stdin io.Reader) (refs []readiness.Ref, _ error) {
	for _, source := range sources {
		var (
			found []readiness.Ref
			err   error
		)
		if source == "-" {
			source = "standard input"
			found, err = readManifest(source, stdin)
		} else {
			found, err = readPath(source, recursive)
		}
		switch {
		case err != nil:
			return nil, err
		case len(found) == 0:
			return nil, fmt.Errorf("%s has no objects", source)
		}
		refs = append(refs, found...)
	}
	return refs, nil
}

// readPath reads a file, a folder, or all that a pattern matches.
func readPath(pattern string, recursive bool) (refs []readiness.Ref, _ error) {
	paths := []string{pattern}
	if _, err := os.Stat(pattern); err != nil {
		if strings.Contains(pattern, "://") {
			return nil, errors.New("-f does not fetch a URL; download the manifest, or pipe it to -f -")
		}
		if paths, _ = filepath.Glob(pattern); paths == nil {
			return nil, err
		}
	}
	for _, root := range paths {
		if info, err := os.Stat(root); err == nil && info.IsDir() {
			root += string(filepath.Separator) // so that a link to a folder is followed
		}
		err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.IsDir() && path != root && !recursive:
				return fs.SkipDir
			case entry.IsDir(), path != root && !slices.Contains([]string{".json", ".yaml", ".yml"}, filepath.Ext(path)):
				return nil
			}
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			defer file.Close()
			found, err := readManifest(path, file)
			refs = append(refs, found...)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return refs, nil
}

func readManifest(name string, r io.Reader) ([]readiness.Ref, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxManifest+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", name, err)
	case len(text) > maxManifest:
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", name, maxManifest>>20)
	}
	refs, err := parseYAML(text)
	// JSON is nearly always YAML too. But several values need no --- between them, and some escapes differ.
	if err != nil && startOfJSON.Match(text) {
		refs, err = parseJSON(text)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return refs, nil
}

func parseYAML(text []byte) (refs []readiness.Ref, _ error) {
	for decoder, document := yaml.NewDecoder(bytes.NewReader(text)), 1; ; document++ {
		var node yaml.Node
		if err := decoder.Decode(&node); errors.Is(err, io.EOF) {
			return refs, nil
		} else if err != nil {
			// The parser names no line for the first one, nor for a wrong byte.
			return nil, fmt.Errorf("%s; document %d is not valid YAML", strings.TrimPrefix(err.Error(), "yaml: "), document)
		}
		var object manifestObject
		switch top := node.Content[0]; {
		case top.Tag == "!!null":
		case top.Kind != yaml.MappingNode:
			return nil, fmt.Errorf("line %d: the document is not a Kubernetes object", top.Line)
		default:
			err := top.Decode(&object)
			if mistakes, ok := errors.AsType[*yaml.TypeError](err); ok {
				// The message names the line, and ends with a Go type that means nothing to the reader.
				message, _, wrongType := strings.Cut(mistakes.Errors[0], ": cannot unmarshal")
				if wrongType {
					message += ": " + errWrongType.Error()
				}
				return nil, errors.New(message)
			}
			if err == nil {
				refs, err = object.appendTo(refs)
			}
			if err != nil {
				return nil, fmt.Errorf("line %d: %w", top.Line, err)
			}
		}
	}
}

func parseJSON(text []byte) (refs []readiness.Ref, _ error) {
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		position := len(text) - len(bytes.TrimLeft(text[decoder.InputOffset():], " \t\r\n"))
		var object manifestObject
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return refs, nil
		} else if _, wrongType := errors.AsType[*json.UnmarshalTypeError](err); wrongType {
			err = errWrongType
		} else if err == nil {
			refs, err = object.appendTo(refs)
		} else if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text[position:], &struct{}{})); ok {
			position += int(syntax.Offset) - 1 // the decoder's own offset leaves some of the spaces out
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(text[:position], []byte("\n")), err)
		}
	}
}

var errWrongType = errors.New("the object's apiVersion, kind, metadata or items has a value of the wrong type")

// A manifestObject is all that a wait needs of an object, or of a list of objects.
type manifestObject struct {
	APIVersion string `json:"apiVersion" yaml:"apiVersion"`
	Kind       string
	Metadata   struct{ Namespace, Name string }
	Items      []manifestObject
}

func (o manifestObject) appendTo(refs []readiness.Ref) (_ []readiness.Ref, err error) {
	itemKind, isList := strings.CutSuffix(o.Kind, "List")
	version, _ := schema.ParseGroupVersion(o.APIVersion)
	switch {
	case isList && (o.Metadata.Name == "" || itemKind == ""):
		for i, item := range o.Items {
			if item.Kind == "" && itemKind != "" { // as in a list that the server sends
				item.APIVersion, item.Kind = cmp.Or(item.APIVersion, o.APIVersion), itemKind
			}
			if refs, err = item.appendTo(refs); err != nil {
				return nil, fmt.Errorf("item %d of the list: %w", i+1, err)
			}
		}
		return refs, nil
	case o.Kind == "":
		return nil, errors.New("the object has no kind")
	case version.Version == "":
		return nil, fmt.Errorf("the %.60s has no valid apiVersion", o.Kind)
	case o.Metadata.Name == "" && o.Items != nil:
		return nil, fmt.Errorf("the object has items, but its kind %.60q does not end in List", o.Kind)
	case strings.ContainsFunc(o.Metadata.Name, isControl):
		return nil, fmt.Errorf("the name %.70q has a control character", o.Metadata.Name)
	case o.Metadata.Name == "":
		return nil, fmt.Errorf("the %.60s has no metadata.name; to wait for an object with a generated name, select it with -l", o.Kind)
	case o.Metadata.Namespace != "" && len(validation.IsDNS1123Label(o.Metadata.Namespace)) > 0:
		return nil, fmt.Errorf("%.70q is not the name of a namespace", o.Metadata.Namespace)
	default:
		return append(refs, readiness.Ref{APIVersion: o.APIVersion, Kind: o.Kind, Namespace: o.Metadata.Namespace, Name: o.Metadata.Name}), nil
	}
}
