//go:build !linux && !darwin && !windows

package main

import "os"

func freeze(*os.Process) {}

// processes cannot read the table of this system, so a plugin that hangs outlives the program.
func processes() []systemProcess { return nil }
