package transport

import (
	"net"
	"sync/atomic"
	"time"
)

const (
	// socketBuffer lets one system call fetch many TLS records, where crypto/tls would ask for one or two.
	socketBuffer = 256 << 10

	// A flood is floodBytes within floodWindow: about 1,600 pods a second.
	floodBytes  = 128 << 10
	floodWindow = 10 * time.Millisecond

	// floodPause lets the bytes of a flood gather. The server writes a few at a time, and
	// waking for each write costs more than decoding does. The pause is less than an
	// informer takes to decode floodBytes.
	floodPause = 2 * time.Millisecond

	// bufferLinger is how long a socket keeps its buffer after the last burst.
	bufferLinger = time.Second
)

// A socket is a TCP connection that is read in large pieces while it is busy. Only a flood,
// such as a large list, is ever made to wait for that. A quiet socket has no buffer.
type socket struct {
	net.Conn
	tcp *net.TCPConn

	// unpacked has the bytes that came out of gzip since the last read. A packed list is a flood too, though few bytes arrive.
	unpacked *atomic.Int64

	buffer, unread []byte
	burstAt        time.Time
	windowStart    time.Time
	recent, before int  // bytes in this window, and in the one just before it
	drained        bool // the last read left nothing behind
}

func newSocket(conn net.Conn, unpacked *atomic.Int64) net.Conn {
	tcp, _ := conn.(*net.TCPConn)
	if tcp == nil {
		return conn
	}
	return &socket{Conn: conn, tcp: tcp, unpacked: unpacked}
}

func (s *socket) Read(p []byte) (n int, err error) {
	if len(s.unread) == 0 {
		if s.buffer == nil {
			return s.receive(p)
		}
		buffer := s.buffer
		n, err = s.receive(buffer) // a TCP connection returns either bytes or an error
		s.unread = buffer[:n]
	}
	n = copy(p, s.unread)
	s.unread = s.unread[n:]
	if len(s.unread) == 0 {
		s.unread = nil
	}
	return n, err
}

func (s *socket) receive(into []byte) (int, error) {
	if s.drained && max(s.recent, s.before) >= floodBytes {
		// The runtime's poller would be woken for every packet, though nobody is waiting for one.
		wakeAt(s.tcp, socketBuffer)
		time.Sleep(floodPause)
		wakeAt(s.tcp, 1)
	}
	n, err := s.Conn.Read(into)
	now := time.Now()
	switch {
	case now.Sub(s.windowStart) > 2*floodWindow:
		s.windowStart, s.before, s.recent = now, 0, 0
	case now.Sub(s.windowStart) > floodWindow:
		s.windowStart, s.before, s.recent = now, s.recent, 0
	}
	s.recent += n + int(s.unpacked.Swap(0))
	s.drained = n < len(into)

	switch {
	case s.recent >= floodBytes/4:
		s.burstAt = now
		if s.buffer == nil {
			s.buffer = make([]byte, socketBuffer)
		}
	case now.Sub(s.burstAt) > bufferLinger:
		s.buffer = nil
	}
	return n, err
}
