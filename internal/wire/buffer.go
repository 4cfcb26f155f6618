package wire

import (
	"errors"
	"io"
)

const (
	minBuffer = 16 << 10
	// busyBuffer is what a buffer grows to while reads keep filling it.
	busyBuffer = 256 << 10
)

// A buffer lends out windows on a stream, so that objects are decoded where they
// were read. It grows only as bytes arrive, never on the word of a length prefix.
type buffer struct {
	source     io.Reader
	data       []byte
	start, end int
	filled     bool // the last read used all the room there was
	err        error
}

func (b *buffer) window() []byte { return b.data[b.start:b.end] }

func (b *buffer) discard(n int) { b.start += n }

// more reads at least one byte into the window, which may move.
func (b *buffer) more() error {
	if b.err != nil {
		return b.err
	}
	held := b.window()
	switch {
	case len(b.data) == 0 || len(held) > len(b.data)/2 && b.end == len(b.data) || b.filled && len(b.data) < busyBuffer:
		b.data = make([]byte, max(minBuffer, 2*len(b.data)))
		b.start, b.end = 0, copy(b.data, held)
	case b.start > 0:
		b.start, b.end = 0, copy(b.data, held)
	}
	n, err := io.ReadAtLeast(b.source, b.data[b.end:], 1)
	b.end += n
	b.filled, b.err = b.end == len(b.data), err
	return err
}

// take consumes the next n bytes. The end of the stream is io.ErrUnexpectedEOF.
func (b *buffer) take(n int) ([]byte, error) {
	for b.end-b.start < n {
		if err := b.more(); err != nil {
			return nil, unexpected(err)
		}
	}
	b.start += n
	return b.data[b.start-n : b.start], nil
}

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
