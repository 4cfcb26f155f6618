//go:build !unix

package main

import "os"

// awaitHangUp cannot tell on this system that a pipe's reader has gone. The next write will find out.
func awaitHangUp(*os.File) bool { return false }
