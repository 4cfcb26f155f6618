package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/kubestream/kubestream/stream"
)

const (
	// A program that has failed is run again after a delay, which doubles between these bounds.
	firstExecDelay, lastExecDelay = 250 * time.Millisecond, 30 * time.Second

	// execGrace is how long a program may go on after the command has been told to stop.
	execGrace = 10 * time.Second
)

func checkProgram(program string) error {
	_, err := exec.LookPath(program)
	switch {
	case err == nil:
		return nil
	case strings.Contains(program, " "):
		return usagef("--exec uses no shell, so %q is taken for the name of a program: put its arguments after --", program)
	default:
		return usagef("--exec: %w", err)
	}
}

// newExecutor returns the function that gives each change to the program of --exec. It returns once the program has succeeded.
func newExecutor[T any](ctx context.Context, c *console, v view[T], f *watchFlags) func(stream.Event[T]) error {
	var line bytes.Buffer
	format := newPrinter(&console{out: &line}, v, &f.viewFlags, liveClock())
	return func(ev stream.Event[T]) error {
		if ev.Type == stream.Skipped {
			c.notify("warning", fmt.Sprintf("%s: %v", ev, ev.Err))
		}
		if !ev.Type.IsChange() {
			return nil
		}
		ev.Continues = false // each change stands alone
		line.Reset()
		if err := format(ev); err != nil {
			return err
		}
		for delay := firstExecDelay; ; delay = min(2*delay, lastExecDelay) {
			err := f.runProgram(ctx, c, line.Bytes())
			if err == nil {
				return nil
			}
			if ctx.Err() == nil {
				c.notify("warning", fmt.Sprintf("%s failed for %s: %v; trying again in %v", f.exec, ev, err, delay))
			}
			select {
			case <-time.After(delay):
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
}

func (f *deliveryFlags) runProgram(ctx context.Context, c *console, input []byte) error {
	cmd := exec.CommandContext(ctx, f.exec, f.execArgs...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(input), c.out, c.err
	if watched, ok := c.out.(*watchedWriter); ok {
		cmd.Stdout = watched.Writer // the file itself, so that nothing waits for a child that the program leaves behind
	}
	// A program that is allowed to finish need not be repeated by the next run.
	cmd.Cancel = func() error { return os.ErrProcessDone }
	cmd.WaitDelay = execGrace
	if err := cmd.Run(); !errors.Is(err, exec.ErrWaitDelay) {
		return err
	}
	return nil // it has succeeded, but a child still holds its input
}
