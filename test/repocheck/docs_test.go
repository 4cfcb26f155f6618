package repocheck_test

import (
	"fmt"
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestEveryPublicPackageHasACommentAndARunnableExample(t *testing.T) {
	for _, p := range publicPackages(t) {
		if !strings.HasPrefix(p.Doc, "Package "+p.Name+" ") {
			t.Errorf("%s has no comment that starts with \"Package %s\"", p.folder(), p.Name)
		}
		runnable := false
		for _, name := range slices.Concat(p.TestGoFiles, p.XTestGoFiles) {
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(p.Dir, name), nil, parser.ParseComments)
			if err != nil {
				t.Fatal(err)
			}
			runnable = runnable || slices.ContainsFunc(doc.Examples(file), func(e *doc.Example) bool { return e.Output != "" })
		}
		if !runnable {
			t.Errorf("%s has no Example with an Output comment", p.folder())
		}
	}
}

func TestGoCodeInTheManualIsAnExcerptOfACompiledFile(t *testing.T) {
	var sources []string
	for _, p := range packages(t) {
		for _, name := range slices.Concat(p.GoFiles, p.TestGoFiles, p.XTestGoFiles) {
			sources = append(sources, comparableText(read(t, filepath.Join(p.Dir, name))))
		}
	}
	for _, name := range manual(t) {
		for _, block := range parsePage(read(t, filepath.Join(root, name))).goBlocks {
			excerpt := comparableText(block.text)
			if !slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, excerpt) }) {
				t.Errorf("%s:%d: no compiled file has these lines:\n%s", name, block.line, block.text)
			}
		}
	}
}

func TestGoCodeInTheManualCanBePasted(t *testing.T) {
	for _, name := range manual(t) {
		for _, block := range parsePage(read(t, filepath.Join(root, name))).goBlocks {
			if err := checkSnippet(block.text, filepath.Base(name) == "testing.md"); err != nil {
				t.Errorf("%s:%d: %v:\n%s", name, block.line, err, block.text)
			}
		}
	}
}

// A reader who pastes the tutorial's blocks in order must end up with the tested program.
func TestTheTutorialShowsItsProgramWhole(t *testing.T) {
	var shown string
	for _, block := range parsePage(read(t, filepath.Join(root, "docs", "tutorial.md"))).goBlocks {
		shown += block.text
	}
	folder := filepath.Join(root, "examples", "tutorial")
	program := read(t, filepath.Join(folder, "main.go")) + read(t, filepath.Join(folder, "main_test.go"))
	if comparableText(shown) != comparableText(program) {
		t.Error("the Go blocks of docs/tutorial.md are not main.go and main_test.go of examples/tutorial")
	}
}

// scaffolding has the names that mean something only inside this repository's tests.
var scaffolding = []string{"t", "tb", "must", "check", "synctest", "eventtest", "controlplane", "exampleCluster"}

// checkSnippet accepts a whole file, whole declarations or whole statements. They may use scaffolding
// only inside a test function that they declare, or on a page about testing.
func checkSnippet(code string, aboutTesting bool) error {
	var (
		file *ast.File
		err  error
	)
	for _, whole := range []string{code, "package p;" + code, "package p; func _() {" + code + "\n}"} {
		file, err = parser.ParseFile(token.NewFileSet(), "", whole, 0)
		if err == nil {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("the snippet is not whole: %w", err)
	}
	for _, name := range file.Unresolved {
		inTest := slices.ContainsFunc(file.Decls, func(decl ast.Decl) bool {
			f, ok := decl.(*ast.FuncDecl)
			return ok && strings.HasPrefix(f.Name.Name, "Test") && f.Pos() <= name.Pos() && name.Pos() < f.End()
		})
		if slices.Contains(scaffolding, name.Name) && !inTest && !aboutTesting {
			return fmt.Errorf("the snippet uses %s, which a reader's program does not have", name.Name)
		}
	}
	return nil
}

func TestSnippetsThatCannotBePastedAreRefused(t *testing.T) {
	for code, accepted := range map[string]bool{
		"s := p.Start(ctx)\ndefer s.Close()":               true,
		"type Pod struct{}\nfunc f() {}":                   true,
		"package main\nfunc main() {}":                     true,
		"for _, t := range all { t.check() }":              true,
		"func TestIt(t *testing.T) { must(run(t)) }":       true,
		"q := queue.New(func() error {\n\tset := get(key)": false,
		"s := p.Start(t.Context())":                        false,
		"cfg := must(load())":                              false,
		"func f() { check(run()) }":                        false,
	} {
		if err := checkSnippet(code, false); (err == nil) != accepted {
			t.Errorf("%q gives %v", code, err)
		}
	}
	if err := checkSnippet("cfg := must(load(t))", true); err != nil {
		t.Errorf("on the page about testing: %v", err)
	}
}

// comparableText has a newline at each end, so that only whole lines match.
func comparableText(code string) string { return "\n" + strings.Join(linesOf(code), "\n") + "\n" }

func TestRelativeLinksInTheManualResolve(t *testing.T) {
	for _, name := range append(manual(t), "CHANGELOG.md") {
		for _, link := range parsePage(read(t, filepath.Join(root, name))).links {
			to, err := url.Parse(link.text)
			if err != nil {
				t.Errorf("%s:%d: %v", name, link.line, err)
				continue
			}
			if to.IsAbs() {
				continue
			}
			target := name
			if to.Path != "" {
				target = filepath.Join(filepath.Dir(name), to.Path)
			}
			if _, err := os.Stat(filepath.Join(root, target)); err != nil || !filepath.IsLocal(target) {
				t.Errorf("%s:%d: the repository has no %s", name, link.line, target)
			} else if to.Fragment != "" && filepath.Ext(target) == ".md" &&
				!slices.Contains(parsePage(read(t, filepath.Join(root, target))).anchors, to.Fragment) {
				t.Errorf("%s:%d: %s has no heading for #%s", name, link.line, target, to.Fragment)
			}
		}
	}
}

// manual returns the names of the pages, from the root.
func manual(t *testing.T) []string {
	entries, err := os.ReadDir(filepath.Join(root, "docs"))
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".md" {
			names = append(names, filepath.Join("docs", entry.Name()))
		}
	}
	return append(names, "README.md")
}

type page struct {
	goBlocks, links []passage
	anchors         []string
}

type passage struct {
	line int
	text string
}

var (
	fenceLine   = regexp.MustCompile("^\\s*(`{3,}|~{3,})\\s*(\\w*)")
	headingLine = regexp.MustCompile(`^#{1,6}\s+(.*\S)`)
	codeSpan    = regexp.MustCompile("`[^`]*`")
	linkTarget  = regexp.MustCompile(`\]\(<?([^)>\s]+)|^\[[^^\]]+\]:\s+(\S+)`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

func parsePage(text string) page {
	var (
		p        page
		fence    string // the one that is open
		inGo     bool
		headings = map[string]int{}
	)
	for i, line := range strings.Split(text, "\n") {
		marks := fenceLine.FindStringSubmatch(line)
		switch {
		case fence == "" && marks != nil:
			if fence, inGo = marks[1], marks[2] == "go" || marks[2] == "golang"; inGo {
				p.goBlocks = append(p.goBlocks, passage{line: i + 1})
			}
		case marks != nil && marks[2] == "" && strings.HasPrefix(marks[1], fence):
			fence, inGo = "", false
		case inGo:
			p.goBlocks[len(p.goBlocks)-1].text += line + "\n"
		case fence == "":
			if heading := headingLine.FindStringSubmatch(line); heading != nil {
				anchor := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-")
				if headings[anchor]++; headings[anchor] > 1 {
					anchor += "-" + strconv.Itoa(headings[anchor]-1)
				}
				p.anchors = append(p.anchors, anchor)
			}
			for _, link := range linkTarget.FindAllStringSubmatch(codeSpan.ReplaceAllString(line, "code"), -1) {
				p.links = append(p.links, passage{i + 1, link[1] + link[2]})
			}
		}
	}
	return p
}

func TestAPageIsReadAsGitHubReadsIt(t *testing.T) {
	p := parsePage(strings.Join([]string{
		"# The `Key`, again", "See [`a`](a.md#x) and `Watch[T](ctx)`.",
		"  ```go", "  f[T](x)", "  ```",
		"```sh", "# no heading", "```",
		"## The Key again", "[b]: b.md",
	}, "\n"))
	if want := []passage{{3, "  f[T](x)\n"}}; !slices.Equal(p.goBlocks, want) {
		t.Errorf("the blocks are %v, want %v", p.goBlocks, want)
	}
	if want := []passage{{2, "a.md#x"}, {10, "b.md"}}; !slices.Equal(p.links, want) {
		t.Errorf("the links are %v, want %v", p.links, want)
	}
	if want := []string{"the-key-again", "the-key-again-1"}; !slices.Equal(p.anchors, want) {
		t.Errorf("the anchors are %v, want %v", p.anchors, want)
	}
}
