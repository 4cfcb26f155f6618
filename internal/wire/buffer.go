package wire

import (
	"errors"
	"io"
	"math/bits"
	"sync"
)

// The sizes of buffers, which are all powers of two.
const (
	// idleBuffer is all that a stream keeps while it waits between two objects.
	idleBuffer = 512
	minBuffer  = 4 << 10
	// busyBuffer is what a buffer grows to while reads keep filling it.
	busyBits   = 18
	busyBuffer = 1 << busyBits
)

// spareBuffers has the buffers that no stream is using, by the logarithm of their size.
var spareBuffers [busyBits + 1]sync.Pool

func spareOfSize(size int) *sync.Pool { return &spareBuffers[bits.TrailingZeros(uint(size))] }

// A buffer lends out windows on a stream, so that objects are decoded where they
// were read. It grows only as bytes arrive, never on the word of a length prefix.
type buffer struct {
	source     io.Reader
	data       []byte
	start, end int
	err        error

	// While holding, the consumed bytes from mark on are kept.
	holding bool
	mark    int

	borrowed *[]byte // data, if it goes back to spareBuffers
	usual    int     // the size to borrow after a wait
	idle     [idleBuffer]byte
}

func (b *buffer) window() []byte { return b.data[b.start:b.end] }

func (b *buffer) discard(n int) { b.start += n }

// hold keeps the bytes that are consumed from now on, until holding is cleared.
func (b *buffer) hold() { b.holding, b.mark = true, b.start }

func (b *buffer) held() []byte { return b.data[b.mark:b.start] }

// more reads at least one byte into the window, which may move.
func (b *buffer) more() error {
	if b.err != nil {
		return b.err
	}
	if !b.holding {
		b.mark = b.start
	}
	kept := b.data[b.mark:b.end]
	switch {
	case len(kept) > MaxFrame:
		return errTooLarge
	case len(kept) == 0:
		b.release()
	case b.end == len(b.data) && (len(kept) > len(b.data)/2 || len(b.data) < busyBuffer):
		b.grow(kept)
	case b.mark > 0:
		copy(b.data, kept)
	}
	b.mark, b.start, b.end = 0, b.start-b.mark, len(kept)
	n, err := io.ReadAtLeast(b.source, b.data[b.end:], 1)
	b.end += n
	b.err = err
	return err
}

func (b *buffer) grow(kept []byte) {
	size := max(minBuffer, b.usual, 2*len(b.data))
	b.usual = min(size, busyBuffer)
	var larger *[]byte
	if size <= busyBuffer {
		larger, _ = spareOfSize(size).Get().(*[]byte)
	}
	if larger == nil {
		larger = new(make([]byte, size))
	}
	copy(*larger, kept)
	b.release()
	b.data = *larger
	if size <= busyBuffer {
		b.borrowed = larger
	}
}

// release gives up the memory that the window is in.
func (b *buffer) release() {
	if b.borrowed != nil {
		spareOfSize(len(b.data)).Put(b.borrowed)
	}
	b.data, b.borrowed = b.idle[:], nil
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
