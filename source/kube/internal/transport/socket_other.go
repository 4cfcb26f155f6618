//go:build !linux

package transport

import "net"

// wakeAt is only a saving, and only Linux is known to honour it without harm.
func wakeAt(*net.TCPConn, int) {}
