package kube

import (
	"bufio"
	"net"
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
)

// A socket is a TCP connection that is read in large pieces. Only a flood, such as a
// large list, is ever made to wait for that.
type socket struct {
	net.Conn
	buffered *bufio.Reader
}

func newSocket(conn net.Conn) net.Conn {
	tcp, _ := conn.(*net.TCPConn)
	if tcp == nil {
		return conn
	}
	return &socket{conn, bufio.NewReaderSize(&pacer{conn: tcp}, socketBuffer)}
}

func (s *socket) Read(p []byte) (int, error) { return s.buffered.Read(p) }

type pacer struct {
	conn           *net.TCPConn
	windowStart    time.Time
	recent, before int  // bytes in this window, and in the one just before it
	drained        bool // the last read left nothing behind
}

func (p *pacer) Read(into []byte) (int, error) {
	if p.drained && max(p.recent, p.before) >= floodBytes {
		// The runtime's poller would be woken for every packet, though nobody is waiting for one.
		wakeAt(p.conn, socketBuffer)
		time.Sleep(floodPause)
		wakeAt(p.conn, 1)
	}
	n, err := p.conn.Read(into)
	switch now := time.Now(); {
	case now.Sub(p.windowStart) > 2*floodWindow:
		p.windowStart, p.before, p.recent = now, 0, 0
	case now.Sub(p.windowStart) > floodWindow:
		p.windowStart, p.before, p.recent = now, p.recent, 0
	}
	p.recent += n
	p.drained = n < len(into)
	return n, err
}
