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

// Storage keeps the bytes of one checkpoint, for one process at a time.
type Storage interface {
	// Load returns what was last saved, or an error that matches fs.ErrNotExist.
	Load(ctx context.Context) ([]byte, error)

	// Save replaces it, wholly or not at all, and returns once that is durable.
	Save(ctx context.Context, data []byte) error
}

// maxFile is over three times the size of 150,000 whole pods.
const maxFile = 8 << 30

// File is the Storage at this path. The file has mode 0600, and is replaced
// atomically through a sibling that ends in ".tmp". Its folder must exist.
type File string

// Load implements [Storage].
func (f File) Load(context.Context) ([]byte, error) {
	info, err := os.Stat(string(f))
	switch {
	case f == "":
		return nil, errors.New("the path is empty")
	case errors.Is(err, fs.ErrNotExist):
		// Better now than at the first save, after events have been handled.
		if _, dirErr := os.Stat(filepath.Dir(string(f))); dirErr != nil {
			return nil, fmt.Errorf("there is no folder %s", filepath.Dir(string(f)))
		}
		return nil, err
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
	// One fixed name, so that crashes leave at most one file behind. It is made anew
	// so that it has our mode, and is no link to elsewhere.
	temporary := string(f) + ".tmp"
	_ = os.Remove(temporary)
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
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
		return nil // which cannot open a folder for that
	}
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
