package trouble_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

var (
	schedules = flag.Int("schedules", 0, "how many schedules of faults to play; the default is 300, or 40 with -short")
	onlySeed  = flag.Int("seed", -1, "play only this schedule, and log all that happens")
)

const (
	oldestHealthy   = 150 * time.Second
	longestRecovery = 5 * time.Minute

	// A stream's requests may weigh this many times an informer's. An informer that has an open watch
	// makes none at all, so in one schedule the multiple can be high. Behind a proxy that buffers it is highest.
	mostSeatsInOneSchedule = 20
	mostSeatsInAll         = 3
)

func TestAStreamIsNeverWorseThanAnInformer(t *testing.T) {
	klog.SetLogger(klog.Logger{}.V(100)) // the informer logs each failure
	first, count := 0, 300
	switch {
	case *onlySeed >= 0:
		first, count = *onlySeed, 1
	case *schedules > 0:
		count = *schedules
	case testing.Short():
		count = 40
	}

	var total result
	for seed := first; seed < first+count; seed++ {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { total.add(newTrial(t, uint64(seed)).play()) })
		})
	}
	t.Logf("%d schedules: %+v", count, total)
	if count < 40 {
		return
	}
	if total.compared < count {
		t.Errorf("only %d changes were compared", total.compared)
	}
	ours, theirs := total.ourRecovery+total.ourRecoveryAlone, total.theirRecovery+time.Duration(total.informerStuck)*longestRecovery
	if ours >= theirs {
		t.Errorf("the stream took %v in all to recover, and the informer at least %v", ours, theirs)
	}
	if total.ourSeats > mostSeatsInAll*total.theirSeats {
		t.Errorf("the stream's requests weighed %d seats, and the informer's %d", total.ourSeats, total.theirSeats)
	}
}

type result struct {
	compared                   int           // changes that the informer got through a watch from before the trouble
	ourRecovery, theirRecovery time.Duration // where both recovered
	ourRecoveryAlone           time.Duration // where the informer did not
	informerStuck              int
	ourSeats, theirSeats       int
}

func (r *result) add(other result) {
	r.compared += other.compared
	r.ourRecovery += other.ourRecovery
	r.theirRecovery += other.theirRecovery
	r.ourRecoveryAlone += other.ourRecoveryAlone
	r.informerStuck += other.informerStuck
	r.ourSeats += other.ourSeats
	r.theirSeats += other.theirSeats
}

// A trial plays one schedule to a stream and an informer on the same server.
type trial struct {
	*kubetest.Server
	t            *testing.T
	rng          *rand.Rand
	schedule     schedule
	began        time.Time
	ours, theirs *client

	mu       sync.Mutex
	writes   int
	history  []moment // the last is the present
	backup   moment
	tooOld   bool // the view has been reported as too old
	failures []string
}

// A moment is a state of the server, from the time of one write until the next.
type moment struct {
	since   time.Time
	version string
	state   state
}

func newTrial(t *testing.T, seed uint64) *trial {
	tr := &trial{t: t, rng: rand.New(rand.NewPCG(seed, 0)), began: time.Now(), history: []moment{{state: state{}}}}
	tr.schedule = drawSchedule(tr.rng)
	tr.Server = must.Get(kubetest.NewServer(tr.schedule.server))
	t.Cleanup(tr.Close)
	tr.ours, tr.theirs = newClient("stream", tr.log), newClient("informer", tr.log)
	return tr
}

func (tr *trial) log(format string, args ...any) {
	if *onlySeed >= 0 {
		tr.t.Logf("%9.3f %s", time.Since(tr.began).Seconds(), fmt.Sprintf(format, args...))
	}
}

func (tr *trial) play() (r result) {
	ctx, stop := context.WithCancel(tr.t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()

	tr.write()
	tr.backup = tr.present()
	tr.write()
	for range 200 { // so that no restore is hidden by the writes after it
		tr.writeElsewhere()
	}
	clients.Go(func() {
		if err := tr.ours.runStream(ctx, tr.Config(), tr.checkAge); ctx.Err() == nil {
			tr.fail("the stream ended: %v", err)
		}
	})
	clients.Go(func() { tr.theirs.runInformer(ctx, tr.Config()) })
	clients.Go(func() {
		for ticker := time.Tick(time.Second); ctx.Err() == nil; <-ticker {
			tr.checkAge()
		}
	})

	tr.writeFor(tr.schedule.calm)
	time.Sleep(2 * time.Second)
	if !tr.ours.has(tr.present().state) {
		tr.fail("the stream is stale or wrong on a well server")
	}
	r.compared = tr.playMishaps()
	tr.write()
	tr.awaitRecovery(&r)

	stop()
	clients.Wait()
	if tr.ours.spun {
		tr.fail("the stream has retried without any delay")
	}
	if !tr.theirs.spun { // which would flatter the stream
		r.ourSeats, r.theirSeats = tr.ours.seats, tr.theirs.seats
	}
	if r.ourSeats > mostSeatsInOneSchedule*r.theirSeats {
		tr.fail("the stream's requests weighed %d seats, and the informer's %d", r.ourSeats, r.theirSeats)
	}
	tr.report()
	return r
}

// playMishaps returns when all mishaps are over. It compares the changes that the informer gets without a new request.
func (tr *trial) playMishaps() (compared int) {
	began, length := time.Now(), time.Duration(0)
	tr.ours.locked(func() { tr.ours.unlucky = false })
	var mishaps sync.WaitGroup
	for _, m := range tr.schedule.mishaps {
		length = max(length, m.start+m.length)
		mishaps.Go(func() {
			time.Sleep(m.start)
			tr.log("begins: %v", m)
			end := tr.begin(m)
			time.Sleep(m.length)
			tr.log("ends: %v", m)
			end()
		})
	}

	// Where a proxy's buffer fills depends on when each watch has its bookmarks.
	comparable := !tr.schedule.has(kubetest.Buffer)
	seen := map[string]bool{}
	mishaps.Go(func() {
		for ; comparable && time.Since(began) < length; time.Sleep(time.Second) {
			compared += tr.compareArrivals(began, seen)
		}
	})
	tr.writeFor(length)
	mishaps.Wait()

	if tr.schedule.has(kubetest.Drop) || tr.schedule.hasEvent(quietRestore) || tr.schedule.hidesItsFaults() && tr.schedule.hasEvent(restore) {
		tr.Down() // only a restart mends a wrong cache, and only a list brings what a watch has dropped
		tr.Expire()
	}
	must.OK(tr.t, tr.Up())
	return compared
}

func (tr *trial) begin(m mishap) (end func()) {
	switch m.event {
	case down, restart:
		tr.Down()
		if m.event == restart {
			tr.Expire()
		}
		return func() { must.OK(tr.t, tr.Up()) }
	case disconnect:
		tr.Disconnect()
	case blackHole:
		tr.BlackHole()
	case compaction:
		tr.Expire()
	case restore:
		tr.restore(tr.Rewind)
	case quietRestore:
		tr.restore(tr.RewindQuietly)
	default:
		return tr.inject(m)
	}
	return func() {}
}

// inject gives each client its own count of a fault that hits only a few requests.
func (tr *trial) inject(m mishap) (lift func()) {
	m.fault.Match = requestKinds[m.kind]
	if m.fault.Times == 0 {
		return tr.Inject(m.fault)
	}
	injectFor := func(c *client) func() {
		fault := m.fault
		fault.Match = func(r kubetest.Request) bool {
			return r.Query.Get("labelSelector") == c.selector && (m.fault.Match == nil || m.fault.Match(r))
		}
		return tr.Inject(fault)
	}
	liftOurs, liftTheirs := injectFor(tr.ours), injectFor(tr.theirs)
	return func() {
		liftOurs()
		liftTheirs()
	}
}

// compareArrivals checks each change that the informer got over a second ago, through a watch from before the trouble.
// The stream is excused once the server has broken its watch, or that has had a working successor, which a fault may hit later.
func (tr *trial) compareArrivals(troubleBegan time.Time, seen map[string]bool) (compared int) {
	tr.theirs.mu.Lock()
	defer tr.theirs.mu.Unlock()
	tr.ours.mu.Lock()
	defer tr.ours.mu.Unlock()
	if tr.theirs.lastRequestAt.After(troubleBegan) || tr.ours.unlucky {
		return 0
	}
	for write, theirs := range tr.theirs.arrivals {
		if seen[write] || theirs.Before(troubleBegan) || time.Since(theirs) <= time.Second {
			continue
		}
		seen[write] = true
		compared++
		if ours, arrived := tr.ours.arrivals[write]; !arrived || ours.Sub(theirs) > time.Second {
			tr.fail("write %s reached the informer at %.1f s, and the stream not within a second", write, theirs.Sub(tr.began).Seconds())
		}
	}
	return compared
}

func (tr *trial) awaitRecovery(r *result) {
	want, began := tr.present().state, time.Now()
	ours, theirs := time.Duration(-1), time.Duration(-1)
	for ; time.Since(began) <= longestRecovery && min(ours, theirs) < 0; time.Sleep(time.Second / 2) {
		synctest.Wait()
		if ours < 0 && tr.ours.has(want) {
			ours = time.Since(began)
		}
		if theirs < 0 && tr.theirs.has(want) {
			theirs = time.Since(began)
		}
	}
	tr.log("the stream recovered in %v, and the informer in %v", ours, theirs)
	switch {
	case ours < 0:
		tr.fail("the stream has not recovered in %v", longestRecovery)
	case theirs < 0:
		r.informerStuck, r.ourRecoveryAlone = 1, ours
	default:
		r.ourRecovery, r.theirRecovery = ours, theirs
	}
}

// checkAge makes sure that a healthy view is one that the server has had, and recently.
func (tr *trial) checkAge() {
	var view state
	tr.ours.locked(func() {
		if tr.ours.healthy {
			view = maps.Clone(tr.ours.view)
		}
	})
	if view == nil || tr.schedule.hidesItsFaults() {
		return
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	for _, m := range slices.Backward(tr.history) {
		if maps.Equal(m.state, view) {
			return
		}
		if time.Since(m.since) > oldestHealthy {
			break
		}
	}
	if !tr.tooOld {
		tr.tooOld = true
		tr.failLocked("the stream is healthy, and the server has not had its view %v in the last %v", view, oldestHealthy)
	}
}

func (tr *trial) writeFor(length time.Duration) {
	end := time.Now().Add(length)
	for {
		time.Sleep(min(upTo(tr.rng, tr.schedule.writeGap), time.Until(end)))
		if !time.Now().Before(end) {
			return
		}
		if tr.rng.IntN(4) == 0 {
			tr.writeElsewhere()
		} else {
			tr.write()
		}
	}
}

func (tr *trial) write() {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.writes++
	next := moment{since: time.Now(), state: maps.Clone(tr.history[len(tr.history)-1].state)}
	cm := &corev1.ConfigMap{ObjectMeta: named("default", pick(tr.rng, "a", "b", "c", "d"))}
	if _, exists := next.state[cm.Name]; exists && tr.rng.IntN(4) == 0 {
		delete(next.state, cm.Name)
		next.version = must.Get(tr.Delete(cm))
	} else {
		next.state[cm.Name] = strconv.Itoa(tr.writes)
		cm.Data = map[string]string{"write": next.state[cm.Name], "padding": strings.Repeat("x", 6000)}
		next.version = must.Get(tr.Put(cm))
	}
	tr.history = append(tr.history, next)
	tr.log("write %d of %s, at %s", tr.writes, cm.Name, next.version)
}

func (tr *trial) writeElsewhere() {
	must.Get(tr.Put(&corev1.ConfigMap{ObjectMeta: named("elsewhere", "e"), Data: map[string]string{"after": tr.Version()}}))
}

func (tr *trial) restore(rewind func(version string) error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	must.OK(tr.t, rewind(tr.backup.version))
	tr.history = append(tr.history, moment{since: time.Now(), version: tr.backup.version, state: tr.backup.state})
}

func (tr *trial) present() moment {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.history[len(tr.history)-1]
}

func (tr *trial) fail(format string, args ...any) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.failLocked(format, args...)
}

func (tr *trial) failLocked(format string, args ...any) {
	tr.failures = append(tr.failures, fmt.Sprintf("at %.1f s: ", time.Since(tr.began).Seconds())+fmt.Sprintf(format, args...))
}

func (tr *trial) report() {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if len(tr.failures) == 0 {
		return
	}
	opts := tr.schedule.server
	tr.t.Errorf("%s\nHTTP1 %t, bookmarks %v, streaming lists %d; after %v:", tr.failures[0], opts.HTTP1, opts.BookmarkInterval, opts.StreamingLists, tr.schedule.calm.Round(time.Second))
	for _, m := range tr.schedule.mishaps {
		tr.t.Log(m)
	}
}
