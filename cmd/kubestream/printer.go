package main

import (
	"time"

	"github.com/kubestream/kubestream/stream"
)

// A clock is told of each event in turn, and returns its time. The zero time is not printed.
type clock func(kind stream.Type, cursor string, continues bool) time.Time

// liveClock gives all the events of a batch the time of the first.
func liveClock() clock {
	var (
		now     time.Time
		inBatch bool
	)
	return func(_ stream.Type, _ string, continues bool) time.Time {
		if !inBatch {
			now = time.Now()
		}
		inBatch = continues
		return now
	}
}

// newPrinter returns the function that prints each event of a pipeline, Progress included.
func newPrinter[T any](c *console, v view[T], f *viewFlags, now clock) func(stream.Event[T]) error {
	show := (&textPrinter[T]{console: c, view: v, layout: f.layout, clock: now, full: f.fullDiff, width: leastNameWidth}).print
	if f.output == "json" {
		show = (&jsonPrinter[T]{console: c, view: v, layout: f.layout, clock: now}).print
	}
	return func(ev stream.Event[T]) error {
		if ev.Type == stream.Unskipped { // the output has no line for it
			ev.Type = stream.Progress
		}
		return show(ev)
	}
}
