// Kubestream follows Kubernetes objects as one ordered stream of events.
//
//	kubestream watch RESOURCE[,...]      print the events of some kinds
//	kubestream wait -f FILE              wait until all the objects of a manifest are ready
//	kubestream wait RESOURCE --for WHAT  wait for a rollout, a condition, a field, a creation or a deletion
//	kubestream wait pods --ready N       wait until N pods are ready
//	kubestream replay FILE               print the events of a recording
//	kubestream demo                      play a rolling update, with no cluster
//
// Installed as kubectl-stream, it is the plugin "kubectl stream". See --help, or docs/command.md.
package main

import (
	"context"
	"errors"
	"fmt"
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
	// The logs of client-go and net/http are dropped. The same failures reach the user as an error or as STALE.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	log.SetOutput(io.Discard)

	// A closed pipe becomes an error from Write, so that the program ends in good order.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	inherited := childrenOf(os.Getpid())
	exit := func(status int) {
		stopPlugins(inherited)
		os.Exit(status)
	}

	stdout := &watchedWriter{Writer: os.Stdout}
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		cause := errInterrupted
		if <-signals == syscall.SIGTERM {
			cause = errTerminated
		}
		signal.Stop(signals) // so that a second signal kills the program
		cancel(cause)
		stdout.awaitBlocked()
		exit(exitOK) // a wait writes there only after it has succeeded
	}()

	c := &console{in: os.Stdin, out: stdout, err: os.Stderr, colour: understandsEscapes(os.Stdout) && os.Getenv("NO_COLOR") == ""}
	c.awaitHangUp = func() bool { return awaitHangUp(os.Stdout) }
	c.width = func() int {
		width, _, _ := term.GetSize(int(os.Stdout.Fd()))
		return width
	}
	exit(run(ctx, os.Args, c))
}

// A console is the program's standard streams.
type console struct {
	in       io.Reader
	out, err io.Writer
	colour   bool // out is coloured

	awaitHangUp func() bool // blocks until the reader of out has gone; may be nil
	width       func() int  // of out, in columns; nil or 0 unless it is a terminal
}

func (c *console) columns() int {
	if c.width == nil {
		return 0
	}
	return c.width()
}

// whileRead returns a context that also ends when the reader of standard output has gone,
// so that "watch | head -1" does not have to wait for the next event to find that out.
func (c *console) whileRead(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		if c.awaitHangUp != nil && c.awaitHangUp() {
			cancel(outputError{syscall.EPIPE})
		}
	}()
	return ctx, func() { cancel(nil) }
}

// notify writes one line to standard error.
func (c *console) notify(label, text string) { fmt.Fprintf(c.err, "%s: %s\n", label, escape(text)) }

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
