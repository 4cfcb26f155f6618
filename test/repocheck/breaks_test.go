package repocheck_test

import (
	"flag"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var release = flag.Bool("release", false, "record the lines of the API listing that the manual shows")

func TestEveryBreakHasAnUpgradeStep(t *testing.T) {
	byFile := actualAPI(t)
	var actual []string
	for _, file := range slices.Sorted(maps.Keys(byFile)) {
		actual = append(actual, byFile[file]...)
	}
	released := filepath.Join(root, "api", "released", "shown.txt")
	if *release {
		var pages strings.Builder
		for _, name := range manual(t) {
			pages.WriteString(read(t, filepath.Join(root, name)))
		}
		writeLines(t, released, shownIn(pages.String(), actual))
	}
	for _, line := range untoldBreaks(linesOf(read(t, released)), actual, read(t, filepath.Join(root, "CHANGELOG.md"))) {
		t.Errorf("the Unreleased part of CHANGELOG.md needs an upgrade step that names `%s`, because this no longer holds:\n%s",
			parseEntry(line).qualified(), line)
	}
}

// An entry is the name that one line of the listing declares.
type entry struct {
	pkg   string
	owner string // the type of a field or a method
	name  string // empty for the package itself
}

var entryLine = regexp.MustCompile(`^(\S+): (\w+) (?:\(\*?(\w+)\) |(\w+)\.)?(\w+)`)

func parseEntry(line string) entry {
	parts := entryLine.FindStringSubmatch(line)
	if parts[2] == "package" {
		return entry{pkg: parts[1]}
	}
	return entry{pkg: parts[1], owner: parts[3] + parts[4], name: parts[5]}
}

// qualified returns a name such as "stream.Merge" or "Store.Get".
func (e entry) qualified() string {
	switch {
	case e.name == "":
		return e.pkg
	case e.owner == "":
		return path.Base(e.pkg) + "." + e.name
	}
	return e.owner + "." + e.name
}

// parent returns the type or the package that holds e.
func (e entry) parent() entry { return entry{pkg: e.pkg, name: e.owner} }

var codeText = regexp.MustCompile("(?s)```.*?```|`[^`\n]+`")

// mentions reports whether code has the name as a whole word.
func mentions(code, name string) bool {
	return regexp.MustCompile(`\b` + regexp.QuoteMeta(name) + `\b`).MatchString(code)
}

func codeOf(markdown string) string { return strings.Join(codeText.FindAllString(markdown, -1), " ") }

// shownIn returns the lines whose names appear in the code of a manual. It matches bare
// words, since a snippet that calls s.Get does not name the type of s.
func shownIn(manual string, lines []string) []string {
	code := codeOf(manual)
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		e := parseEntry(line)
		if e.name == "" {
			return !mentions(code, path.Base(e.pkg))
		}
		return !mentions(code, e.name)
	})
}

// untoldBreaks returns the released lines that no longer hold and have no upgrade step.
// The step for a type or a package that has gone covers all that it held.
func untoldBreaks(released, actual []string, changelog string) []string {
	_, unreleased, _ := strings.Cut(changelog, "\n## Unreleased\n")
	unreleased, _, _ = strings.Cut(unreleased, "\n## ")
	steps := codeOf(unreleased)
	exists := map[entry]bool{}
	for _, line := range actual {
		exists[parseEntry(line)] = true
	}
	return slices.DeleteFunc(without(released, actual), func(line string) bool {
		e := parseEntry(line)
		for !mentions(steps, e.qualified()) {
			if e.name == "" || exists[e.parent()] {
				return false
			}
			e = e.parent()
		}
		return true
	})
}

func TestOnlyNamesThatTheManualShowedNeedAnUpgradeStep(t *testing.T) {
	const (
		before = "func F(); func Hidden(); type S struct{ A int }; func (S) M()"
		manual = "Hidden is only a word here. Call `p.F()`, and then:\n```go\nS{A: 1}.M()\n```"
	)
	released := shownIn(manual, describeSource(t, before))
	for _, c := range []struct{ from, to, steps, want string }{
		{"func Hidden()", "func New()", "", ""},
		{"func F()", "func F(int)", "", "p.F"},
		{"func F()", "func F(int)", "Pass 0 to `p.F`.", ""},
		{"func F()", "func F(int)", "`p.Far` and p.F are no steps.", "p.F"},
		{"func F()", "func F(int)", "\n## An older release\n`p.F`", "p.F"},
		{"A int", "B int", "`p.S` is faster.", "S.A"},
		{"A int", "B int", "`p.S.A` is now `B`.", ""},
		{"type S struct{ A int }; func (S) M()", "", "", "p.S S.A S.M"},
		{"type S struct{ A int }; func (S) M()", "", "`p.S` has gone.", ""},
	} {
		actual := describeSource(t, strings.Replace(before, c.from, c.to, 1))
		var got []string
		for _, line := range untoldBreaks(released, actual, "# Changelog\n## Unreleased\n"+c.steps) {
			got = append(got, parseEntry(line).qualified())
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%q becomes %q, with the steps %q: got %q, want %q", c.from, c.to, c.steps, got, c.want)
		}
	}
}
