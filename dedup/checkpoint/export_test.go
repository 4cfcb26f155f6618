package checkpoint

import (
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// LimitVolume makes a write fail, as on a full disk, once the files of its folder have this size together.
func LimitVolume(t *testing.T, size func() int64) {
	usual := diskWriter
	t.Cleanup(func() { diskWriter = usual })
	diskWriter = func(file *os.File) io.Writer { return smallVolume{file, size} }
}

type smallVolume struct {
	file *os.File
	size func() int64
}

func (v smallVolume) Write(data []byte) (int, error) {
	free := v.size()
	entries, _ := os.ReadDir(filepath.Dir(v.file.Name()))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			free -= info.Size()
		}
	}
	if int64(len(data)) <= free {
		return v.file.Write(data)
	}
	n, _ := v.file.Write(data[:max(free, 0)])
	return n, &os.PathError{Op: "write", Path: v.file.Name(), Err: syscall.ENOSPC}
}
