package main

import (
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/diff"
	"github.com/kubestream/kubestream/stream/pod"
)

// timeLayout is RFC 3339 with milliseconds. Its width is fixed, so that times sort as text.
const timeLayout = "2006-01-02T15:04:05.000Z07:00"

var typeNames = [...]string{
	stream.Added: "ADDED", stream.Modified: "MODIFIED", stream.Deleted: "DELETED",
	stream.Skipped: "SKIPPED", stream.Synced: "SYNCED", stream.Stale: "STALE",
}

// A jsonPrinter writes each event as one line, with one Write. It appends bytes itself,
// because encoding/json would double the cost of following ready pods.
type jsonPrinter[T any] struct {
	console *console
	view    view[T]
	layout  layout
	clock   clock
	line    []byte

	// A batch may be closed by Progress, which is not printed. The batch's last change must
	// then be printed without "continues". So each change of a batch is held here until
	// the next event, which follows at once.
	held    stream.Event[T]
	heldAt  time.Time
	holding bool
}

func (p *jsonPrinter[T]) print(ev stream.Event[T]) error {
	when := p.clock(ev.Type, ev.Cursor, ev.Continues)
	if ev.Type == stream.Progress && ev.Continues {
		return nil
	}
	if p.holding {
		p.holding, p.held.Continues = false, ev.Type != stream.Progress
		if err := p.write(); err != nil {
			return err
		}
	}
	if ev.Type == stream.Progress {
		return nil
	}
	p.held, p.heldAt, p.holding = ev, when, ev.Continues
	if p.holding {
		return nil
	}
	return p.write()
}

func (p *jsonPrinter[T]) write() error {
	ev := &p.held
	line := append(append(append(p.line[:0], `{"type":"`...), typeNames[ev.Type]...), '"')
	if !p.heldAt.IsZero() {
		line = append(p.heldAt.UTC().AppendFormat(append(line, `,"time":"`...), timeLayout), '"')
	}
	line = appendMember(line, "cluster", clusterOf(p.layout.sites, ev.Key.Origin))
	line = appendMember(line, "origin", ev.Key.Origin)
	line = appendMember(line, "namespace", ev.Key.Namespace)
	line = appendMember(line, "name", ev.Key.Name)
	line = appendMember(line, "uid", ev.UID)
	if ev.Type != stream.Stale {
		line = appendMember(line, "cursor", ev.Cursor)
	}
	if ev.Cause != stream.Listed {
		line = appendMember(line, "cause", ev.Cause.String())
	}
	if ev.Err != nil {
		line = appendMember(line, "error", ev.Err.Error())
	}
	if ev.Type.IsMarker() && (ev.Key.Origin != "" || p.layout.hasMemberList) {
		line = strconv.AppendBool(append(line, `,"synced":`...), ev.Health.OK())
	}
	if ev.Continues {
		line = append(line, `,"continues":true`...)
	}
	if ev.Type == stream.Modified {
		line = appendChanges(line, p.view.changes(ev))
	}
	if ev.Type.IsChange() {
		line = p.view.appendJSON(append(line, `,"object":`...), ev)
	}
	line = append(line, "}\n"...)
	p.line = line
	return p.console.write(line)
}

func appendChanges(line []byte, changes diff.Changes) []byte {
	paths := make([]string, len(changes))
	for i := range changes {
		paths[i] = changes[i].Path
	}
	return appendList(appendList(line, "writers", changes.Writers()), "changed", paths)
}

// appendList leaves an empty list out.
func appendList(line []byte, name string, values []string) []byte {
	if len(values) == 0 {
		return line
	}
	line = append(append(append(line, `,"`...), name...), `":[`...)
	for _, value := range values {
		line = append(appendString(line, value), ',')
	}
	return append(line[:len(line)-1], ']')
}

// appendSummary writes what encoding/json would.
func appendSummary(line []byte, s *pod.Summary) []byte {
	line = append(line, `{"ips":[`...)
	for i, ip := range s.IPs {
		if i > 0 {
			line = append(line, ',')
		}
		if ip.Zone() != "" { // the only free text in an address
			line = appendString(line, ip.String())
		} else {
			line = append(ip.AppendTo(append(line, '"')), '"')
		}
	}
	line = append(line, ']')
	for i, port := range s.Ports {
		line = append(line, ',')
		if i == 0 {
			line = append(line, `"ports":[`...)
		}
		line = appendString(append(line, `{"name":`...), port.Name)
		line = strconv.AppendUint(append(line, `,"number":`...), uint64(port.Number), 10)
		line = append(appendMember(line, "protocol", string(port.Protocol)), '}')
	}
	if len(s.Ports) > 0 {
		line = append(line, ']')
	}
	line = appendMember(line, "node", s.Node)
	line = appendMember(line, "phase", string(s.Phase))
	line = strconv.AppendBool(append(line, `,"ready":`...), s.Ready)
	line = strconv.AppendBool(append(line, `,"serving":`...), s.Serving)
	line = strconv.AppendBool(append(line, `,"terminating":`...), s.Terminating)
	return append(line, '}')
}

// appendMember leaves an empty value out.
func appendMember(line []byte, name, value string) []byte {
	if value == "" {
		return line
	}
	return appendString(append(append(append(line, `,"`...), name...), `":`...), value)
}

func appendString(line []byte, text string) []byte {
	line = append(line, '"')
	for _, r := range text {
		if r == '"' || r == '\\' {
			line = append(line, '\\')
		}
		line = appendRune(line, r)
	}
	return append(line, '"')
}

// appendEscaped copies compact JSON, and escapes the control characters that JSON lets pass.
func appendEscaped(line, data []byte) []byte {
	for _, r := range string(data) {
		line = appendRune(line, r)
	}
	return line
}

func appendRune(line []byte, r rune) []byte {
	switch {
	case r >= ' ' && r <= '~':
		return append(line, byte(r))
	case isControl(r):
		return fmt.Appendf(line, `\u%04x`, r)
	default:
		return utf8.AppendRune(line, r)
	}
}
