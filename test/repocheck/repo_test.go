package repocheck_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

const (
	module = "github.com/kubestream/kubestream"
	root   = "../.."
)

// A pkg is what `go list` says of a package.
type pkg struct {
	ImportPath, Name, Dir, Doc, Export string
	GoFiles, TestGoFiles, XTestGoFiles []string
	Imports, Deps                      []string

	moduleDir string
}

// folderOf returns where a package of this repository is, as in "stream/pod" or ".".
func folderOf(importPath string) (folder string, ours bool) {
	if importPath == module {
		return ".", true
	}
	return strings.CutPrefix(importPath, module+"/")
}

func (p pkg) folder() string {
	folder, _ := folderOf(p.ImportPath)
	return folder
}

func (p pkg) public() bool {
	return p.Name != "main" && len(p.GoFiles) > 0 && !within(p.folder(), "bench") && !within(p.folder(), "test") &&
		!slices.Contains(strings.Split(p.folder(), "/"), "internal")
}

func within(name, parent string) bool { return name == parent || strings.HasPrefix(name, parent+"/") }

// packages returns the packages of every module.
func packages(t *testing.T) []pkg {
	t.Helper()
	all, err := loadOnce()
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func publicPackages(t *testing.T) []pkg {
	t.Helper()
	return slices.DeleteFunc(slices.Clone(packages(t)), func(p pkg) bool { return !p.public() })
}

var loadOnce = sync.OnceValues(func() (all []pkg, err error) {
	err = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name()[0] == '.' || entry.Name() == "testdata"):
			return fs.SkipDir
		case entry.Name() == "go.mod":
			listed, err := goList(filepath.Join(root, path.Dir(name)), "./...")
			if err != nil {
				return err
			}
			all = append(all, listed...)
		}
		// The test cache knows the files that this process looks at, but not those that `go list` reads.
		_, _ = os.Stat(filepath.Join(root, name))
		return nil
	})
	return all, err
})

func goList(moduleDir string, args ...string) ([]pkg, error) {
	const fields = "-json=ImportPath,Name,Dir,Doc,Export,GoFiles,TestGoFiles,XTestGoFiles,Imports,Deps"
	var stderr bytes.Buffer
	cmd := exec.Command("go", append([]string{"list", fields}, args...)...)
	cmd.Dir, cmd.Stderr = moduleDir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go list in %s: %w\n%s", moduleDir, err, &stderr)
	}
	var listed []pkg
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		p := pkg{moduleDir: moduleDir}
		if err := decoder.Decode(&p); err != nil {
			return nil, err
		}
		listed = append(listed, p)
	}
	return listed, nil
}

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

// linesOf drops indentation and blank lines.
func linesOf(text string) []string {
	var lines []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}
