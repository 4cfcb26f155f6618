package kubetest

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// pipeBuffer stands for the buffers of a socket. net.Pipe has none, so peers
// that both write first, as in HTTP/2, would wait for each other.
const pipeBuffer = 256 << 10

// flow is one direction of an in-memory connection. It waits on a sync.Cond,
// during which simulated time may advance.
type flow struct {
	mu             sync.Mutex
	changed        sync.Cond
	buffer         bytes.Buffer
	reader, writer flowEnd
}

type flowEnd struct {
	closed   bool
	deadline time.Time
	timer    *time.Timer
}

func (e *flowEnd) err() error {
	if e.closed {
		return net.ErrClosed
	}
	if !e.deadline.IsZero() && !time.Now().Before(e.deadline) {
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (f *flow) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	f.changed.Broadcast()
}

func (f *flow) setDeadline(e *flowEnd, t time.Time) {
	f.update(func() {
		if e.timer != nil {
			e.timer.Stop()
		}
		e.deadline = t
		if !e.closed && time.Until(t) > 0 {
			e.timer = time.AfterFunc(time.Until(t), func() { f.update(func() {}) })
		}
	})
}

// pipeConn is one end of an in-memory connection.
type pipeConn struct{ in, out *flow }

func newPipe() (client, server net.Conn) {
	up, down := &flow{}, &flow{}
	up.changed.L, down.changed.L = &up.mu, &down.mu
	return &pipeConn{in: down, out: up}, &pipeConn{in: up, out: down}
}

func (c *pipeConn) Read(p []byte) (int, error) {
	f := c.in
	f.mu.Lock()
	defer f.mu.Unlock()
	for {
		if err := f.reader.err(); err != nil {
			return 0, err
		}
		if f.buffer.Len() > 0 {
			f.changed.Broadcast()
			return f.buffer.Read(p)
		}
		if f.writer.closed {
			return 0, io.EOF
		}
		f.changed.Wait()
	}
}

func (c *pipeConn) Write(p []byte) (int, error) {
	f := c.out
	f.mu.Lock()
	defer f.mu.Unlock()
	for {
		if err := f.writer.err(); err != nil {
			return 0, err
		}
		if f.reader.closed {
			return 0, &net.OpError{Op: "write", Net: "tcp", Addr: pipeAddr(), Err: os.NewSyscallError("write", syscall.ECONNRESET)}
		}
		if f.buffer.Len() < pipeBuffer {
			f.changed.Broadcast()
			return f.buffer.Write(p)
		}
		f.changed.Wait()
	}
}

func (c *pipeConn) Close() error {
	// Writing stops first, or a handler that its failed read has woken could still end its response cleanly.
	c.out.update(func() { c.out.writer.closed = true })
	c.in.update(func() { c.in.reader.closed = true })
	return c.SetDeadline(time.Time{}) // stops the timers
}

func (c *pipeConn) SetDeadline(t time.Time) error {
	c.in.setDeadline(&c.in.reader, t)
	return c.SetWriteDeadline(t)
}

func (c *pipeConn) SetReadDeadline(t time.Time) error {
	c.in.setDeadline(&c.in.reader, t)
	return nil
}

func (c *pipeConn) SetWriteDeadline(t time.Time) error {
	c.out.setDeadline(&c.out.writer, t)
	return nil
}

func (*pipeConn) LocalAddr() net.Addr  { return pipeAddr() }
func (*pipeConn) RemoteAddr() net.Addr { return pipeAddr() }

func pipeAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

type pipeListener struct {
	incoming chan net.Conn
	done     chan struct{}
	once     sync.Once
}

func newPipeListener() *pipeListener {
	return &pipeListener{incoming: make(chan net.Conn), done: make(chan struct{})}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case c := <-l.incoming:
		return c, nil
	case <-l.done:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.done) })
	return nil
}

func (*pipeListener) Addr() net.Addr { return pipeAddr() }
