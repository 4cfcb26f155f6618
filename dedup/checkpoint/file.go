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
	"syscall"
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
	next := f.writeNew(func(to io.Writer) (extent, error) {
		_, err := to.Write(data)
		return extent{}, err
	})
	return next.renameTo(f)
}

// temporary is a fixed name, so that crashes leave at most one file behind.
func (f File) temporary() string { return string(f) + ".tmp" }

// A newFile is the sibling that is to take the place of a file.
type newFile struct {
	file     *os.File
	whole    extent
	firstEnd int64
	err      error
}

func (f File) writeNew(save writeFunc) (next newFile) {
	// The file is created anew, so that it has our mode and is not a link to another file.
	_ = os.Remove(f.temporary())
	next.file, next.err = os.OpenFile(f.temporary(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if next.err == nil {
		next.whole, next.err = save(diskWriter(next.file))
		next.firstEnd = next.whole.size
	}
	return next
}

// renameTo puts the new file in place, or removes it if it has an error.
func (n newFile) renameTo(f File) error {
	if n.err == nil {
		n.err = errors.Join(n.file.Sync(), n.file.Close())
	}
	if n.err == nil {
		n.err = os.Rename(n.file.Name(), string(f))
	}
	if n.err != nil {
		n.discard()
		return n.err
	}
	return syncFolder(filepath.Dir(string(f)))
}

func (n newFile) discard() {
	if n.file != nil {
		_ = n.file.Close()
		_ = os.Remove(n.file.Name())
	}
}

// diskWriter is replaced by the tests, which cannot mount a small volume.
var diskWriter = func(file *os.File) io.Writer { return file }

func isDiskFull(err error) bool {
	const handleDiskFull, diskFull = syscall.Errno(39), syscall.Errno(112)
	if runtime.GOOS == "windows" {
		return errors.Is(err, handleDiskFull) || errors.Is(err, diskFull)
	}
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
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
