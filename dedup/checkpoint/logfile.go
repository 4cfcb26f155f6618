package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
)

// A file is compacted once it is twice as large as a new one would be, and this much more.
const (
	spareBytes   = 1 << 20
	spareRecords = 200
)

// A logFile is a File that one run holds the lock of, and appends its saves to.
//
// Once most of the file is history, it is compacted:
//
//  1. startCompaction writes a snapshot to a new file, on a goroutine of its own. Saves go on in the old file.
//  2. finishCompaction copies those saves to the new file, and renames it over the old one.
type logFile struct {
	path   File
	unlock func()

	info      fs.FileInfo // as this run found or left it; nil if there is no file
	whole     extent      // the part of the file that has whole saves
	firstEnd  int64       // where the first save ends
	freshSize int64       // the size without history, when that was last known

	compacted   chan newFile // nil unless a compaction is under way
	snapshotted extent       // the part of the old file that its snapshot stands for
}

func openLogFile(path File) (*logFile, error) {
	if err := path.checkFolder(); err != nil {
		return nil, err
	}
	unlock, err := lockFile(string(path) + ".lock")
	if err != nil {
		return nil, err
	}
	f := &logFile{path: path, unlock: unlock}
	if err := f.stat(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		unlock()
		return nil, err
	}
	_ = os.Remove(path.temporary()) // a crash may have left it, and it takes room
	return f, nil
}

func (f *logFile) close() {
	f.abandonCompaction()
	f.unlock()
}

func (f *logFile) stat() (err error) {
	f.info, err = f.path.stat()
	return err
}

func (f *logFile) read(use func(*io.SectionReader) error) error {
	file, err := os.Open(string(f.path))
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return use(io.NewSectionReader(file, 0, info.Size()))
}

func (f *logFile) noteContents(x *index) {
	f.whole, f.firstEnd, f.freshSize = x.whole, x.firstEnd, x.freshSize()
}

// checkUntouched finds a second process on a file system that has no locks.
func (f *logFile) checkUntouched() error {
	now, err := os.Stat(string(f.path))
	switch {
	case f.info == nil && errors.Is(err, fs.ErrNotExist):
		return nil
	case err == nil && (f.info == nil || !os.SameFile(f.info, now) || f.info.Size() != now.Size()):
		return ErrInUse
	default:
		return err
	}
}

// truncate cuts off what follows a save.
func (f *logFile) truncate(end int64) error {
	if err := os.Truncate(string(f.path), end); err != nil {
		return err
	}
	return f.stat()
}

// append adds a save. If that fails, it leaves nothing of it behind.
func (f *logFile) append(save writeFunc) error {
	if err := f.checkUntouched(); err != nil {
		return err
	}
	if f.info.Size() > f.whole.size { // a crash has interrupted the last save
		if err := f.truncate(f.whole.size); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(string(f.path), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	added, err := save(diskWriter(file))
	if err := cmp.Or(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, f.truncate(f.whole.size))
	}
	f.whole = extent{f.whole.size + added.size, f.whole.records + added.records}
	return f.stat()
}

func (f *logFile) replace(_ context.Context, save writeFunc) error {
	f.abandonCompaction()
	err := f.install(f.path.writeNew(save))
	if !isDiskFull(err) || f.info == nil {
		return err
	}
	// The first save alone is a valid checkpoint, though an old one. So if the
	// new file fits in the place of the later saves, they are given up a moment early.
	needed, sizeErr := save(io.Discard)
	if sizeErr != nil || needed.size > f.info.Size()-f.firstEnd {
		return err
	}
	if err := f.checkUntouched(); err != nil {
		return err
	}
	if err := f.truncate(f.firstEnd); err != nil {
		return err
	}
	return f.install(f.path.writeNew(save))
}

func (f *logFile) install(next newFile) error {
	next.err = cmp.Or(next.err, f.checkUntouched())
	if err := next.renameTo(f.path); err != nil {
		return err
	}
	f.whole, f.firstEnd, f.freshSize = next.whole, next.firstEnd, next.firstEnd
	return f.stat()
}

// isBloated reports whether most of the file is history, given how many records a new one would have.
// The size finds a few large objects that change often, and the records find a view that has shrunk.
func (f *logFile) isBloated(neededRecords int) bool {
	return f.whole.size > 2*f.freshSize+spareBytes || f.whole.records > 2*neededRecords+spareRecords
}

// startCompaction takes a snapshot that holds exactly what the file holds now.
func (f *logFile) startCompaction(snapshot writeFunc) {
	done := make(chan newFile, 1)
	f.compacted, f.snapshotted = done, f.whole
	go func() {
		next := f.path.writeNew(snapshot)
		if next.err == nil {
			next.err = next.file.Sync() // so that the reader need not wait for it
		}
		done <- next
	}()
}

// pollCompaction finishes the compaction if it is ready. It waits if saves are filling the old file faster.
func (f *logFile) pollCompaction() error {
	if len(f.compacted) == 0 && f.whole.size-f.snapshotted.size <= f.freshSize+spareBytes {
		return nil
	}
	return f.finishCompaction(<-f.compacted)
}

func (f *logFile) finishCompaction(next newFile) error {
	f.compacted = nil
	if next.err == nil {
		next.err = f.read(func(old *io.SectionReader) error {
			copied, err := io.Copy(diskWriter(next.file), io.NewSectionReader(old, f.snapshotted.size, f.whole.size-f.snapshotted.size))
			next.whole = extent{next.whole.size + copied, next.whole.records + f.whole.records - f.snapshotted.records}
			return err
		})
	}
	err := f.install(next)
	if isDiskFull(err) {
		// The old file is still good. Try again once it has doubled, or cannot grow any more.
		f.freshSize, f.whole.records = f.whole.size, 0
		return nil
	}
	return err
}

func (f *logFile) abandonCompaction() {
	if f.compacted != nil {
		next := <-f.compacted
		next.discard()
		f.compacted = nil
	}
}
