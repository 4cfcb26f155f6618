//go:build unix

package bench_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/kubestream/kubestream/bench/internal/workload"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/test/rig/must"
)

var (
	podCount   = flag.Int("pods", 2000, "the size of the cluster; the manual's figures are for 15000")
	large      = flag.Bool("large", false, "run BenchmarkScaling, which needs ten times the size")
	dripFor    = flag.Duration("drip", 0, "how long the jobs at 100 updates a second run; in less than a minute, a large heap may never be collected")
	busy       = flag.Bool("status", false, "let every update change the status and its entry in managedFields, as a kubelet's does")
	individual = flag.Bool("individual", false, "give each pod its own times and token volume, and the container statuses of Kubernetes 1.34")
)

func TestMain(m *testing.M) {
	workload.ServeIfAsked()
	klog.SetLogger(logr.Discard())
	flag.Parse()
	chooseQuickDefaults()
	os.Exit(m.Run())
}

// chooseQuickDefaults lets "go test -bench ." end within minutes. Each benchmark handles
// thousands of events in one iteration, and the tests would only repeat them at a small size.
func chooseQuickDefaults() {
	defaults := map[string]string{"test.benchtime": "1x"}
	if flag.Lookup("test.bench").Value.String() != "" {
		defaults["test.run"] = "^$"
	}
	flag.Visit(func(given *flag.Flag) { delete(defaults, given.Name) })
	for name, value := range defaults {
		_ = flag.Set(name, value) // both are valid
	}
}

// A scenario is a job, the clients that compete at it, and how it is measured.
type scenario struct {
	name        string
	contestants []contestant
	readers     int
	custom      bool
	measure     func(*trial) figures
}

var (
	all = []contestant{informer, trimmed, floor, tunedFloor, ours}

	wholePods   = oursWhole("kubestream-whole", kube.Query{})
	omittedPods = oursWhole("kubestream-omit", kube.Query{OmitManagedFields: true})
	// partialPods has the fields that the trimmed informer reads, but in every container and condition.
	partialPods = oursWhole("kubestream-only", kube.Query{Only: "metadata.deletionTimestamp,spec.nodeName,spec.containers.ports," +
		"status.phase,status.podIP,status.podIPs,status.conditions.type,status.conditions.status"})

	customFields       = oursCustom("kubestream", replicaFields.ready, replicaFields.ip)
	customUnstructured = oursCustom("kubestream-whole", unstructuredReady, unstructuredIP)
	customTyped        = oursCustom("kubestream-whole", (*replica).ready, (*replica).ip)

	// Jobs that have the same peer are one scenario, since the peers take most of the time.
	scenarios = []scenario{
		{name: "sync", contestants: append(slices.Clip(all), wholePods), measure: (*trial).firstSync},
		{name: "churn", contestants: append(slices.Clip(all), partialPods, wholePods, omittedPods), measure: (*trial).churn},
		{name: "store", contestants: []contestant{indexedInformer, indexedTrimmed, oursStore, oursWholeStore}, measure: (*trial).churn},
		{name: "trickle", contestants: all, measure: (*trial).trickle},
		{name: "relist", contestants: []contestant{informer, trimmed, tunedFloor, ours}, measure: (*trial).relist},
		{name: "subscribers", contestants: []contestant{informer, oursBroadcast}, readers: 100, measure: (*trial).churn},
		{name: "custom", contestants: []contestant{dynamicInformer, customFields, customUnstructured}, custom: true, measure: (*trial).churn},
		{name: "typed", contestants: []contestant{typedInformer, customTyped}, custom: true, measure: (*trial).churn},
	}
)

func (s scenario) spec(pods int) workload.Spec {
	spec := workload.Spec{Pods: pods, Updates: min(4*pods, 150_000), Custom: s.custom, StatusWrites: *busy, Individual: *individual}
	if s.custom {
		// At the full size the dynamic informer would need 15 GB.
		spec.Pods, spec.Updates = pods/10, spec.Updates/10
	}
	spec.Updates -= spec.Updates % workload.FlipEvery // so that the last one changes the view
	return spec
}

// servers starts a server for each spec in turn, and keeps only the newest.
func servers(tb testing.TB) func(testing.TB, workload.Spec) *workload.Server {
	var server *workload.Server
	stop := func() {
		if server != nil {
			server.Close()
		}
	}
	tb.Cleanup(stop)
	return func(tb testing.TB, spec workload.Spec) *workload.Server {
		spec.DripFor = *dripFor
		if server == nil || server.Spec != spec {
			stop()
			var err error
			server, err = workload.Start(spec)
			must.OK(tb, err)
		}
		return server
	}
}

func BenchmarkReplay(b *testing.B) { compareIn(b, scenarios) }

// compareIn compares the contestants of each scenario, in a cluster of the usual size.
func compareIn(b *testing.B, scenarios []scenario) {
	serve := servers(b)
	for _, s := range scenarios {
		b.Run(fmt.Sprintf("pods=%d/job=%s", *podCount, s.name), func(b *testing.B) {
			server := serve(b, s.spec(*podCount))
			compare(b, s.contestants, func(tb testing.TB, c contestant) figures { return s.run(tb, server, c) })
		})
	}
}

// BenchmarkScaling gives the cost per object in a cluster of ten times the size, as a share of that in the usual one.
func BenchmarkScaling(b *testing.B) {
	if !*large {
		b.Skip("needs -large")
	}
	jobs := []scenario{
		{name: "sync", contestants: []contestant{ours, wholePods}, measure: (*trial).firstSync},
		{name: "churn", contestants: []contestant{ours, wholePods}, measure: (*trial).churn},
		{name: "store", contestants: []contestant{oursStore, oursWholeStore}, measure: (*trial).churn},
	}
	serve, usual := servers(b), map[string]map[string]figures{}
	for _, pods := range []int{*podCount, 10 * *podCount} {
		for _, s := range jobs {
			for _, c := range s.contestants {
				name := "job=" + s.name + "/client=" + c.name
				b.Run(fmt.Sprintf("pods=%d/%s", pods, name), func(b *testing.B) {
					server := serve(b, s.spec(pods))
					measure := func() figures { return s.run(b, server, c) }
					if pods == *podCount {
						usual[name] = map[string]figures{"usual": report(b, nil, measure)}
					} else {
						report(b, usual[name], measure)
					}
				})
			}
		}
	}
}

// The benchmark's waits are its checks, so a small run of it is a test.
func TestEveryContestantEndsInTheSameView(t *testing.T) {
	serve := servers(t)
	for _, s := range scenarios {
		for _, c := range s.contestants {
			t.Run(s.name+"/"+c.name, func(t *testing.T) {
				if got := s.run(t, serve(t, s.spec(70)), c); got[allocsUnit] == 0 {
					t.Errorf("nothing was measured: %v", got)
				}
			})
		}
	}
}

// A trial is one contestant's go at one scenario.
type trial struct {
	tb         testing.TB
	server     *workload.Server
	views      []*view
	frames     int
	sync       figures
	heldBefore float64
	heapBefore float64
}

func (s scenario) run(tb testing.TB, server *workload.Server, c contestant) figures {
	t := &trial{tb: tb, server: server}
	t.do(workload.Reset)
	t.heapBefore = liveHeap()
	t.heldBefore = heldMemory()
	var stop func()
	t.sync = cost(tb, server.Pods, func() {
		t.views, stop = start(tb, c, server.Config(), max(s.readers, 1))
		t.await(server.Listed, server.Pods+1)
	})
	defer stop()
	t.sync[retainedUnit] = t.retained()
	return s.measure(t)
}

func (t *trial) retained() float64 { return max(0, liveHeap()-t.heapBefore) / float64(t.server.Pods) }

func (t *trial) do(command workload.Command) []int64 {
	sent, err := t.server.Do(command)
	must.OK(t.tb, err)
	return sent
}

func (t *trial) await(digest uint64, moreFrames int) {
	t.frames += moreFrames
	for _, v := range t.views {
		v.await(t.tb, digest, t.frames)
	}
}

func (t *trial) firstSync() figures { return t.sync }

func (t *trial) churn() figures {
	f := cost(t.tb, t.server.Updates, func() {
		t.do(workload.Churn)
		t.await(t.server.Churned, t.server.Updates)
	})
	f[retainedUnit] = t.sync[retainedUnit]
	return f
}

func (t *trial) trickle() figures {
	var sent []int64
	t.views[0].startStamping()
	f := cost(t.tb, t.server.TrickleLength(), func() {
		sent = t.do(workload.Trickle)
		t.await(t.server.Trickled, len(sent))
	})
	arrived := t.views[0].takeStamps()
	every := len(sent) / len(arrived) // the floor sees each update, the others only changes of readiness
	for i := range arrived {
		arrived[i] -= sent[(i+1)*every-1]
	}
	f.addLatencies(arrived)
	return f
}

func (t *trial) relist() figures {
	var f figures
	peak := peakMemory(func() {
		f = cost(t.tb, t.server.Pods, func() {
			t.do(workload.Expire)
			t.await(t.server.Relisted, t.server.Pods+2)
		})
	})
	f[peakUnit] = max(0, peak-t.heldBefore) / float64(t.server.Pods)
	return f
}
