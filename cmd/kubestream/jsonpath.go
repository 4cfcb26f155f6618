package main

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/jsonpath"

	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream/readiness"
)

// pathAndValue splits at a single =. A double one belongs to a filter, as in [?(@.type=="Ready")].
var pathAndValue = regexp.MustCompile(`^((?:[^=]|==)*)(=(?:[^=]|==)*)?$`)

// jsonPathRule reads PATH or PATH=VALUE, and matches them as kubectl wait does. The
// braces and the first dot of the path may be left out.
func jsonPathRule(text string) (none readiness.Rule, _ error) {
	parts := pathAndValue.FindStringSubmatch(text)
	if parts == nil {
		return none, errors.New("it has more than one single =; write it as in jsonpath={.status.phase}=Running")
	}
	path, wanted := parts[1], strings.Trim(strings.TrimPrefix(parts[2], "="), `'"`)
	if strings.HasPrefix(path, "{") && strings.HasSuffix(path, "}") {
		path = path[1 : len(path)-1]
	}
	switch path = strings.TrimPrefix(path, "."); {
	case path == "" || strings.ContainsAny(path, "{}"):
		return none, errors.New("it needs exactly one path, as in jsonpath={.status.phase}=Running")
	case parts[2] != "" && wanted == "":
		return none, errors.New("the value after = is empty; leave the = out to accept any value")
	}
	path = "{." + path + "}"
	tree, err := jsonpath.Parse("", path)
	if err != nil {
		return none, err
	}
	return readiness.Rule{Fields: fieldsUnder(tree), Judge: func(o *unstructured.Unstructured) readiness.Verdict {
		return matchPath(o, path, wanted)
	}}, nil
}

// fieldsUnder returns the field that holds all that a path can read: the path's leading
// names, up to its first index, filter or wildcard. It returns nil for the whole object.
func fieldsUnder(tree *jsonpath.Parser) []string {
	var field string
	if steps, ok := tree.Root.Nodes[0].(*jsonpath.ListNode); ok {
		for _, step := range steps.Nodes {
			name, ok := step.(*jsonpath.FieldNode)
			if !ok || !isPlainKey(name.Value) {
				break
			}
			field = strings.TrimPrefix(field+"."+name.Value, ".")
		}
	}
	if _, err := kube.ParsePaths(field); err != nil || field == "" {
		return nil
	}
	return []string{field}
}

// matchPath accepts any value if wanted is empty.
func matchPath(o *unstructured.Unstructured, path, wanted string) readiness.Verdict {
	verdict := func(state readiness.State, finding string) readiness.Verdict {
		return readiness.Verdict{State: state, Reason: path + " " + finding}
	}
	fromObject := func(text string) string {
		if mayBeSecret(o.Object) {
			return "(hidden)"
		}
		return shorten(text, valueWidth)
	}

	finder := jsonpath.New("").AllowMissingKeys(true) // it keeps state, so it cannot be shared
	_ = finder.Parse(path)                            // jsonPathRule has checked it
	results, err := finder.FindResults(o.Object)
	switch {
	case err != nil && !strings.HasPrefix(err.Error(), "array index out of bounds"): // a list may still grow
		return verdict(readiness.Failed, "does not fit the object: "+fromObject(err.Error()))
	case len(results) == 0 || len(results[0]) == 0:
		return verdict(readiness.InProgress, "is not set")
	case len(results) > 1 || len(results[0]) > 1:
		return verdict(readiness.Failed, "matches more than one value")
	case wanted == "":
		return verdict(readiness.Ready, "is set")
	}
	switch value := results[0][0].Interface(); value.(type) {
	case map[string]any, []any:
		return verdict(readiness.Failed, "is an object or a list, which cannot be compared with a value")
	default:
		text := strings.TrimSpace(fmt.Sprint(value))
		if text == strings.TrimSpace(wanted) {
			return verdict(readiness.Ready, "is "+fromObject(formatValue(value)))
		}
		return verdict(readiness.InProgress, "is "+fromObject(formatValue(value)))
	}
}
