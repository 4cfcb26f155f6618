package main

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/diff"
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
	layout  layout
	clock   clock
	full    bool // each change gets a line of its own
	width   int  // of the column of names
	rows    []row

	// These are for several kinds.
	started bool            // the first SYNCED has been printed
	stale   map[string]bool // by origin
}

type row struct {
	kind  stream.Type
	time  time.Time
	name  string
	below []string

	// details are ways to say the same, from the longest to the shortest. The first that fits the terminal is printed.
	details []string
}

func (p *textPrinter[T]) print(ev stream.Event[T]) error {
	when := p.clock(ev.Type, ev.Cursor, ev.Continues)
	if r, isShown := p.row(&ev); isShown {
		r.time, r.name = when, escape(r.name)
		p.width = max(p.width, min(utf8.RuneCountInString(r.name), mostNameWidth))
		p.rows = append(p.rows, r)
	}
	// A SYNCED for each of many kinds would hide the objects, so their first lists share one.
	if p.layout.namesKind && !p.started && ev.Health.Usable() {
		p.started = true
		p.rows = append(p.rows, row{kind: stream.Synced, time: when, details: []string{describeSync(stream.Listed.String(), ev.Health)}})
	}
	if ev.Continues || len(p.rows) == 0 {
		return nil
	}

	var text strings.Builder
	columns := p.console.columns()
	for _, r := range p.rows {
		p.write(&text, r, columns)
	}
	p.rows = nil
	return p.console.write([]byte(text.String()))
}

// write cuts a change to the columns of a terminal, if there are any. The text of an error is always whole.
func (p *textPrinter[T]) write(text *strings.Builder, r row, columns int) {
	const typeWidth, gap = 8, "  "
	room, width := columns-typeWidth-len(gap), p.width
	if !r.time.IsZero() {
		text.WriteString(p.console.paint(faint, r.time.Local().Format(clockLayout)) + gap)
		room -= len(clockLayout) + len(gap)
	}
	mustFit := room > 1 && r.kind.IsChange() && !p.full
	if room > 1 {
		width = min(width, room/2) // one long name must not take the room of every row
	}
	var rest string
	for _, detail := range r.details {
		rest = escape(detail)
		if r.name != "" {
			rest = strings.TrimRight(fmt.Sprintf("%-*s%s%s", width, r.name, gap, rest), " ")
		}
		if !mustFit || utf8.RuneCountInString(rest) <= room {
			break
		}
	}
	if mustFit {
		rest = shorten(rest, room)
	}
	text.WriteString(p.console.paint(typeColours[r.kind], fmt.Sprintf("%-*s", typeWidth, typeNames[r.kind])) + gap + rest + "\n")
	for _, line := range r.below {
		text.WriteString("    " + escape(line) + "\n")
	}
}

func (p *textPrinter[T]) row(ev *stream.Event[T]) (_ row, isShown bool) {
	if ev.Type.IsMarker() {
		return p.marker(ev)
	}
	r := row{kind: ev.Type, name: p.nameOf(ev)}
	switch ev.Type {
	case stream.Skipped:
		r.details = []string{ev.Err.Error()}
	case stream.Deleted:
		cause := cmp.Or(causeTexts[ev.Cause], ev.Cause.String())
		r.details = []string{strings.TrimSpace(p.view.describe(ev, nil) + "  (" + cause + ")")}
	case stream.Modified:
		return p.modification(r, ev)
	default:
		r.details = []string{p.view.describe(ev, nil)}
	}
	return r, true
}

func (p *textPrinter[T]) nameOf(ev *stream.Event[T]) string {
	key := ev.Key
	key.Origin = clusterOf(p.layout.sites, key.Origin)
	if p.layout.namesKind {
		key.Name = strings.ToLower(cmp.Or(p.view.kind(ev.Object), p.layout.resourceOf(ev.Key.Origin))) + "/" + key.Name
	}
	if p.layout.hidesNamespace {
		key.Namespace = ""
	}
	return key.String()
}

func (p *textPrinter[T]) marker(ev *stream.Event[T]) (_ row, isShown bool) {
	r := row{kind: ev.Type, name: ev.Key.Origin}
	if ev.Type == stream.Stale {
		if p.stale == nil {
			p.stale = map[string]bool{}
		}
		p.stale[ev.Key.Origin] = true
		r.details = []string{ev.Err.Error()}
		return r, true
	}
	if ev.Type == stream.Progress || p.layout.namesKind && !p.stale[ev.Key.Origin] {
		return r, false
	}
	delete(p.stale, ev.Key.Origin)
	r.details = []string{describeSync(strings.TrimSuffix(ev.Cause.String()+" at "+ev.Cursor, " at "), ev.Health)}
	return r, true
}

func describeSync(how string, whole stream.Health) string {
	if !whole.OK() {
		return how + "; others are not synced"
	}
	return how
}

func (p *textPrinter[T]) modification(r row, ev *stream.Event[T]) (_ row, isShown bool) {
	state, changes, isShown := "", p.view.changes(ev), true
	if p.view.brief != nil {
		state, changes, isShown = p.view.brief(ev, changes)
	}
	var writer string
	writers := changes.Writers()
	if len(writers) > 0 {
		writer = "by " + strings.Join(writers, ", ")
	}
	long, short := p.view.describe(ev, changes), p.view.describe(ev, abbreviate(changes))
	r.details = []string{joinColumns(state, writer, long), joinColumns(state, writer, short), joinColumns(state, short)}
	if !p.full {
		return r, isShown
	}
	for _, change := range changes {
		line := change.String()
		if len(writers) > 1 && change.Writer != "" {
			line += "  (by " + change.Writer + ")"
		}
		r.below = append(r.below, line)
	}
	return r, isShown
}

func joinColumns(columns ...string) string {
	return strings.Join(slices.DeleteFunc(columns, func(column string) bool { return column == "" }), "  ")
}

// lastStep matches the last name of a path with any brackets after it, as in image or labels['app'].
var lastStep = regexp.MustCompile(`[^.\[\]]+(\[[^\]]*\])*$`)

// abbreviate keeps the end of each path. It also drops the folders that two texts share, such as the registry of an image.
func abbreviate(changes diff.Changes) diff.Changes {
	short := slices.Clone(changes)
	for i := range short {
		c := &short[i]
		c.Path = cmp.Or(lastStep.FindString(c.Path), c.Path)
		folder := c.Old[:bytes.LastIndexByte(c.Old, '/')+1]
		if bytes.HasPrefix(folder, []byte(`"`)) && bytes.HasPrefix(c.New, folder) {
			c.Old, c.New = append([]byte(`"…`), c.Old[len(folder):]...), append([]byte(`"…`), c.New[len(folder):]...)
		}
	}
	return short
}

var causeTexts = map[stream.Cause]string{
	stream.Missed:   "missed: it went during a gap",
	stream.Replaced: "replaced: a new object has its name",
	stream.Filtered: "filtered: no longer ready",
	stream.Detached: "detached: its namespace or kind has left",
}
