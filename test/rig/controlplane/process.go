package controlplane

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"
)

// patience is generous because tests share small machines.
const patience = 3 * time.Minute

var errPortTaken = errors.New("its port is taken")

// process is a child process. The zero value is one that somebody else runs.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// launch starts a program and waits until ready succeeds.
func (cp *ControlPlane) launch(name string, args []string, ready func() error) (*process, error) {
	logPath := cp.path(name + ".log")
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &process{cmd: exec.Command(filepath.Join(cp.assets, name), args...), exited: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = log, log
	dieWithParent(p.cmd)
	started := make(chan error)
	go p.supervise(started)
	if err := <-started; err != nil {
		return nil, err
	}
	if err := poll(p.exited, ready); err != nil {
		p.kill()
		output, _ := os.ReadFile(logPath)
		if bytes.Contains(output, []byte("address already in use")) {
			err = errPortTaken
		}
		return nil, fmt.Errorf("%s is not ready: %w; its log ends:\n%s", name, err, output[max(0, len(output)-2000):])
	}
	return p, nil
}

func (p *process) supervise(started chan<- error) {
	// Linux signals the child when the thread that started it ends, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(p.exited)
	err := p.cmd.Start()
	started <- err
	if err == nil {
		_ = p.cmd.Wait() // it only ever ends by being killed or by failing to get ready
	}
}

func (p *process) kill() {
	if p != nil && p.cmd != nil {
		_ = p.cmd.Process.Kill() // it may have exited already
		<-p.exited
	}
}

// poll calls check until it succeeds, patience runs out or exited is closed.
func poll(exited <-chan struct{}, check func() error) error {
	deadline := time.Now().Add(patience)
	for {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		select {
		case <-exited:
			return errors.New("it exited")
		case <-time.After(50 * time.Millisecond):
		}
	}
}
