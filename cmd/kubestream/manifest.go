package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubestream/kubestream/stream/readiness"
)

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

// readInput is readManifests for a command, which must stop when ctx ends.
func readInput(ctx context.Context, c *console, sources []string, recursive bool) ([]readiness.Ref, error) {
	refs, err := abandonable(ctx, func() ([]readiness.Ref, error) { return readManifests(sources, recursive, c.in) })
	if err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("%w: the manifest has not been read to its end", err)
	}
	return refs, err
}

// readPath reads a file, a folder, or all that a pattern matches.
func readPath(pattern string, recursive bool) (refs []readiness.Ref, _ error) {
	paths := []string{pattern}
	if _, err := os.Stat(pattern); err != nil {
		if strings.Contains(pattern, "://") {
			return nil, errors.New("-f does not fetch a URL; download the manifest, or pipe it to -f -")
		}
		paths, _ = filepath.Glob(pattern)
		if paths == nil {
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
			case entry.IsDir():
				return checkNotKustomized(path)
			case path != root && !slices.Contains([]string{".json", ".yaml", ".yml"}, filepath.Ext(path)):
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

// checkNotKustomized refuses the folder of a kustomization. Its files are patches and templates, not the objects themselves.
func checkNotKustomized(folder string) error {
	for _, name := range []string{"kustomization.yaml", "kustomization.yml", "Kustomization"} {
		if _, err := os.Stat(filepath.Join(folder, name)); err == nil {
			return fmt.Errorf("%s is a kustomize folder; pipe the output of 'kubectl kustomize %[1]s' to -f -", filepath.Clean(folder))
		}
	}
	return nil
}

func readManifest(name string, r io.Reader) ([]readiness.Ref, error) {
	refs, err := readiness.ReadManifest(r)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return refs, nil
}
