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
	sites   []site
	clock   clock
	full    bool // each change gets a line of its own
	width   int
	rows    []row
}

type row struct {
	kind         stream.Type
	time         time.Time
	name, detail string
	below        []string
}

func (p *textPrinter[T]) print(ev stream.Event[T]) error {
	if when := p.clock(ev.Type, ev.Cursor, ev.Continues); ev.Type != stream.Progress {
		r := p.row(&ev)
		r.time, r.name, r.detail = when, escape(r.name), escape(r.detail)
		p.width = max(p.width, min(utf8.RuneCountInString(r.name), mostNameWidth))
		p.rows = append(p.rows, r)
	}
	if ev.Continues || len(p.rows) == 0 {
		return nil
	}

	var text strings.Builder
	for _, r := range p.rows {
		if !r.time.IsZero() {
			text.WriteString(p.console.paint(faint, r.time.Local().Format(clockLayout)) + "  ")
		}
		columns := r.detail
		if r.name != "" {
			columns = fmt.Sprintf("%-*s  %s", p.width, r.name, r.detail)
		}
		kind := p.console.paint(typeColours[r.kind], fmt.Sprintf("%-8s", typeNames[r.kind]))
		text.WriteString(kind + "  " + strings.TrimRight(columns, " ") + "\n")
		for _, line := range r.below {
			text.WriteString("    " + escape(line) + "\n")
		}
	}
	p.rows = nil
	return p.console.write([]byte(text.String()))
}

func (p *textPrinter[T]) row(ev *stream.Event[T]) row {
	r := row{kind: ev.Type, name: ev.Key.Origin}
	if !ev.Type.IsMarker() {
		r.name = stream.Key{Origin: clusterOf(p.sites, ev.Key.Origin), Namespace: ev.Key.Namespace, Name: ev.Key.Name}.String()
	}
	switch ev.Type {
	case stream.Stale, stream.Skipped:
		r.detail = ev.Err.Error()
	case stream.Synced:
		r.detail = strings.TrimSuffix(ev.Cause.String()+" at "+ev.Cursor, " at ")
		if !ev.Health.OK() && len(p.sites) > 1 {
			r.detail += "; others are not synced"
		} else if !ev.Health.OK() {
			r.detail += "; other namespaces are not synced"
		}
	case stream.Deleted:
		r.detail = strings.TrimSpace(p.view.describe(ev, nil) + "  (" + cmp.Or(causeTexts[ev.Cause], ev.Cause.String()) + ")")
	case stream.Modified:
		r.detail, r.below = p.modification(ev)
	default:
		r.detail = p.view.describe(ev, nil)
	}
	return r
}

func (p *textPrinter[T]) modification(ev *stream.Event[T]) (detail string, below []string) {
	changes := p.view.changes(ev)
	detail, writers := p.view.describe(ev, changes), changes.Writers()
	if len(writers) > 0 {
		detail = "by " + strings.Join(writers, ", ") + "  " + detail
	}
	if !p.full {
		return detail, nil
	}
	for _, change := range changes {
		line := change.String()
		if len(writers) > 1 && change.Writer != "" {
			line += "  (by " + change.Writer + ")"
		}
		below = append(below, line)
	}
	return detail, below
}

var causeTexts = map[stream.Cause]string{
	stream.Missed:   "missed: it went during a gap",
	stream.Replaced: "replaced: a new object has its name",
	stream.Filtered: "filtered: no longer ready",
	stream.Detached: "detached: its namespace is no longer selected",
}
