package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// maxFile is over three times the size of 150,000 whole pods, which leaves room for the updates.
const maxFile = 8 << 30

// File is the Storage at this path. Its folder must exist, and the file gets mode 0600.
//
// A checkpoint appends only what has changed. Once most of the file is history, it writes
// a sibling whose name ends in ".tmp" in the background, and renames that over the file.
// While it runs, it holds a lock on a sibling whose name ends in ".lock".
type File string

// checkFolder finds a bad path at the start, and not at the first save, after events have been handled.
func (f File) checkFolder() error {
	if f == "" {
		return errors.New("the path is empty")
	}
	if _, err := os.Stat(filepath.Dir(string(f))); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no folder %s", filepath.Dir(string(f)))
	}
	return nil
}

func (f File) lock() (unlock func(), err error) {
	if err := f.checkFolder(); err != nil {
		return nil, err
	}
	return lockFile(string(f) + ".lock")
}

// Load implements [Storage].
func (f File) Load(context.Context) ([]byte, error) {
	if _, err := f.stat(); err != nil {
		return nil, err
	}
	return os.ReadFile(string(f))
}

func (f File) stat() (fs.FileInfo, error) {
	if err := f.checkFolder(); err != nil {
		return nil, err
	}
	info, err := os.Stat(string(f))
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case info.Size() > maxFile:
		return nil, fmt.Errorf("it is larger than the limit of %d GiB", int64(maxFile>>30))
	}
	return info, nil
}

// Save implements [Storage].
func (f File) Save(_ context.Context, data []byte) error {
	next := f.write(func(to io.Writer) (int, error) { return to.Write(data) })
	return next.install(f)
}

// A rewrite is the sibling that is to take the place of a file.
type rewrite struct {
	file  *os.File
	lines int
	err   error
}

func (f File) write(contents writeFunc) (next rewrite) {
	// The name is fixed, so that crashes leave at most one file behind. The file is
	// created anew, so that it has our mode and is not a link to another file.
	temporary := string(f) + ".tmp"
	_ = os.Remove(temporary)
	if next.file, next.err = os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); next.err == nil {
		next.lines, next.err = contents(next.file)
	}
	return next
}

func (r rewrite) install(f File) error {
	if r.err == nil {
		r.err = errors.Join(r.file.Sync(), r.file.Close())
	}
	if r.err == nil {
		r.err = os.Rename(r.file.Name(), string(f))
	}
	if r.err != nil {
		r.discard()
		return r.err
	}
	return syncFolder(filepath.Dir(string(f)))
}

func (r rewrite) discard() {
	if r.file != nil {
		_ = r.file.Close()
		_ = os.Remove(r.file.Name())
	}
}

// syncFolder makes a rename durable.
func syncFolder(path string) error {
	if runtime.GOOS == "windows" {
		return nil // Windows cannot sync a folder
	}
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
