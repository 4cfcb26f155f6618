package model_test

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

// A judge compares the events of one run with the model. What can be told from the
// events alone, it leaves to the public checker.
type judge struct {
	plan    *plan
	truths  map[string]*truth // by origin
	checker sourcetest.Checker[pod.Summary]
	filter  func(state) bool // what the changing filter is in this run

	picture
	batch       []event
	interrupted []event // the start of a batch, from before a restart
	synced      map[string]bool
	stale       map[string]bool
	skipped     map[stream.Key]bool
	health      stream.Health
	everSynced  bool
	alarms      int  // Synced and Stale events
	misled      bool // the backend has dropped events, so the view is wrong until an audit has repaired it
}

// A picture is a settled view, and the moments that it claims to show.
type picture struct {
	view    map[stream.Key]object
	cursors map[string]string
}

func newPicture() picture { return picture{map[stream.Key]object{}, map[string]string{}} }

func newJudge(p *plan, truths map[string]*truth) *judge {
	return &judge{
		plan: p, truths: truths, picture: newPicture(),
		synced: map[string]bool{}, stale: map[string]bool{}, skipped: map[stream.Key]bool{},
	}
}

func broken(clause int, format string, args ...any) error {
	return &sourcetest.Violation{Clause: clause, Reason: fmt.Sprintf(format, args...)}
}

// inherit starts the judge with the view of a reader whose own state has survived a restart.
func (j *judge) inherit(saved picture, partial []event) {
	j.interrupted = partial
	for key, o := range saved.view {
		j.view[key] = o
		// Of an origin without objects, a checkpoint may keep nothing.
		if cursor := saved.cursors[key.Origin]; cursor != "" {
			j.cursors[key.Origin] = cursor
		}
		_ = j.checker.Next(event{Type: stream.Added, Continues: true, Key: key, UID: o.uid, Object: o.summary()})
	}
	_ = j.checker.Next(event{Type: stream.Progress})
}

// continueBatch judges the start of an interrupted batch again, so that its rest must fit it.
func (j *judge) continueBatch() error {
	events := j.interrupted
	j.interrupted = nil
	for _, ev := range events {
		if !ev.Type.IsChange() { // a checkpoint keeps only the cursor of these
			if ev.Cause != stream.Detached {
				ev.Cause = 0
			}
			ev = event{Type: stream.Progress, Cause: ev.Cause, Continues: true, Key: stream.Key{Origin: ev.Key.Origin}, Cursor: ev.Cursor}
		}
		ev.Health = j.health
		if err := j.next(ev); err != nil {
			return err
		}
	}
	return nil
}

func (j *judge) next(ev event) error {
	if len(j.interrupted) > 0 && (ev.Type.IsChange() || ev.Cursor != "" || ev.Cause != 0) {
		if err := j.continueBatch(); err != nil {
			return err
		}
	}
	if len(j.interrupted) > 0 && ev.Type == stream.Progress && ev.Continues {
		return nil // it says nothing, and may be of the interrupted batch, whose changes must be judged first
	}
	if err := j.checker.Next(ev); err != nil {
		return err
	}
	j.batch = append(j.batch, ev)
	if ev.Continues {
		return nil
	}
	batch := j.batch
	j.batch = j.batch[:0]
	if j.misled {
		for i := range batch {
			j.apply(&batch[i])
		}
		return nil
	}
	for i := range batch {
		if err := j.checkEvent(batch, i); err != nil {
			return err
		}
	}
	for i := range batch {
		j.apply(&batch[i])
	}
	if err := j.checkPicture(j.picture); err != nil {
		return err
	}
	if err := j.checkSkipped(); err != nil {
		return err
	}
	if j.plan.has(checkpoints) && batch[0].Type == stream.Added && ev.Type == stream.Progress && !ev.Health.Synced {
		return nil // a replayed view, which is unsynced, and has the Err of the batch that follows at once
	}
	return j.checkHealth()
}

func (j *judge) apply(ev *event) {
	origin := ev.Key.Origin
	// A cursor on an address is not known to be of any one origin.
	if ev.Cursor != "" && j.truths[origin] != nil {
		j.cursors[origin] = ev.Cursor
	}
	switch ev.Type {
	case stream.Added, stream.Modified:
		j.view[ev.Key] = object{uid: ev.UID, state: stateOf(ev.Object)}
	case stream.Deleted:
		delete(j.view, ev.Key)
	case stream.Skipped:
		j.skipped[ev.Key] = true
	case stream.Unskipped:
		delete(j.skipped, ev.Key)
	case stream.Synced:
		j.synced[origin] = true
		delete(j.stale, origin)
		j.alarms++
	case stream.Stale:
		j.stale[origin] = true
		j.alarms++
	case stream.Progress:
		if ev.Cause == stream.Detached {
			delete(j.cursors, origin)
			delete(j.synced, origin)
			delete(j.stale, origin)
		}
	}
	if ev.Type.IsMarker() {
		j.health, j.everSynced = ev.Health, j.everSynced || ev.Health.Synced
	}
}

func (j *judge) checkEvent(batch []event, i int) error {
	ev := &batch[i]
	t := j.truths[ev.Key.Origin]
	if t == nil {
		return nil // of the member list, or an address
	}
	_, rewound, shaken := t.now()
	switch {
	case ev.Type == stream.Stale && !shaken:
		return broken(7, "%v, though the server is healthy: %v", ev, ev.Err)
	case ev.Cause == stream.Reset && !rewound:
		return broken(7, "%v, though the server never went back", ev)
	case ev.Cursor == "" && ev.Type.IsMarker() && ev.Type != stream.Synced:
		return nil // its origin has not listed yet
	}
	at := t.at(ev.Cursor)
	if at == nil {
		return broken(2, "%v has the cursor %q, which the server never had", ev, ev.Cursor)
	}
	if last := t.at(j.cursors[ev.Key.Origin]); last != nil && at.version < last.version && !j.startsAnew(batch, ev.Key.Origin, rewound) {
		return broken(2, "%v moves the view back from %s to %s, with no reset", ev, last.cursor, at.cursor)
	}
	if j.plan.has(addressed) || ev.Type.IsMarker() {
		return nil
	}

	if i > 0 && !j.plan.has(filter, filterIP, linger, shuffle, checkpoints, saving) && batch[i-1].Type == ev.Type && batch[i-1].Key.Compare(ev.Key) >= 0 && ev.Cause != stream.Detached {
		return broken(3, "%v comes after %v", ev, batch[i-1])
	}
	if j.plan.nets() || j.plan.has(checkpoints, saving, linger) {
		return nil // a cause is then of an earlier moment than the cursor
	}
	return j.checkCause(ev, at)
}

// startsAnew reports whether a batch may take an origin's cursor back.
func (j *judge) startsAnew(batch []event, origin string, rewound bool) bool {
	// An input that left and returned unseen starts from nothing, or from an inner checkpoint. So does
	// a source that cannot resume. Neither can know where the reader's view was.
	restarts := j.plan.has(mergeEach) && (j.plan.nets() || j.plan.has(checkpoints))
	if j.plan.has(saving) && (restarts || j.plan.has(checkpoints) || strings.Count(j.plan.String(), saving) > 1) {
		return true
	}
	for i := range batch {
		if ev := &batch[i]; ev.Key.Origin == origin && ev.Type == stream.Synced {
			return ev.Cause == stream.Reset || rewound && (restarts || j.plan.has(checkpoints, saving) && (!j.plan.resumes() || j.truths[origin].everBroken()))
		}
	}
	// A restart repeats a reset that was left unfinished, before it has synced.
	return rewound && j.plan.has(checkpoints, saving) && !j.synced[origin]
}

func (j *judge) checkCause(ev *event, at *moment) error {
	slot, path := slotOf(ev.Key), j.plan.paths[ev.Key.Origin]
	now := at.objects[slot]
	final, right := only(stateOf(ev.Object)), true
	switch {
	case ev.Type == stream.Skipped && (!now.broken || now.uid != ev.UID):
		return broken(8, "%v, though the server has %v", ev, now)
	case ev.Type != stream.Deleted:
		return nil
	case ev.Cause == stream.Removed:
		was := at.before.objects[slot]
		right = now.uid == "" && was.uid == ev.UID
		if !was.broken {
			final = path.final.of(was.state)
		}
	case ev.Cause == stream.Missed:
		right = now.uid == ""
	case ev.Cause == stream.Replaced:
		right = now.uid != "" && now.uid != ev.UID
	case ev.Cause == stream.Filtered:
		right = now.uid == ev.UID && !now.broken && path.shows.of(now.state)&absent != 0
		final = path.final.of(now.state)
	}
	if ev.Cause == stream.Filtered && path.has(mapper, rotate, partial, closure) && stateOf(ev.Final) == stateOf(ev.Object) {
		final = only(stateOf(ev.Object)) // a Map after the filter does not convert the state that failed
	}
	// Where states are passed over, Final may be an earlier one.
	if !right || only(stateOf(ev.Final)) != final && !path.has(distinct, coarse) {
		return broken(6, "%v of %s, with the final state %v, though at %s the server has %v", ev, ev.UID, stateOf(ev.Final), at.cursor, now)
	}
	return nil
}

// checkPicture is clause 2: the view is the server's state at its cursors.
func (j *judge) checkPicture(p picture) error {
	if j.plan.has(addressed) && j.plan.has(checkpoints) && !j.everSynced {
		return nil // a saved set spans the origins, so it stands until all of them have synced
	}
	if j.plan.has(addressed) {
		return j.checkAddresses(p)
	}
	matched := 0
	for origin, cursor := range p.cursors {
		at := j.truths[origin].at(cursor)
		if at == nil {
			return broken(2, "the server of %q never had the cursor %q", origin, cursor)
		}
		for slot, key := range keys {
			key.Origin = origin
			got, has := p.view[key]
			if has {
				matched++
			}
			if !j.allows(origin, at, slot, got) {
				return broken(2, "at %s the view has %v for %v, and the server has %v", cursor, got, key, at.objects[slot])
			}
		}
	}
	if matched != len(p.view) {
		return broken(2, "the view %v has objects of no origin in %v", p.view, p.cursors)
	}
	return nil
}

func (j *judge) allows(origin string, at *moment, slot int, got object) bool {
	truly, shows := at.objects[slot], j.plan.paths[origin].shows
	if j.plan.has(changing) && j.synced[origin] && !truly.broken {
		// Until then, the view may still be that of an earlier filter.
		shows = j.plan.paths[origin].unfiltered.then(filtering(j.filter))
	}
	explains := func(s state) bool { return shows.of(s)&only(got.state) != 0 }
	switch {
	case got.uid == "":
		return truly.uid == "" || truly.broken || shows.of(truly.state)&absent != 0
	case got.uid != truly.uid:
		return false
	case truly.broken:
		// It keeps whichever good state the stream saw last. After a rewind, that may be of an undone future.
		_, rewound, _ := j.truths[origin].now()
		return rewound || at.once(slot, explains)
	default:
		return explains(truly.state)
	}
}

func (j *judge) checkAddresses(p picture) error {
	for _, ip := range addresses {
		var (
			must, may bool
			withIP    outcomes
		)
		for i, s := range allStates {
			if s.ip == ip {
				withIP |= 1 << i
			}
		}
		for origin, cursor := range p.cursors {
			at, shows := j.truths[origin].at(cursor), j.plan.paths[origin].shows
			offers := func(s state) bool { return shows.of(s)&withIP != 0 }
			_, rewound, _ := j.truths[origin].now()
			for slot, o := range at.objects {
				good := o.uid != "" && !o.broken
				must = must || good && shows.of(o.state)&^withIP == 0
				may = may || good && offers(o.state) || o.broken && (rewound || at.once(slot, offers))
			}
		}
		if _, has := p.view[stream.Key{Name: netip.AddrPortFrom(ip, 80).String()}]; has != must && (!has || !may) {
			return broken(2, "at %v, that %v is in the set should be %t", p.cursors, ip, must)
		}
	}
	return nil
}

// checkSkipped makes sure that the skipped keys are exactly those of the undecodable objects.
func (j *judge) checkSkipped() error {
	if j.plan.has(checkpoints, saving) {
		return nil // the reader may have been told before a restart
	}
	for origin, cursor := range j.cursors {
		for slot, o := range j.truths[origin].at(cursor).objects {
			key := keys[slot]
			key.Origin = origin
			if o.broken != j.skipped[key] {
				return broken(8, "at %s the server has %v for %v, and that it is skipped is %t", cursor, o, key, j.skipped[key])
			}
		}
	}
	return nil
}

func (j *judge) checkHealth() error {
	if (j.health.Err != nil) != (len(j.stale) > 0) {
		return broken(7, "the health is %+v, and the stale origins are %v", j.health, j.stale)
	}
	all := true
	for _, origin := range j.plan.origins {
		// Which inputs a member list has just now is not known here, but for those that have spoken.
		all = all && (j.synced[origin] || j.plan.has(mergeEach) && !j.stale[origin] && j.cursors[origin] == "")
	}
	if j.health.Synced && !all || !j.health.Synced && all && !j.plan.has(mergeEach) {
		return broken(7, "the health is %+v, and the synced origins are %v", j.health, j.synced)
	}
	return nil
}

// checkCurrent is for a stream that has had time to catch up: it shows the present of
// these origins and no other, or else says that it cannot.
func (j *judge) checkCurrent(origins []string, exact func(origin string) bool) error {
	if !j.health.OK() {
		return nil
	}
	present := picture{j.view, map[string]string{}}
	for _, origin := range origins {
		head, _, _ := j.truths[origin].now()
		present.cursors[origin] = head.cursor
		if !j.synced[origin] {
			return broken(7, "the stream is healthy, and %q has not synced", origin)
		}
		if exact(origin) && j.cursors[origin] != head.cursor {
			return broken(11, "the cursor of %q rests at %s, and the server's is %s", origin, j.cursors[origin], head.cursor)
		}
	}
	if err := j.checkPicture(present); err != nil {
		return broken(7, "the stream is healthy and behind: %v", err)
	}
	return nil
}
