package main

import (
	"os"
	"slices"
	"syscall"
)

// A systemProcess is an entry of the system's table of processes.
type systemProcess struct {
	id, parent int
	group      int // 0 on a system that has no process groups
}

func childrenOf(id int) []systemProcess {
	return slices.DeleteFunc(processes(), func(p systemProcess) bool { return p.parent != id })
}

// stopPlugins kills the exec plugins that are still running. client-go has no way to stop one, and
// it would hold standard error open, so that a script which reads our output would go on waiting.
// The program can start no process afterwards, and must exit.
//
// The inherited children are not plugins: a shell started them before it became this program.
func stopPlugins(inherited []systemProcess) {
	syscall.ForkLock.Lock() // otherwise a request that is queued behind the plugin would run it again
	for _, p := range childrenOf(os.Getpid()) {
		if !slices.ContainsFunc(inherited, func(old systemProcess) bool { return old.id == p.id }) {
			killTree(p)
		}
	}
}

// killTree reaches as far as Ctrl-C would. It spares what has left the process group, such as a plugin's agent.
func killTree(root systemProcess) {
	p, err := os.FindProcess(root.id)
	if err != nil {
		return // it has ended by itself
	}
	freeze(p) // so that it starts no child that we would miss
	for _, child := range childrenOf(root.id) {
		if child.group == root.group && root.group != 0 {
			killTree(child)
		}
	}
	_ = p.Kill()
}
