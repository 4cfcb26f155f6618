package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
)

// Storage keeps the bytes of one checkpoint, which are not text. Unless it is a [File], each save gives it the whole checkpoint, on the
// handler's goroutine. A run loads before each save, and ends with [ErrInUse] if another run has saved in the meantime.
type Storage interface {
	// Load returns what was last saved, or an error that matches fs.ErrNotExist.
	Load(ctx context.Context) ([]byte, error)

	// Save replaces the saved bytes, wholly or not at all, and returns once that is durable.
	Save(ctx context.Context, data []byte) error
}

// A medium is a storage, as one run uses it.
type medium interface {
	// read returns fs.ErrNotExist if nothing is saved. It is called only before the first replace.
	read(use func(*io.SectionReader) error) error
	replace(context.Context, writeFunc) error
	close()
}

// A writeFunc writes one save. It may be called again.
type writeFunc func(io.Writer) (extent, error)

func openMedium(ctx context.Context, storage Storage) (medium, error) {
	if file, ok := storage.(File); ok {
		return openLogFile(file)
	}
	b := &blob{storage: storage}
	saved, err := b.load(ctx)
	b.saved, b.tried = saved, saved
	return b, err
}

// A blob is a storage that can only be replaced. Its data is nil if nothing is saved.
type blob struct {
	storage      Storage
	saved, tried []byte // a save that has failed may have taken effect all the same
}

func (b *blob) load(ctx context.Context) ([]byte, error) {
	data, err := b.storage.Load(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return append([]byte{}, data...), err
}

func (b *blob) read(use func(*io.SectionReader) error) error {
	if b.saved == nil {
		return fs.ErrNotExist
	}
	return use(io.NewSectionReader(bytes.NewReader(b.saved), 0, int64(len(b.saved))))
}

func (*blob) close() {}

func (b *blob) replace(ctx context.Context, write writeFunc) error {
	var next bytes.Buffer
	if _, err := write(&next); err != nil {
		return err
	}
	present, err := b.load(ctx)
	switch {
	case err != nil:
		return err
	case !bytes.Equal(present, b.saved) && !bytes.Equal(present, b.tried):
		return ErrInUse
	}
	b.saved, b.tried = present, next.Bytes()
	if err := b.storage.Save(ctx, b.tried); err != nil {
		return err
	}
	b.saved = b.tried
	return nil
}
