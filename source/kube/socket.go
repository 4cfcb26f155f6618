package kube

import (
	"bufio"
	"net"
	"sync/atomic"
	"time"
)

const (
	// socketBuffer lets one system call fetch many TLS records, where crypto/tls would ask for one or two.
	socketBuffer = 128 << 10

	// listPause lets a list's bytes gather. The server writes them a few at a time,
	// and waking for each write costs several times what decoding does.
	listPause = 2 * time.Millisecond
)

// A socket is a TCP connection that is read in large pieces. Only lists are ever
// made to wait for that, and only once they have proved large.
type socket struct {
	net.Conn
	buffered *bufio.Reader
}

func newSocket(conn net.Conn, lists *atomic.Int32) net.Conn {
	if tcp, _ := conn.(*net.TCPConn); tcp == nil {
		return conn
	}
	return &socket{conn, bufio.NewReaderSize(&pacer{conn: conn, lists: lists}, socketBuffer)}
}

func (s *socket) Read(p []byte) (int, error) { return s.buffered.Read(p) }

type pacer struct {
	conn    net.Conn
	lists   *atomic.Int32 // that are being read on this link
	listed  int           // bytes since there were none
	drained bool          // the last read left nothing behind
}

func (p *pacer) Read(into []byte) (int, error) {
	if p.lists.Load() == 0 {
		p.listed = 0
	} else if p.drained && p.listed > socketBuffer {
		time.Sleep(listPause)
	}
	n, err := p.conn.Read(into)
	p.listed += n
	p.drained = n < len(into)/2
	return n, err
}
