package waiting

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kubestream/kubestream/internal/discovery"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/readiness"
	"github.com/kubestream/kubestream/stream/store"
)

var gone = readiness.Verdict{State: readiness.Ready, Reason: "it is gone"}

// A report is the state of a wait at one moment.
type report struct {
	statuses []readiness.Status
	suspects []suspect
	unknown  map[readiness.Ref]bool // those whose view cannot be trusted
	ready    int
	failed   *readiness.Status

	listing bool // a watch has neither listed nor failed yet
	reached bool
	over    bool
}

// A sighting is one state of one object. The patience of a verdict starts anew with each.
type sighting struct {
	ref        readiness.Ref
	uid        string
	generation int64
	verdict    readiness.Verdict
}

// A finding is what one watch knows at one moment.
type finding struct {
	kind    readiness.Ref // the collection, with the kind and the namespace that the server has for it
	health  stream.Health
	objects map[string][]sighting // by name; all under "" if the watch is not for names
	nothing readiness.Verdict     // for a reference that has no object
	hasPods bool
	cluster *discovery.Client
}

func (w *wait) assess(now *store.Snapshot[object]) *report {
	r := &report{unknown: map[readiness.Ref]bool{}}
	findings, healthy := w.findings(now), true
	for _, f := range findings {
		healthy = healthy && f.health.OK()
		r.listing = r.listing || !f.health.Synced && f.health.Err == nil
	}
	present := w.presence(findings)

	before, listed := w.standing, map[readiness.Ref]bool{}
	w.standing = map[sighting]time.Time{}
	for _, t := range w.targets {
		f := findings[collectionOf(t.Ref)]
		sightings := f.objects[t.Name]
		if needsOne := w.Count == nil && !present.choices[t.choice]; len(sightings) == 0 && (needsOne || !f.health.OK()) {
			sightings = []sighting{w.absence(t, f, present)}
		}
		for _, s := range sightings {
			if listed[s.ref] {
				continue
			}
			listed[s.ref] = true
			status := readiness.Status{Ref: s.ref}
			if f.health.OK() {
				status.Verdict = w.settle(s, before)
			} else {
				status.Verdict, r.unknown[s.ref] = unknown(f.health, s.verdict), true
			}
			if readiness.IsReady(status.Verdict) {
				r.ready++
			} else if f.health.OK() && s.uid != "" && !w.Gone && !readiness.IsReady(s.verdict) {
				r.suspects = append(r.suspects, suspect{len(r.statuses), s.uid, place{f.cluster, f.kind.Namespace}, f.hasPods})
			}
			r.statuses = append(r.statuses, status)
		}
	}
	w.sides.explain(r, w.FailFast)
	w.conclude(r, healthy)
	return r
}

func (w *wait) findings(now *store.Snapshot[object]) map[collection]*finding {
	live := map[string][]stream.Key{}
	for key := range now.All() {
		live[key.Origin] = append(live[key.Origin], key)
	}
	for key := range now.AllSkipped() {
		if _, announced := now.Get(key); !announced {
			live[key.Origin] = append(live[key.Origin], key)
		}
	}
	findings := map[collection]*finding{}
	for c, watch := range w.watches {
		findings[c] = watch.finding(now, live[watch.origin], w.sides)
	}
	return findings
}

// A presence says which targets have an object.
type presence struct {
	choices map[int]bool // those of which some kind has one
	applied bool         // every target that must stay has one, so the manifest has been applied
}

func (w *wait) presence(findings map[collection]*finding) presence {
	p := presence{choices: map[int]bool{}, applied: true}
	for _, t := range w.targets {
		switch has := len(findings[collectionOf(t.Ref)].objects[t.Name]) > 0; {
		case t.choice != 0:
			p.choices[t.choice] = p.choices[t.choice] || has
		case !has && !t.Optional && !t.Expires:
			p.applied = false
		}
	}
	return p
}

// absence is the sighting of a target that has no object.
func (w *wait) absence(t target, f *finding, present presence) sighting {
	s := sighting{ref: f.kind, verdict: f.nothing}
	s.ref.Name = t.Name
	switch {
	case w.Gone:
	case t.Optional:
		s.verdict = readiness.Verdict{State: readiness.Ready, Reason: "it does not exist, and need not", Assumed: true}
	case t.Expires && present.applied:
		s.ref.Expires = true
		s.verdict = readiness.Verdict{
			State: readiness.Failed, Patience: replacementTime,
			Reason: "it does not exist; it has a TTL (ttlSecondsAfterFinished), so it has probably finished, and its outcome is lost",
		}
	}
	return s
}

func (w *wait) conclude(r *report, healthy bool) {
	switch {
	case w.Count == nil:
		r.reached = healthy && r.ready == len(r.statuses)
		if i := slices.IndexFunc(r.statuses, func(s readiness.Status) bool { return s.State == readiness.Failed }); i >= 0 {
			r.failed = &r.statuses[i]
		}
	case *w.Count == 0:
		r.reached = healthy && r.ready == 0
	default:
		// With KeepTrying, the namespaces that answer may have enough without the others.
		r.reached = r.ready >= *w.Count && (healthy || w.KeepTrying && !r.listing)
	}
	r.over = r.reached || r.failed != nil || w.Once && healthy
}

// finding takes the keys that the snapshot has for this watch.
func (w *watch) finding(now *store.Snapshot[object], keys []stream.Key, sides *sides) *finding {
	w.mu.Lock()
	defer w.mu.Unlock()
	f := &finding{kind: w.Ref, health: now.OriginHealth(w.origin), objects: map[string][]sighting{}, nothing: w.nothing(), cluster: w.cluster}
	if w.isFound() {
		f.kind.APIVersion, f.kind.Kind = apiVersionOf(w.resource), w.resource.Kind
		if w.resource.ClusterScoped {
			f.kind.Namespace = ""
		}
		f.hasPods = isKind(w.resource, "Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "ReplicaSet.apps", "Job.batch") ||
			isKind(w.resource, "Pod") && w.opts.FailFast > 0
	}
	add := func(key stream.Key, s sighting) {
		s.ref = w.refTo(key)
		if !w.named {
			key.Name = ""
		}
		f.objects[key.Name] = append(f.objects[key.Name], s)
	}

	departed := maps.Clone(w.departed)
	delete(departed, anyObject)
	for _, key := range keys {
		o, _ := now.Get(key)
		s := sighting{uid: now.UID(key), generation: o.Generation, verdict: o.Verdict}
		if o.UnusedClass != "" {
			s.verdict = sides.judgeClaim(w.cluster, o)
		}
		if err := now.Skipped(key); err != nil {
			s.verdict = readiness.Verdict{State: readiness.Failed, Reason: "it cannot be read: " + err.Error()}
		}
		if w.opts.Gone && readiness.IsReady(s.verdict) {
			s.verdict = readiness.Verdict{Reason: "it still exists"}
		}
		key.Origin = ""
		if d, ok := departed[key]; !ok || !d.final && !w.opts.Gone {
			delete(departed, key)
			add(key, s)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(departed), stream.Key.Compare) {
		add(key, sighting{uid: departed[key].uid, verdict: departed[key].verdict})
	}
	return f
}

// nothing is the verdict of a reference that has no object.
func (w *watch) nothing() readiness.Verdict {
	switch emptied, wasEmptied := w.departed[anyObject]; {
	case w.absent != nil && w.absent.Similar != "" && !w.isFound() && !w.opts.KeepTrying:
		return readiness.Verdict{State: readiness.Failed, Reason: w.absent.Error(), Patience: slipTime}
	case w.opts.Gone:
		return gone
	case wasEmptied:
		return emptied.verdict
	case w.absent != nil:
		return readiness.Verdict{Reason: "the server does not have this kind"}
	case w.named:
		return readiness.Verdict{Reason: "it does not exist"}
	default:
		return readiness.Verdict{Reason: "nothing matches the selection"}
	}
}

// unknown is the verdict of an object whose view cannot be trusted.
func unknown(health stream.Health, last readiness.Verdict) readiness.Verdict {
	switch {
	case health.Synced:
		return readiness.Verdict{Reason: fmt.Sprintf("the view is stale: %v (last seen: %s)", health.Err, last.Reason)}
	case health.Err != nil:
		return readiness.Verdict{Reason: "it is not listed yet: " + health.Err.Error()}
	default:
		return readiness.Verdict{Reason: "it is not listed yet"}
	}
}

// settle keeps a verdict in progress until its patience has run out. An outage starts the time anew.
func (w *wait) settle(s sighting, before map[sighting]time.Time) readiness.Verdict {
	v := readiness.Verdict{State: s.verdict.State, Reason: s.verdict.Reason, Assumed: s.verdict.Assumed}
	if s.verdict.Patience == 0 || w.Once {
		return v
	}
	since, patience := cmp.Or(before[s], time.Now()), s.verdict.Patience
	w.standing[s] = since
	if v.State == readiness.Ready && !w.deadline.IsZero() {
		patience = min(patience, w.deadline.Sub(since)/2) // so that a short timeout does not fail a good object
	}
	switch {
	case time.Since(since) < patience:
		v.State, v.Assumed = readiness.InProgress, false
	case v.State != readiness.Ready:
		v.State = readiness.Failed
	}
	return v
}
