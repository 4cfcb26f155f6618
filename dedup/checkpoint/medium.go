package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
)

// Storage keeps the bytes of one checkpoint. Unless it is a [File], each save gives it the whole checkpoint, on the
// handler's goroutine. A run loads before each save, and ends with [ErrInUse] if another run has saved in the meantime.
type Storage interface {
	// Load returns what was last saved, or an error that matches fs.ErrNotExist.
	Load(ctx context.Context) ([]byte, error)

	// Save replaces the saved bytes, wholly or not at all, and returns once that is durable.
	Save(ctx context.Context, data []byte) error
}

// A medium is a storage, as one run uses it.
type medium interface {
	// open is called only before the first replace.
	open() (io.ReadSeekCloser, error)
	replace(context.Context, writeFunc) error
}

// A writeFunc writes one save, and returns the number of its lines.
type writeFunc func(io.Writer) (lines int, err error)

func mediumOf(ctx context.Context, storage Storage) (medium, error) {
	if file, ok := storage.(File); ok {
		return openLog(file)
	}
	b := &blob{storage: storage}
	var err error
	b.saved, err = b.load(ctx)
	b.tried = b.saved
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

func (b *blob) open() (io.ReadSeekCloser, error) {
	if b.saved == nil {
		return nil, fs.ErrNotExist
	}
	return struct {
		io.ReadSeeker
		io.Closer
	}{bytes.NewReader(b.saved), io.NopCloser(nil)}, nil
}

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
