package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/stream/readiness"
)

const (
	// mostNamed bounds the list of objects that stand in the way.
	mostNamed = 500
	// lineWidth bounds a line that may quote a long message from the cluster.
	lineWidth = 600
)

// jsonLines has one line for each status.
func jsonLines(statuses []readiness.Status) (lines []byte) {
	for _, s := range statuses {
		data, _ := json.Marshal(s) // it has only text
		lines = append(appendEscaped(lines, data), '\n')
	}
	return lines
}

// success returns the lines for standard output. They are those of kubectl wait, with a remark where readiness is only assumed.
func success(statuses []readiness.Status, objects *placement, opts kubestream.WaitOptions) string {
	if opts.Count != nil {
		unready := slices.DeleteFunc(slices.Clone(statuses), func(s readiness.Status) bool { return s.State == readiness.Ready })
		return fmt.Sprintf("%d of %d pods ready\n", len(statuses)-len(unready), len(statuses))
	}
	var lines strings.Builder
	for _, s := range statuses {
		line := s.Object()
		if s.Name == "" {
			line = objects.plural(s.Ref)
		}
		if s.Cluster != "" {
			line += " on " + s.Cluster
		}
		line += " condition met"
		if s.Assumed {
			line += " (assumed: " + s.Reason + ")"
		}
		lines.WriteString(escape(line) + "\n")
	}
	return lines.String()
}

// obstacles names the objects that stand in the way, and says why they do.
func obstacles(statuses []readiness.Status, opts kubestream.WaitOptions) (lines []string) {
	wantsNone := opts.Count != nil && *opts.Count == 0
	for _, s := range statuses {
		if (s.State == readiness.Ready) == wantsNone {
			lines = append(lines, shorten(s.String(), lineWidth))
		}
	}
	if len(lines) > mostNamed {
		return append(lines[:mostNamed], fmt.Sprintf("and %d more", len(lines)-mostNamed))
	}
	return lines
}

// howToLeaveOut returns the advice for the Jobs that their TTL has removed, or "".
func howToLeaveOut(statuses []readiness.Status) string {
	var flags string
	for _, s := range statuses {
		if s.Expires {
			flags += " --exclude job/" + s.Name
		}
	}
	if flags == "" {
		return ""
	}
	return "; to wait without it, add" + flags
}
