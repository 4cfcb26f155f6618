// Kubestream follows Kubernetes objects as one ordered stream of events.
//
//	kubestream watch RESOURCE       print the events of a resource
//	kubestream wait pods --ready N  return once N pods are ready
//	kubestream replay FILE          print the events of a recording
//	kubestream demo                 play a rolling update, with no cluster
//
// Installed as kubectl-stream, it is the plugin "kubectl stream". See --help, or docs/command.md.
package main

import (
	"context"
	"errors"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/term"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // as in kubectl
	"k8s.io/klog/v2"
)

func main() {
	// What client-go and net/http would log reaches the user as an error or as STALE.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	log.SetOutput(io.Discard)

	// A closed pipe becomes an error from Write, so that the checkpoint is still saved.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	stdout := &watchedWriter{Writer: os.Stdout}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, func() {
		stop() // a second interrupt kills
		stdout.awaitBlocked()
		os.Exit(0)
	})

	c := &console{in: os.Stdin, out: stdout, err: os.Stderr, colour: understandsEscapes(os.Stdout) && os.Getenv("NO_COLOR") == ""}
	if understandsEscapes(os.Stderr) {
		c.columns = func() int {
			width, _, _ := term.GetSize(int(os.Stderr.Fd()))
			return width
		}
	}
	os.Exit(run(ctx, os.Args, c))
}

// A console is the program's standard streams.
type console struct {
	in       io.Reader
	out, err io.Writer
	colour   bool       // on out
	columns  func() int // of err; nil unless that is a terminal
}

func understandsEscapes(f *os.File) bool {
	oldConsole := runtime.GOOS == "windows" && os.Getenv("WT_SESSION") == "" && os.Getenv("TERM") == ""
	return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" && !oldConsole
}

// A watchedWriter lets an interrupt end the program while the reader of its output has stopped reading.
type watchedWriter struct {
	io.Writer
	edges atomic.Uint64 // odd during a Write
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	w.edges.Add(1)
	defer w.edges.Add(1)
	return w.Writer.Write(p)
}

// awaitBlocked returns once a Write has lasted a second.
func (w *watchedWriter) awaitBlocked() {
	for {
		before := w.edges.Load()
		time.Sleep(time.Second)
		if before%2 == 1 && w.edges.Load() == before {
			return
		}
	}
}

func isClosedPipe(err error) bool {
	const brokenPipe, noData = 109, 232 // on Windows
	var output outputError
	var errno syscall.Errno
	if !errors.As(err, &output) || !errors.As(output.error, &errno) {
		return false
	}
	return errno == syscall.EPIPE || runtime.GOOS == "windows" && (errno == brokenPipe || errno == noData)
}

// An outputError tells a broken standard output from a broken connection to the server.
type outputError struct{ error }

func (c *console) write(p []byte) error {
	if _, err := c.out.Write(p); err != nil {
		return outputError{err}
	}
	return nil
}
