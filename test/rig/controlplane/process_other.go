//go:build !linux

package controlplane

import "os/exec"

// dieWithParent does nothing, since only Linux ties a child's life to its parent's.
func dieWithParent(*exec.Cmd) {}
