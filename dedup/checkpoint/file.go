package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// Storage keeps the bytes of one checkpoint, for one process at a time. Unless it is a [File],
// the checkpoint calls Save with the whole view, between two batches, on the handler's goroutine.
type Storage interface {
	// Load returns what was last saved, or an error that matches fs.ErrNotExist.
	Load(ctx context.Context) ([]byte, error)

	// Save replaces the saved bytes, wholly or not at all, and returns once that is durable.
	Save(ctx context.Context, data []byte) error
}

// maxFile is over three times the size of 150,000 whole pods, which leaves room for the updates.
const maxFile = 8 << 30

// File is the Storage at this path. Its folder must exist, and the file gets mode 0600.
//
// A checkpoint saves a File in the background. To a large file it appends only what has changed.
// Otherwise it replaces the file atomically, through a sibling whose name ends in ".tmp".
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
		return nil, fmt.Errorf("it is larger than the limit of %d GiB", maxFile>>30)
	}
	return os.ReadFile(string(f))
}

// Save implements [Storage].
func (f File) Save(_ context.Context, data []byte) error {
	return f.replace(func(file *os.File) error {
		_, err := file.Write(data)
		return err
	})
}

func (f File) append(data []byte) error {
	file, err := os.OpenFile(string(f), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}

func (f File) replace(write func(*os.File) error) error {
	// The name is fixed, so that crashes leave at most one file behind. The file is
	// created anew, so that it has our mode and is not a link to another file.
	temporary := string(f) + ".tmp"
	_ = os.Remove(temporary)
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(write(file), file.Sync(), file.Close()); err == nil {
		err = os.Rename(temporary, string(f))
	}
	if err != nil {
		_ = os.Remove(temporary)
		return err
	}
	return syncFolder(filepath.Dir(string(f)))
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
