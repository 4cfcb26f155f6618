package main

import (
	"os"
	"unsafe"

	"golang.org/x/sys/windows"
)

// freeze is not needed, since only the plugin itself is killed.
func freeze(*os.Process) {}

func processes() (all []systemProcess) {
	table, err := windows.CreateToolhelp32Snapshot(windows.TH32CS_SNAPPROCESS, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = windows.CloseHandle(table) }()
	p := windows.ProcessEntry32{Size: uint32(unsafe.Sizeof(windows.ProcessEntry32{}))}
	for err = windows.Process32First(table, &p); err == nil; err = windows.Process32Next(table, &p) {
		all = append(all, systemProcess{id: int(p.ProcessID), parent: int(p.ParentProcessID)})
	}
	return all
}
