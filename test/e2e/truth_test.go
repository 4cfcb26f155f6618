package e2e_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

// wrapped is the usual way to add logging or metrics to an interface.
type wrapped[T any] struct{ source.Backend[T] }

func (s *simulation) wholePods() source.Backend[*corev1.Pod] {
	return kube.HTTP[*corev1.Pod](s.cfg, podResource, kube.Query{})
}

func TestALostOrRestoredStoreIsFoundOnEveryRoute(t *testing.T) {
	servers := map[string]kubetest.Options{
		"HTTP2": {}, "HTTP1": {HTTP1: true},
		"HTTP2 without bookmarks": {BookmarkInterval: -1}, "HTTP1 without bookmarks": {HTTP1: true, BookmarkInterval: -1},
	}
	proxies := map[string][]kubetest.Fault{"direct": nil, "buffering": {{Effect: kubetest.Buffer}}, "holding headers": {{Effect: kubetest.HoldHeaders}}}
	backends := map[string]func(*simulation) source.Backend[*corev1.Pod]{
		"plain":   (*simulation).wholePods,
		"wrapped": func(s *simulation) source.Backend[*corev1.Pod] { return wrapped[*corev1.Pod]{s.wholePods()} },
		"typed": func(s *simulation) source.Backend[*corev1.Pod] {
			return wrapped[*corev1.Pod]{kube.Typed[*corev1.Pod](must.Get(corev1client.NewForConfig(s.cfg)).Pods("default"), kube.Query{})}
		},
	}
	faults := map[string]func(s *simulation, backup string){
		"lost store": func(s *simulation, _ string) { s.Inject(kubetest.Fault{Effect: kubetest.LoseStore}) },
		"restore":    func(s *simulation, backup string) { must.OK(s.t, s.RewindQuietly(backup)) },
	}
	for serverName, opts := range servers {
		for proxyName, proxy := range proxies {
			for backendName, backend := range backends {
				for faultName, fail := range faults {
					t.Run(strings.Join([]string{serverName, proxyName, backendName, faultName}, "/"), func(t *testing.T) {
						// The fault falls at different times between two checks.
						for _, quiet := range []time.Duration{0, 59 * time.Second, 7 * time.Minute} {
							simulate(t, opts, func(_ *testing.T, s *simulation) {
								for _, fault := range proxy {
									s.Inject(fault)
								}
								backup := s.move("kept", "10.0.0.1")
								r := read(s.t, kubestream.Pipeline(backend(s)).Start(s.t.Context()))
								r.expect("added kept, synced (listed)")
								r.quietFor(quiet / 2)
								s.put("lost")
								r.expect("added lost")
								r.quietFor(quiet)
								fail(s, backup)
								r.expectWithin(150*time.Second, "stale")
								r.quietFor(3 * time.Minute)
							})
						}
					})
				}
			}
		}
	}
}

func TestEachHTTP1StreamChecksItsOwnConnection(t *testing.T) {
	simulate(t, kubetest.Options{HTTP1: true}, func(t *testing.T, s *simulation) {
		unlucky := s.synced()
		s.Inject(kubetest.Fault{Effect: kubetest.LoseStore, Scope: kubetest.OpenConnections})
		start := time.Now()
		lucky := s.followMany(5)
		s.put("c")
		equal(t, "changes", spell(unlucky.changesUntil(0)), "added c")
		equal(t, "within 150 s", time.Since(start) <= 150*time.Second, true)
		for _, r := range lucky {
			r.quietFor(time.Minute)
		}
	})
}

func TestOneResourceDoesNotVouchForTheStoreOfAnother(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		pods := s.synced()
		maps := read(t, kubestream.Watch[struct{}](t.Context(), s.cfg, configMapResource, kube.Query{}))
		maps.expect("synced (listed)")
		s.Inject(kubetest.Fault{Effect: kubetest.LoseStore, Resource: "configmaps"})
		maps.expectWithin(150*time.Second, "stale")
		pods.quietFor(10 * time.Minute)
	})
}

func TestAProxyThatOnlyHoldsHeadersCostsFewRequests(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		s.Inject(kubetest.Fault{Effect: kubetest.HoldHeaders})
		s.synced().quietFor(time.Hour)
		// An informer renews its watch every 5 to 10 minutes.
		if watches := s.count(isWatch); watches > 2*8 {
			t.Errorf("%d watches in an hour", watches)
		}
	})
}

func TestARestoreUnderARunningServerIsStaleUntilTheServerIsRight(t *testing.T) {
	for name, writes := range map[string]int{"etcd stays behind": 0, "etcd passes the cursor": 5} {
		t.Run(name, func(t *testing.T) {
			simulateAll(t, func(t *testing.T, s *simulation) {
				r := s.synced()
				backup := s.Version()
				s.put("ghost")
				s.remove("b")
				r.expect("added ghost, deleted b (removed)")
				must.OK(t, s.RewindQuietly(backup))
				r.expectWithin(150*time.Second, "stale")
				for range writes {
					s.putElsewhere()
				}
				r.quietFor(time.Hour)
				errorMentions(t, r.Stats().Health.Err, "watch cache", "restart")

				s.Down()
				must.OK(t, s.Up())
				r.expectWithin(70*time.Second, "deleted ghost (missed), added b, synced (reset)")
				r.quietFor(time.Hour)
			})
		})
	}
}

func TestWhatTheServersCacheHasMissedIsRepairedFromTheStoreForGood(t *testing.T) {
	simulateAll(t, func(_ *testing.T, s *simulation) {
		r := s.synced(podOptions{AuditInterval: time.Minute})
		lift := s.Inject(kubetest.Fault{Effect: kubetest.Drop})
		s.put("missed")
		s.remove("a")
		lift()
		s.put("seen")
		r.expect("added seen")
		s.put("later")
		r.expectWithin(80*time.Second, "added later, stale, deleted a (missed), added missed, synced (listed)")
		r.quietFor(10*time.Minute + 5*time.Second) // a cut after just a minute of silence would pass for a proxy's

		s.Expire()
		s.Disconnect()
		r.expect("stale, synced (listed)")
		r.quietFor(10 * time.Minute)
	})
}

func TestAnAuditFindsASpecThatDiffersFromTheServers(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		p := readyPod("web-0", "10.0.0.1")
		p.Spec.Containers[0].Args = []string{strings.Repeat("long enough to be reused ", 10)}
		must.Get(s.Put(p))
		pods := kubestream.Pipeline(s.wholePods(), kubestream.Options[*corev1.Pod]{AuditInterval: 5 * time.Second}).Start(t.Context())
		defer pods.Close()
		first := <-pods.Events()
		first.Object.Spec.NodeName = "edited" // the kind of bug that an audit is for
		s.put("later")                        // its event orders the edit before the audit, for the race detector
		var events []stream.Event[*corev1.Pod]
		for range 5 {
			events = append(events, <-pods.Events())
		}
		equal(t, "events", spell(events), "synced (listed), added later, stale, modified web-0, synced (listed)")
		equal(t, "the node", events[3].Object.Spec.NodeName, "n1")
	})
}

func TestAProjectionThatEditsItsArgumentAffectsNoOtherObject(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		for i := range 10 {
			p := readyPod(fmt.Sprint("p", i), "10.0.0.1")
			p.Spec.Containers[0].ReadinessProbe = &corev1.Probe{TimeoutSeconds: 5, ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/healthz/ready"}}}
			must.Get(s.Put(p))
		}
		doubled := source.Project(s.wholePods(), func(p *corev1.Pod) int32 {
			p.Spec.Containers[0].ReadinessProbe.TimeoutSeconds *= 2
			return p.Spec.Containers[0].ReadinessProbe.TimeoutSeconds
		})
		r := read(t, kubestream.Pipeline(doubled).Start(t.Context()))
		r.during(time.Second)
		equal(t, "timeouts", fmt.Sprint(slices.Collect(maps.Values(r.view))), "[10 10 10 10 10 10 10 10 10 10]")
	})
}

func TestARealRestoreUnderARunningServerIsStaleUntilItRestarts(t *testing.T) {
	c := realCluster(t)
	t.Cleanup(c.KillAPIServer)
	c.run("kept")
	backup := c.Backup(t)
	const undone = 15
	for i := range undone {
		c.run(fmt.Sprint("ghost-", i))
	}
	options := podOptions{StallTimeout: 4 * time.Second}
	options.Busy.Initial, options.Busy.Max = time.Second/2, time.Second/2
	r := c.follow(c.Config(), options)
	equal(t, "objects", len(r.changesUntil(stream.Listed)), undone+1)

	c.RestoreEtcd(t, backup)
	restart := func() bool { return strings.Contains(fmt.Sprint(r.Stats().Health.Err), "restart the API server") }
	for deadline := time.Now().Add(patience); !restart() && time.Now().Before(deadline); {
		r.during(100 * time.Millisecond)
	}
	equal(t, "the reason names the remedy", restart(), true)

	// The cache stays wrong after etcd has passed its version.
	for i := range 4 * undone {
		must.Get(c.configMaps.Create(t.Context(), configMap(fmt.Sprint("later-", i), "1"), metav1.CreateOptions{}))
	}
	r.quietFor(3 * time.Second)
	equal(t, "healthy", r.Stats().Health.OK(), false)

	c.KillAPIServer()
	c.StartAPIServer(t)
	r.changesUntil(stream.Reset)
	equal(t, "objects", len(r.view), 1)
}
