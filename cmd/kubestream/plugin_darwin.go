package main

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func freeze(p *os.Process) { _ = p.Signal(syscall.SIGSTOP) }

func processes() (all []systemProcess) {
	table, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for i := range table {
		p := &table[i]
		all = append(all, systemProcess{id: int(p.Proc.P_pid), parent: int(p.Eproc.Ppid), group: int(p.Eproc.Pgid)})
	}
	return all
}
