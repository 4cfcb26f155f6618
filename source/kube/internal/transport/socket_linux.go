package transport

import (
	"net"
	"syscall"
)

// wakeAt sets how many bytes must be waiting before the kernel calls conn readable.
func wakeAt(conn *net.TCPConn, bytes int) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return
	}
	// This fails only for a closed socket, which the next read reports.
	_ = raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, bytes) })
}
