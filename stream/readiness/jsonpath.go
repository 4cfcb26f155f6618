package readiness

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/jsonpath"
)

// JSONPath returns the rule for PATH or PATH=VALUE, which are written as for kubectl wait, as in
// "{.status.phase}=Running". The braces and the first dot of the path may be left out.
//
// With a value, the object is ready when the path has exactly that value. It has failed if the path
// matches several values, or a list or an object. Without one, the object is ready when the path has
// any value but null, "", [] and {}. An index past the end of a list means "not yet".
// A status from an older generation does not count, as with [Condition]. The reason never shows a value of a Secret.
func JSONPath(text string) (Rule, error) {
	path, wanted, hasValue := cutValue(text)
	wanted = strings.Trim(wanted, `'"`)
	if strings.HasPrefix(path, "{") && strings.HasSuffix(path, "}") {
		path = path[1 : len(path)-1]
	}
	path = strings.TrimPrefix(path, ".")
	switch {
	case path == "" || strings.ContainsAny(path, "{}"):
		return Rule{}, errors.New("it needs exactly one path, as in {.status.phase}=Running")
	case hasValue && wanted == "":
		return Rule{}, errors.New("the value after = is empty; leave the = out to accept any value")
	case strings.HasPrefix(wanted, "="):
		return Rule{}, errors.New("the value follows a single =, as in {.status.phase}=Running")
	}
	path = "{." + path + "}"
	tree, err := jsonpath.Parse("", path)
	if err != nil {
		return Rule{}, err
	}

	mustLive, waitsForStatus := !aboutDeletion.MatchString(text), strings.HasPrefix(path, "{.status.")
	rule := Rule{matches: func(u *unstructured.Unstructured) Verdict {
		if waitsForStatus && mustLive { // a deletion raises the generation, and few controllers note that
			return matchPresentStatus(u.Object, path, wanted)
		}
		return matchPath(u.Object, path, wanted)
	}}
	rule.Judge = func(u *unstructured.Unstructured) Verdict {
		v := rule.matches(u)
		if waitsForStatus {
			v = withTimeToReact(u.Object, v)
		}
		return inLife(u.Object, v, mustLive, waitsForStatus)
	}
	if field := leadingField(tree); field != "" {
		rule.Fields = slices.Concat(lifeFields(), ageFields(), []string{field})
	}
	return rule, nil
}

// cutValue cuts at the first = outside brackets. One inside belongs to a filter, as in [?(@.type!="Failed")].
func cutValue(text string) (path, value string, found bool) {
	var (
		depth int
		quote rune
	)
	for i, r := range text {
		switch {
		case quote != 0:
			if r == quote {
				quote = 0
			}
		case depth > 0 && (r == '"' || r == '\''):
			quote = r
		case r == '[':
			depth++
		case r == ']':
			depth--
		case r == '=' && depth == 0:
			return text[:i], text[i+1:], true
		}
	}
	return text, "", false
}

var plainName = regexp.MustCompile(`^[\w/:-]+$`)

// leadingField returns the field that holds all that a path can read: the path's leading
// names, up to its first index, filter or wildcard. It returns "" for the whole object.
func leadingField(tree *jsonpath.Parser) string {
	const deepest = 16 // far below what a field path may have
	var names []string
	if steps, ok := tree.Root.Nodes[0].(*jsonpath.ListNode); ok {
		for _, step := range steps.Nodes {
			name, ok := step.(*jsonpath.FieldNode)
			if !ok || !plainName.MatchString(name.Value) || len(names) == deepest {
				break
			}
			names = append(names, name.Value)
		}
	}
	return strings.Join(names, ".")
}

// matchPresentStatus is matchPath for a path into the status. A match does not count if it is from an older generation.
func matchPresentStatus(o fields, path, wanted string) Verdict {
	v := matchPath(o, path, wanted)
	if v.State != Ready {
		return v
	}
	if !strings.HasPrefix(path, "{.status.conditions") {
		if old, isOld := o.unobserved(); isOld {
			return old
		}
		return v
	}
	// Each condition has its own age. The match stands if it does without the old ones, which keep their places in the list.
	var conditions []any
	for _, c := range o.list("status", "conditions") {
		if old, isOld := o.oldCondition(c); isOld {
			v, c = old, fields{}
		}
		conditions = append(conditions, map[string]any(c))
	}
	present := fields{"kind": o["kind"], "status": map[string]any{"conditions": conditions}}
	if match := matchPath(present, path, wanted); match.State == Ready {
		return match
	}
	return v
}

// matchPath accepts any value that is not empty if wanted is "".
func matchPath(o fields, path, wanted string) Verdict {
	shown := func(text string) string {
		if kind := o.text("kind"); kind == "Secret" || kind == "" {
			return "(hidden)"
		}
		return fmt.Sprintf("%.100s", text)
	}

	finder := jsonpath.New("").AllowMissingKeys(true) // it keeps state, so it cannot be shared
	_ = finder.Parse(path)                            // JSONPath has checked it
	results, err := finder.FindResults(map[string]any(o))
	values := slices.Concat(results...)
	switch {
	case err != nil && !strings.HasPrefix(err.Error(), "array index out of bounds"): // a list may still grow
		return verdict(Failed, "%s does not fit the object: %s", path, shown(err.Error()))
	case !slices.ContainsFunc(values, isSet):
		return verdict(InProgress, "%s is not set", path)
	case wanted == "":
		return verdict(Ready, "%s is set", path)
	case len(values) > 1:
		return verdict(Failed, "%s matches more than one value", path)
	}
	switch value := values[0].Interface(); value.(type) {
	case map[string]any, []any:
		return verdict(Failed, "%s is an object or a list, which cannot be compared with a value", path)
	default:
		text := strings.TrimSpace(fmt.Sprint(value))
		v := verdict(InProgress, "%s is %s", path, shown(text))
		if text == strings.TrimSpace(wanted) {
			v.State = Ready
		}
		return v
	}
}

func isSet(found reflect.Value) bool {
	if !found.IsValid() {
		return false
	}
	switch value := reflect.ValueOf(found.Interface()); value.Kind() {
	case reflect.String, reflect.Slice, reflect.Map:
		return value.Len() > 0
	default:
		return value.IsValid()
	}
}
