package checkpoint

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
)

var errChecksum = fmt.Errorf("%w: it is cut short, or its checksum is wrong", ErrDamaged)

// readBufferSize is large enough that a file costs few system calls.
const readBufferSize = 128 << 10

func newBufferedReader(data *io.SectionReader) *bufio.Reader {
	return bufio.NewReaderSize(io.NewSectionReader(data, 0, data.Size()), int(min(data.Size(), readBufferSize)))
}

// readVersion4 reads the format that format.go describes.
func readVersion4(data *io.SectionReader) (*index, error) {
	x, err := readSaves(data)
	if !errors.Is(err, errChecksum) || x.firstEnd == 0 {
		return x, err
	}
	// A save is bad. If it is the last one, a crash has interrupted it, and the index must not have any of it.
	if lastSaveStart(data) > x.whole.size {
		return nil, fmt.Errorf("%w: the checksum of the save at byte %d is wrong", ErrDamaged, x.whole.size)
	}
	return readSaves(io.NewSectionReader(data, 0, x.whole.size))
}

// readSaves stops at the first save that is not whole, with errChecksum.
func readSaves(data *io.SectionReader) (*index, error) {
	x := newIndex(formatVersion)
	r := &recordReader{from: newBufferedReader(data), size: data.Size()}
	want := fmt.Sprintf("%s %d\n", signature, formatVersion)
	if line, err := r.read(int64(len(want))); err != nil || string(line) != want {
		return x, errChecksum
	}
	for {
		if err := r.readSave(x); err != nil {
			return x, err
		}
		if x.firstEnd == 0 {
			x.firstEnd = r.offset
		}
		x.whole = extent{r.offset, r.records}
		if r.offset == r.size {
			return x, nil
		}
	}
}

// lastSaveStart returns where the last save of the data begins, or 0 unless the data ends with a whole save.
func lastSaveStart(data *io.SectionReader) int64 {
	var end [endSize]byte
	if _, err := data.ReadAt(end[:], data.Size()-endSize); err != nil {
		return 0
	}
	size := binary.LittleEndian.Uint64(end[prefixSize:])
	if size < endSize || size > uint64(data.Size()) {
		return 0
	}
	start := data.Size() - int64(size)
	checksum := crc32.New(checksumTable)
	_, err := io.Copy(checksum, io.NewSectionReader(data, start, int64(size)-crc32.Size))
	if err != nil || checksum.Sum32() != binary.LittleEndian.Uint32(end[endSize-crc32.Size:]) {
		return 0
	}
	return start
}

type recordReader struct {
	from         *bufio.Reader
	offset, size int64
	records      int
	large        []byte // for a record that does not fit the buffer of from
}

// read returns the next bytes, which are good until the next call.
func (r *recordReader) read(n int64) (data []byte, err error) {
	if n > r.size-r.offset {
		return nil, errChecksum
	}
	r.offset += n
	if n > int64(r.from.Size()) {
		r.large = slices.Grow(r.large[:0], int(n))[:n]
		_, err = io.ReadFull(r.from, r.large)
		return r.large, err
	}
	data, err = r.from.Peek(int(n))
	_, _ = r.from.Discard(len(data)) // it is in the buffer
	return data, err
}

// readAt is read at a later place.
func (r *recordReader) readAt(offset int64, size int) ([]byte, error) {
	for r.offset < offset {
		if _, err := r.read(min(offset-r.offset, int64(r.from.Size()))); err != nil {
			return nil, err
		}
	}
	return r.read(int64(size))
}

// readSave applies the records of the next save. A wrong checksum explains a malformed record, so it is reported first.
func (r *recordReader) readSave(x *index) error {
	var (
		checksum  uint32
		malformed error
	)
	for {
		prefix, err := r.read(prefixSize)
		if err != nil {
			return err
		}
		checksum = crc32.Update(checksum, checksumTable, prefix)
		kind := recordKind(prefix[0])
		headSize, bodySize := int64(binary.LittleEndian.Uint32(prefix[1:])), int64(binary.LittleEndian.Uint32(prefix[5:]))
		data, err := r.read(headSize + bodySize)
		if err != nil {
			return err
		}
		r.records++

		if kind == endRecord {
			if len(data) != endBodySize || crc32.Update(checksum, checksumTable, data[:8]) != binary.LittleEndian.Uint32(data[8:]) {
				return errChecksum
			}
			return malformed
		}
		checksum = crc32.Update(checksum, checksumTable, data)
		if malformed == nil {
			malformed = r.apply(x, kind, data[:headSize], data[headSize:])
		}
	}
}

func (r *recordReader) apply(x *index, kind recordKind, head, body []byte) error {
	var parsed record
	switch {
	case (r.records == 1) != (kind == aboutRecord):
		return errMalformed
	case len(head) == 0:
		return x.applyJSON(kind, body)
	case !parsed.parseHead(head):
		return errMalformed
	default:
		return x.apply(kind, &parsed, r.offset-int64(len(body)), len(body))
	}
}
