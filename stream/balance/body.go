package balance

import (
	"errors"
	"io"
	"net/http"
	"sync"
)

// A reusableBody gives each attempt of a request its body. An http.Transport closes the body even if it could
// not connect. So a body that cannot be made again, such as that of a proxied request, is lent behind a [loan].
type reusableBody struct {
	req      *http.Request
	attempts int   // that have had the body, and so will close it
	loan     *loan // of the latest attempt, if it needed one
}

func (b *reusableBody) isEmpty() bool { return b.req.Body == nil || b.req.Body == http.NoBody }

// next returns the body for another attempt.
func (b *reusableBody) next() (io.ReadCloser, error) {
	b.attempts++
	switch {
	case b.isEmpty(), b.req.GetBody != nil && b.attempts == 1:
		return b.req.Body, nil
	case b.req.GetBody != nil:
		return b.req.GetBody()
	default:
		b.loan = &loan{body: b.req.Body}
		return b.loan, nil
	}
}

var errBodyRead = errors.New("the body has been read")

// restart takes the body back from a failed attempt, unless that has begun to read it.
func (b *reusableBody) restart() error {
	if b.loan == nil {
		return nil
	}
	if err := b.loan.takeBack(); err != nil {
		return err
	}
	b.loan, b.attempts = nil, 0
	return nil
}

// release is called after the last attempt. It makes sure that the request's body is closed, now or by that attempt.
func (b *reusableBody) release() {
	switch {
	case b.loan != nil:
		b.loan.makeFinal()
	case b.attempts == 0 && !b.isEmpty():
		_ = b.req.Body.Close() // nothing was read, so there is nothing to report
	}
}

// A loan is a body that can be taken back until it has been read. Until then, Close leaves the real body open.
type loan struct {
	body io.ReadCloser

	mu     sync.Mutex
	final  bool // the body stays with this attempt
	closed bool // by the attempt, or because the body was taken back
}

func (l *loan) Read(p []byte) (int, error) {
	l.mu.Lock()
	closed := l.closed
	l.final = l.final || !closed
	l.mu.Unlock()
	if closed {
		return 0, http.ErrBodyReadAfterClose
	}
	return l.body.Read(p)
}

func (l *loan) Close() error {
	l.mu.Lock()
	closesBody := l.final && !l.closed
	l.closed = true
	l.mu.Unlock()
	if closesBody {
		return l.body.Close()
	}
	return nil
}

func (l *loan) takeBack() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.final {
		return errBodyRead
	}
	l.closed = true
	return nil
}

// makeFinal leaves the body with the attempt, and closes it if the attempt has already tried to.
func (l *loan) makeFinal() {
	l.mu.Lock()
	closesBody := l.closed && !l.final
	l.final = true
	l.mu.Unlock()
	if closesBody {
		_ = l.body.Close() // nothing was read, so there is nothing to report
	}
}
