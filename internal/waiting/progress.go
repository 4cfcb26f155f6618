package waiting

import (
	"fmt"
	"time"

	"github.com/kubestream/kubestream/stream/readiness"
)

// showProgress sends a line if the report has news. The line names an object that has changed.
func (w *wait) showProgress(r *report) {
	if w.Progress == nil || r.listing && time.Since(w.started) < quietStart {
		return
	}
	changed := len(r.statuses) != len(w.reported) || w.line == ""
	current := make(map[readiness.Ref]readiness.Status, len(r.statuses))
	var news *readiness.Status
	for i, s := range r.statuses {
		current[s.Ref] = s
		if w.reported[s.Ref] != s {
			changed = true
			if news == nil && w.standsInTheWay(r, s) {
				news = &r.statuses[i]
			}
		}
	}
	w.reported = current

	line := w.summary(r)
	if news != nil {
		line = w.tally(r) + "; waiting for " + news.String()
	}
	if changed {
		w.showLine(line)
	}
}

func (w *wait) showLine(line string) {
	if w.Progress != nil && line != w.line {
		w.line = line
		w.Progress(line)
	}
}

// summary counts the objects, and names the first that stands in the way.
func (w *wait) summary(r *report) string {
	for _, s := range r.statuses {
		if w.standsInTheWay(r, s) {
			return w.tally(r) + "; waiting for " + s.String()
		}
	}
	return w.tally(r)
}

func (w *wait) tally(r *report) string {
	switch {
	case w.Gone:
		return fmt.Sprintf("%d still to be deleted", len(r.statuses)-r.ready)
	case w.Count != nil:
		return fmt.Sprintf("%d of %d ready, %d wanted", r.ready, len(r.statuses), *w.Count)
	default:
		return fmt.Sprintf("%d of %d ready", r.ready, len(r.statuses))
	}
}

func (w *wait) standsInTheWay(r *report, s readiness.Status) bool {
	if w.Count != nil && *w.Count == 0 {
		return readiness.IsReady(s.Verdict) || r.unknown[s.Ref]
	}
	return !readiness.IsReady(s.Verdict)
}
