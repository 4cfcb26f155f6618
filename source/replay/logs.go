package replay

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
)

// kubectl cluster-info dump puts the log of each container between two such lines. No line of JSON
// starts like this, and neither does a line of the YAML that kubectl writes.
const (
	logStart = "==== START logs for "
	logEnd   = "==== END logs for "
)

var errInsideLog = errors.New("it is cut off inside the log of a container")

// A logSkipper turns the lines of container logs into empty ones, so that all others keep their numbers.
type logSkipper struct {
	in      *bufio.Reader
	midLine bool
	end     []byte // the line that ends the present log; nil outside a log
}

func (r *logSkipper) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if r.end != nil || !r.midLine && r.atLogStart() {
		if err := r.skipLine(); err != nil {
			return 0, err
		}
		return copy(p, "\n"), nil
	}
	// Only what has arrived is passed on, so that an entry in a pipe is not held up.
	if _, err := r.in.Peek(1); err != nil {
		return 0, err
	}
	text, _ := r.in.Peek(min(r.in.Buffered(), len(p)))
	if before, _, found := bytes.Cut(text, []byte("\n"+logStart[:1])); found {
		text = text[:len(before)+1]
	}
	r.midLine = text[len(text)-1] != '\n'
	return r.in.Discard(copy(p, text))
}

func (r *logSkipper) atLogStart() bool {
	if first, _ := r.in.Peek(1); string(first) != logStart[:1] {
		return false
	}
	start, _ := r.in.Peek(len(logStart))
	return string(start) == logStart
}

// skipLine keeps only the end of a long line. The closing line follows the log at once, even
// if the log's last line has no line break.
func (r *logSkipper) skipLine() error {
	var tail []byte
	err := bufio.ErrBufferFull
	for errors.Is(err, bufio.ErrBufferFull) {
		var part []byte
		part, err = r.in.ReadSlice('\n')
		tail = append(tail[max(len(tail)-r.in.Size(), 0):], part...)
	}
	switch line := bytes.TrimSpace(tail); {
	case r.end == nil:
		r.end = slices.Concat([]byte(logEnd), bytes.TrimPrefix(line, []byte(logStart)))
	case bytes.HasSuffix(line, r.end):
		r.end = nil
		return nil
	}
	if errors.Is(err, io.EOF) {
		return errInsideLog
	}
	return err
}
