package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/kubestream/kubestream/stream"
)

const (
	clockLayout = "15:04:05"

	// The column of names starts wide enough for a Deployment's pods, and grows with longer ones.
	leastNameWidth, mostNameWidth = 32, 72
)

// The ANSI codes of the styles and colours.
const (
	bold, faint                       = "1", "2"
	red, green, yellow, magenta, cyan = "31", "32", "33", "35", "36"
)

var typeColours = [...]string{
	stream.Added: green, stream.Modified: yellow, stream.Deleted: red,
	stream.Skipped: magenta, stream.Synced: cyan, stream.Stale: bold + ";" + red,
}

func (c *console) paint(colour, text string) string {
	if !c.colour {
		return text
	}
	return "\x1b[" + colour + "m" + text + "\x1b[0m"
}

// A textPrinter writes events for people. It holds a batch back until its end, to align it.
type textPrinter[T any] struct {
	console *console
	view    view[T]
	clock   bool // each line starts with the time
	width   int
	rows    []row
}

type row struct {
	kind         stream.Type
	name, detail string
}

func (p *textPrinter[T]) print(ev stream.Event[T]) error {
	if ev.Type != stream.Progress {
		r := p.row(&ev)
		r.name, r.detail = escape(r.name), escape(r.detail)
		p.width = max(p.width, min(utf8.RuneCountInString(r.name), mostNameWidth))
		p.rows = append(p.rows, r)
	}
	if ev.Continues || len(p.rows) == 0 {
		return nil
	}

	var text strings.Builder
	for _, r := range p.rows {
		if p.clock {
			text.WriteString(p.console.paint(faint, time.Now().Format(clockLayout)) + "  ")
		}
		columns := r.detail
		if r.name != "" {
			columns = fmt.Sprintf("%-*s  %s", p.width, r.name, r.detail)
		}
		kind := p.console.paint(typeColours[r.kind], fmt.Sprintf("%-8s", typeNames[r.kind]))
		text.WriteString(kind + "  " + strings.TrimRight(columns, " ") + "\n")
	}
	p.rows = nil
	return p.console.write([]byte(text.String()))
}

func (p *textPrinter[T]) row(ev *stream.Event[T]) row {
	r := row{kind: ev.Type, name: ev.Key.Origin}
	if !ev.Type.IsMarker() {
		r.name = stream.Key{Namespace: ev.Key.Namespace, Name: ev.Key.Name}.String()
	}
	switch ev.Type {
	case stream.Stale, stream.Skipped:
		r.detail = ev.Err.Error()
	case stream.Synced:
		r.detail = strings.TrimSuffix(ev.Cause.String()+" at "+ev.Cursor, " at ")
		if !ev.Health.OK() {
			r.detail += "; other namespaces are not synced"
		}
	case stream.Deleted:
		r.detail = strings.TrimSpace(p.view.describe(ev) + "  (" + cmp.Or(causeTexts[ev.Cause], ev.Cause.String()) + ")")
	default:
		r.detail = p.view.describe(ev)
	}
	return r
}

var causeTexts = map[stream.Cause]string{
	stream.Missed:   "missed: it went during a gap",
	stream.Replaced: "replaced: a new object has its name",
	stream.Filtered: "filtered: no longer ready",
}

// newPrinter returns the function that prints each event of a pipeline, Progress included.
func newPrinter[T any](c *console, v view[T], format string, clock bool) func(stream.Event[T]) error {
	if format == "json" {
		return (&jsonPrinter[T]{console: c, view: v}).print
	}
	return (&textPrinter[T]{console: c, view: v, clock: clock, width: leastNameWidth}).print
}
