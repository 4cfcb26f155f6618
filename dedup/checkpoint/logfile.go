package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
)

// A logFile is a File that one run appends to.
type logFile struct {
	path  File
	left  fs.FileInfo // as this run found or left it; nil if there is no file
	lines int
	base  int64 // its size when it was opened or last rewritten

	// How far the file went when the present rewrite began.
	rewriteSize  int64
	rewriteLines int
}

func openLog(path File) (*logFile, error) {
	f := &logFile{path: path}
	if err := f.remember(true); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return f, nil
}

func (f *logFile) open() (io.ReadSeekCloser, error) { return os.Open(string(f.path)) }

func (f *logFile) remember(isBase bool) (err error) {
	if f.left, err = f.path.stat(); err == nil && isBase {
		f.base = f.left.Size()
	}
	return err
}

// checkUntouched finds a second process on a file system that has no locks.
func (f *logFile) checkUntouched() error {
	now, err := os.Stat(string(f.path))
	switch {
	case f.left == nil && errors.Is(err, fs.ErrNotExist):
		return nil
	case err == nil && (f.left == nil || !os.SameFile(f.left, now) || f.left.Size() != now.Size()):
		return ErrInUse
	default:
		return err
	}
}

func (f *logFile) append(save writeFunc) error {
	if err := f.checkUntouched(); err != nil {
		return err
	}
	file, err := os.OpenFile(string(f.path), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	lines, err := save(file)
	f.lines += lines
	return errors.Join(err, file.Sync(), file.Close(), f.remember(false))
}

func (f *logFile) replace(_ context.Context, save writeFunc) error {
	return f.install(f.path.write(save))
}

func (f *logFile) install(next rewrite) error {
	next.err = cmp.Or(next.err, f.checkUntouched())
	if err := next.install(f.path); err != nil {
		return err
	}
	f.lines = next.lines
	return f.remember(true)
}

// isBloated reports whether most of the file is history, given how many lines a new one would have.
// Lines alone would miss a few large objects that change often.
func (f *logFile) isBloated(needed int) bool {
	const spareLines, spareBytes = 200, 64 << 20
	return f.lines > 2*needed+spareLines || f.left.Size() > 2*f.base+spareBytes
}

// startRewrite writes a new file in the background. The save must hold exactly what the old file holds now.
func (f *logFile) startRewrite(save writeFunc) <-chan rewrite {
	f.rewriteSize, f.rewriteLines = f.left.Size(), f.lines
	done := make(chan rewrite, 1)
	go func() {
		next := f.path.write(save)
		if next.err == nil {
			next.err = next.file.Sync() // so that the reader need not wait for it
		}
		done <- next
	}()
	return done
}

// finishRewrite copies the saves that were appended meanwhile, and puts the new file in place.
func (f *logFile) finishRewrite(next rewrite) error {
	if next.err == nil {
		next.lines += f.lines - f.rewriteLines
		next.err = f.copyTail(next.file)
	}
	return f.install(next)
}

func (f *logFile) copyTail(to io.Writer) error {
	old, err := os.Open(string(f.path))
	if err != nil {
		return err
	}
	_, err = io.Copy(to, io.NewSectionReader(old, f.rewriteSize, f.left.Size()-f.rewriteSize))
	return errors.Join(err, old.Close())
}
