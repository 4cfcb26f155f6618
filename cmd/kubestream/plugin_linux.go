package main

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"syscall"
)

func freeze(p *os.Process) { _ = p.Signal(syscall.SIGSTOP) }

func processes() (all []systemProcess) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		id, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		// The fields follow the program's name, which is in parentheses and may hold anything.
		p, state := systemProcess{id: id}, ""
		if _, err := fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &p.parent, &p.group); err == nil {
			p.group++ // a group whose leader is outside our container has the number 0
			all = append(all, p)
		}
	}
	return all
}
