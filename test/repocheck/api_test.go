package repocheck_test

import (
	"flag"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the API listing")

// The listing makes each change of the API visible in a diff.
func TestTheAPIIsAsListed(t *testing.T) {
	actual := actualAPI(t)
	files, err := filepath.Glob(filepath.Join(root, "api", "*.txt"))
	if err != nil {
		t.Fatal(err)
	}
	listed := map[string][]string{}
	for _, file := range files {
		listed[file] = linesOf(read(t, file))
		if _, exists := actual[file]; !exists {
			actual[file] = nil // a module that has gone
		}
	}

	for file, lines := range actual {
		gone, added := without(listed[file], lines), without(lines, listed[file])
		switch {
		case *update && len(lines) == 0:
			if err := os.Remove(file); err != nil {
				t.Fatal(err)
			}
		case *update:
			writeLines(t, file, lines)
		case len(gone)+len(added) > 0:
			t.Errorf("api/%s is out of date; run make api. These lines no longer hold:\n%s\nThese are new:\n%s",
				filepath.Base(file), strings.Join(gone, "\n"), strings.Join(added, "\n"))
		}
		for _, line := range lines {
			if strings.Contains(line, "internal/") {
				t.Errorf("users cannot name the internal type in: %s", line)
			}
		}
	}
}

func writeLines(t *testing.T, file string, lines []string) {
	if err := os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
}

// actualAPI returns the lines that belong in each module's listing.
func actualAPI(t *testing.T) map[string][]string {
	byModule := map[string][]string{}
	for _, p := range publicPackages(t) {
		byModule[p.moduleDir] = append(byModule[p.moduleDir], p.ImportPath)
	}
	api := map[string][]string{}
	for dir, paths := range byModule {
		compiled, err := goList(dir, append([]string{"-export"}, paths...)...)
		if err != nil {
			t.Fatal(err)
		}
		file := filepath.Join(root, "api", filepath.Base(dir)+".txt")
		if dir == filepath.Clean(root) {
			file = filepath.Join(root, "api", path.Base(module)+".txt")
		}
		for _, p := range compiled {
			// A package's export data has all that it needs of others.
			open := func(string) (io.ReadCloser, error) { return os.Open(p.Export) }
			imported, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import(p.ImportPath)
			if err != nil {
				t.Fatal(err)
			}
			api[file] = append(api[file], describe(imported)...)
		}
	}
	return api
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

func TestTheListingTellsBreaksFromAdditions(t *testing.T) {
	const breaks, adds, same = "breaks", "adds", "same"
	for _, c := range []struct{ before, after, want string }{
		{"func F()", "", breaks},
		{"func F(int)", "func F(int, ...int)", breaks},
		{"func F([]int)", "func F(...int)", breaks},
		{"func F(func(chan<- int))", "func F(func(chan int))", breaks},
		{"func F[T any](T) {}", "func F[T comparable](T) {}", breaks},
		{"const A, B = 1, 2", "const A, B = 2, 1", breaks},
		{"var V int", "var V int64", breaks},
		{"type I interface{ A() }", "type I interface{ A(); B() }", breaks},
		{"type I interface{ A() }", "type I interface{ A(); b() }", breaks},
		{"type I interface{ i }; type i interface{ A() }", "type I interface{ i }; type i interface{ A(); B() }", breaks},
		{"type C interface{ int | uint }", "type C interface{ int }", breaks},
		{"type S struct{ A int }", "type S struct{ A uint }", breaks},
		{"type S struct{ A int `json:\"a\"` }", "type S struct{ A int `json:\"b\"` }", breaks},
		{"type S struct{ s }; type s struct{ A int }", "type S struct{ s }; type s struct{}", breaks},
		{"type S struct{ s }; type s int; func (s) M()", "type S struct{ s }; type s int", breaks},
		{"type S int; func (S) M()", "type S int; func (*S) M()", breaks},
		{"type S[T any] []T; func (S[T]) M(T) {}", "type S[T any] []T; func (S[T]) M(*T) {}", breaks},
		{"type A = int", "type A int", breaks},
		{"", "func F()", adds},
		{"type S struct{ A int }", "type S struct{ A, B int }", adds},
		{"type S int", "type S int; func (*S) M()", adds},
		{"func F(a func(b int)) (c int)", "func F(x func(y int)) int", same},
		{"type S struct{ a int }", "type S struct{ b []uint }; func (S) m(); func f()", same},
	} {
		before, after, got := describeSource(t, c.before), describeSource(t, c.after), same
		if len(without(before, after)) > 0 {
			got = breaks
		} else if len(without(after, before)) > 0 {
			got = adds
		}
		if got != c.want {
			t.Errorf("from %q to %q: got %s, want %s\n%q\n%q", c.before, c.after, got, c.want, before, after)
		}
	}
}

func describeSource(t *testing.T, declarations string) []string {
	t.Helper()
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "p.go", "package p\n"+declarations, 0)
	if err != nil {
		t.Fatal(err)
	}
	checked, err := new(types.Config).Check("p", files, []*ast.File{file}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return describe(checked)
}
