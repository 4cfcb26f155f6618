package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream/dedup"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

const (
	scanInterval = 500 * time.Millisecond
	maxFileSize  = 32 << 20
	maxStemSize  = 200 // file systems allow 255 bytes, and a pod's name alone may have 253
)

// A folder is the sample [Provider]. It runs nothing, and keeps each pod in
// NAMESPACE_NAME.json. A program that runs the pods reports their status by editing those files.
type folder struct {
	dir     string
	log     *zap.Logger
	written chan struct{} // brings the next scan forward
}

func openFolder(dir string, log *zap.Logger) (*folder, error) {
	return &folder{dir: dir, log: log, written: make(chan struct{}, 1)}, os.MkdirAll(dir, 0o700)
}

// Pods lists the folder again and again, and leaves it to dedup to find what has changed.
func (f *folder) Pods() stream.Pipeline[*corev1.Pod] {
	return dedup.ByState(func(ctx context.Context, out chan<- source.Item[*corev1.Pod]) error {
		var files map[string]file
		for {
			var err error
			files, err = f.scan(files)
			if err != nil {
				return err
			}
			for _, item := range asList(files) {
				select {
				case out <- item:
				case <-ctx.Done():
					return context.Cause(ctx)
				}
			}
			select {
			case <-f.written:
			case <-time.After(scanInterval):
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	})
}

// A file that is broken, perhaps because it is half written, keeps its last good pod.
type file struct {
	pod    *corev1.Pod
	broken bool
}

func (f *folder) scan(last map[string]file) (map[string]file, error) {
	entries, err := os.ReadDir(f.dir)
	files := map[string]file{}
	for _, entry := range entries {
		name := entry.Name()
		if filepath.Ext(name) != ".json" {
			continue
		}
		switch p, err := f.read(name); {
		case err == nil:
			files[name] = file{pod: p}
		case !errors.Is(err, fs.ErrNotExist):
			if !last[name].broken {
				f.log.Warn("ignoring a file", zap.Error(err))
			}
			files[name] = file{pod: last[name].pod, broken: true}
		}
	}
	return files, err
}

func asList(files map[string]file) []source.Item[*corev1.Pod] {
	type item = source.Item[*corev1.Pod]
	items := []item{{Op: source.ListBegin}}
	for _, f := range files {
		if p := f.pod; p != nil {
			items = append(items, item{Op: source.Put, Namespace: p.Namespace, Name: p.Name, UID: string(p.UID), Object: p})
		}
	}
	return append(items, item{Op: source.ListEnd}, item{Op: source.Watching})
}

func (f *folder) Create(_ context.Context, p *corev1.Pod) error {
	next := *p
	next.Status = corev1.PodStatus{}
	return f.write(&next)
}

func (f *folder) Update(_ context.Context, p *corev1.Pod) error {
	old, err := f.read(fileName(p))
	if err != nil {
		return err
	}
	next := *p
	next.Status, next.DeletionTimestamp = old.Status, old.DeletionTimestamp
	return f.write(&next)
}

func (f *folder) Delete(_ context.Context, p *corev1.Pod) error {
	defer f.rescan()
	if err := os.Remove(filepath.Join(f.dir, fileName(p))); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (f *folder) read(name string) (*corev1.Pod, error) {
	path := filepath.Join(f.dir, name)
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxFileSize {
		return nil, fmt.Errorf("%s is not a plain file of at most %d MiB", path, maxFileSize>>20)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var p corev1.Pod
	if err := json.Unmarshal(data, &p); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if p.UID == "" || fileName(&p) != name { // someone else's file, which is never deleted
		return nil, fmt.Errorf("%s holds a pod whose namespace and name do not match the name of the file", path)
	}
	return &p, nil
}

// write replaces a pod's file in one step, so that no reader sees half of it.
func (f *folder) write(p *corev1.Pod) error {
	defer f.rescan()
	data, err := json.MarshalIndent(p, "", "  ")
	if err != nil {
		return err
	}
	path := filepath.Join(f.dir, fileName(p))
	if err := os.WriteFile(path+".new", append(data, '\n'), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func (f *folder) rescan() {
	select {
	case f.written <- struct{}{}:
	default:
	}
}

func fileName(p *corev1.Pod) string {
	stem := p.Namespace + "_" + p.Name
	if len(stem) > maxStemSize {
		sum := sha256.Sum256([]byte(stem))
		stem = fmt.Sprintf("%s_%x", stem[:maxStemSize], sum[:16])
	}
	return stem + ".json"
}
