//go:build unix

package main

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// awaitHangUp blocks until the reader of a pipe or socket has gone, and returns true.
// It returns false if it cannot tell; then the next write will find out.
func awaitHangUp(f *os.File) bool {
	if info, err := f.Stat(); err != nil || info.Mode()&(os.ModeNamedPipe|os.ModeSocket) == 0 {
		return false
	}
	// Errors and hang-ups are reported without being asked for, but macOS reports nothing
	// unless some event is. Urgent data never comes through a pipe.
	watched := []unix.PollFd{{Fd: int32(f.Fd()), Events: unix.POLLPRI}}
	for {
		if _, err := unix.Poll(watched, -1); !errors.Is(err, unix.EINTR) {
			return err == nil && watched[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
		}
	}
}
