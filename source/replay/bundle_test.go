package replay_test

import (
	"fmt"
	"strings"
	"testing"
)

// listOf is a server's list of objects given as namespace/name.
func listOf(keys ...string) string {
	var items []string
	for _, key := range keys {
		namespace, name, _ := strings.Cut(key, "/")
		items = append(items, fmt.Sprintf(`{"metadata":{"namespace":%q,"name":%q}}`, namespace, name))
	}
	return list(items...)
}

func TestAListReplacesOnlyTheNamespacesThatItCanBeOf(t *testing.T) {
	east, west, both, empty := listOf("east/a"), listOf("west/a"), listOf("east/a", "west/a"), listOf()
	for input, want := range map[string]string{
		east + west:                         "+east/a | +west/a |",
		empty + east + empty + empty + west: "| +east/a | | | +west/a |",
		east + west + empty:                 "+east/a | +west/a | |",
		east + west + listOf("east/b"):      "+east/a | +west/a | -east/a +east/b |",
		east + empty:                        "+east/a | -east/a |",
		east + empty + east:                 "+east/a | -east/a | +east/a |",
		both + west + empty:                 "+east/a +west/a | -east/a | -west/a |",
		listOf("north/a") + both:            "+north/a | -north/a +east/a +west/a |",
	} {
		got, err := play(strings.NewReader(input))
		got = strings.NewReplacer("added ", "+", "deleted ", "-", " (missed)", "", "=+", "", "synced (listed)", "|", ",", "").Replace(got)
		if got != want || err != nil {
			t.Errorf("%sgot  %s, %v\nwant %s", input, got, err, want)
		}
	}
}

const (
	yamlList   = "apiVersion: v1\nitems:\n- metadata: {name: a}\n  data:\n    v: \"1\"\n- metadata: {name: b}\nkind: List\n"
	yamlObject = "kind: ConfigMap\nmetadata:\n  name: a\ndata: {v: '1'}\n"
)

var yamlForms = map[string]string{
	yamlList:                                   "added a=1+, added b=+, synced (listed)",
	"\n# a comment\n---\n" + yamlList:          "added a=1+, added b=+, synced (listed)",
	"  metadata: {name: a}\n  data: {}":        "synced (listed), added a=",
	yamlObject + "...\n":                       "synced (listed), added a=1",
	"---\n---\n# nothing\n":                    "synced (listed)",
	"type: ADDED\nobject: " + object("a", "1"): "synced (listed), added a=1",
	yamlObject + "--- # next\n" + strings.ReplaceAll(yamlObject, "1", "2") + "---\n": "synced (listed), added a=1, modified a=2",
}

func TestYAMLPlaysAsTheJSONWould(t *testing.T) {
	for clean, want := range yamlForms {
		for _, input := range []string{clean, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n")} {
			if got, err := play(strings.NewReader(input)); got != want || err != nil {
				t.Errorf("%q:\n got %s, %v\nwant %s", input, got, err, want)
			}
		}
	}
}

func TestABadYAMLDocumentOrTableIsAnErrorThatNamesItsLine(t *testing.T) {
	for input, problem := range map[string]string{
		"\n" + yamlObject + "---\na: 1\nb: c: d\n":                                            "line 7: entry 2: it is neither JSON nor valid YAML: line 8: mapping values",
		yamlList + yamlList:                                                                   `line 8: key "apiVersion" appears twice; put a line with --- between documents`,
		strings.TrimSuffix(yamlList, "kind: List\n"):                                          "it seems to be cut off",
		"# a comment\n" + list() + list():                                                     "separated by a line with only ---",
		strings.ReplaceAll(yamlList+"---\n"+yamlList, "\n", "\r"):                             "lines must end with LF or CRLF",
		strings.ReplaceAll("---\n"+yamlList, "\n", "\r"):                                      "lines must end with LF or CRLF",
		"a: &a " + strings.Repeat("x", 1<<18) + "\nb: [" + strings.Repeat("1,*a,", 600) + "]": "limit of 128 MiB",
		"NAME READY\nweb 1/1\n":                                                               "line 1: entry 1: it is not a JSON or YAML object",
		"items:\n- metadata: {}\n":                                                            "line 1: entry 1: item 1: the object has no metadata.name",
		`{"kind":"Table","metadata":{},"rows":[{"cells":["a"],"object":null}]}`:               "it is a Table without the objects of its rows",
		event("ADDED", `{"kind":"Table"}`):                                                    "a Table with 0 rows",
	} {
		if _, err := play(strings.NewReader(input)); err == nil || !strings.Contains(err.Error(), problem) {
			t.Errorf("%.200q: got %v, want %q", input, err, problem)
		}
	}
}
