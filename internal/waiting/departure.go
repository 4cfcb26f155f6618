package waiting

import (
	"time"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/readiness"
)

// replacementTime is how long another object may take to replace one that was deleted, as with kubectl replace --force.
const replacementTime = 5 * time.Second

// A departure is what a deleted object still means for the wait.
type departure struct {
	uid     string
	verdict readiness.Verdict

	// final is set if the object had failed. The verdict then stands even if another object takes the name.
	final bool
}

// anyObject is the key of a departure that matters only while a selection matches nothing.
var anyObject stream.Key

// remember is called before the store sees the event, so no snapshot lacks both the object and its departure.
func (w *watch) remember(ev *stream.Event[object]) {
	w.mu.Lock()
	defer w.mu.Unlock()
	key, last := ev.Key, ev.Final
	d := departure{uid: ev.UID, verdict: readiness.Verdict{State: readiness.Failed, Reason: "it was deleted", Patience: replacementTime}}
	switch {
	case w.departed[key].final:
		return
	case last.Verdict.State == readiness.Failed && last.Verdict.Patience == 0 && w.opts.Count == nil:
		d.verdict, d.final = last.Verdict, true
	case w.opts.Gone && w.named:
		d.verdict = gone
	case w.opts.Gone:
		return
	case last.Finished && readiness.IsReady(last.Verdict):
		d.verdict = last.Verdict
	case w.opts.Count != nil:
		return
	case w.named && !w.required[key.Name]:
		delete(w.departed, key) // Helm deletes a hook when it is done with it
		return
	case isKind(w.resource, "Job.batch") && ev.Cause != stream.Removed:
		// The other Jobs of a selection must not make the wait a success.
		d.verdict.Reason = "it was removed while the server could not be watched, so its outcome is unknown"
	case !w.alive[key]:
		delete(w.departed, key) // its deletion began before the wait, which is for the object that comes next
		return
	case w.named, isKind(w.resource, "Job.batch"):
	case isKind(w.resource, "Pod"):
		return // it is normal for the selected pods to be replaced, even all at once
	default:
		key, d.verdict.Reason = anyObject, "all that matched was deleted"
	}
	w.departed[key] = d
}
