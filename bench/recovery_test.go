package bench_test

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/test/rig/controlplane"
)

// recoveryOutput names the file to which a child process of the benchmark writes its figures.
const recoveryOutput = "KUBESTREAM_RECOVERY_OUTPUT"

var recoveryRealTime = flag.Bool("outage", false, "run BenchmarkRealOutage, which takes three minutes and needs KUBEBUILDER_ASSETS")

var wholeFleets = flag.Bool("fleets", false, "in BenchmarkRecovery, run up to 1,000 clients for each fault, and not at most 10")

// The time is simulated, so these limits do not depend on the machine.
func TestRecoveryIsWithinItsLimitsAndNoLaterThanAnInformers(t *testing.T) {
	const margin = 2 // seconds
	for _, c := range recoveryCases() {
		t.Run(c.name, func(t *testing.T) {
			clients := cmp.Or(c.sample, 3)
			ours, theirs := c.measure(t, recoveryStream, clients), c.measure(t, recoveryInformer, min(clients, 25))
			limits := recoveryFigures{}
			maps.Copy(limits, c.atMost)
			if unit := c.beatsInformer; unit != "" {
				limits[unit] = theirs[unit]
			}
			// The median of a few clients varies too much to be compared in a test. The benchmark has whole fleets.
			if worst, recovered := theirs["worst-s"]; recovered && !c.shedding && limits["median-s"] == 0 {
				limits["median-s"] = worst + margin
			}
			for unit, most := range limits {
				if got, measured := ours[unit]; !measured || got > most {
					t.Errorf("want at most %.2f %s, got %v", most, unit, ours)
				}
			}
			if ours["stuck-clients"] > 0 {
				t.Errorf("some clients never recovered: %v", ours)
			}
		})
	}
}

// BenchmarkRecovery reports simulated seconds and requests. Simulated time needs a
// *testing.T, so each measurement is made by TestRecoveryFigures in a child process.
func BenchmarkRecovery(b *testing.B) {
	self, err := os.Executable()
	if err != nil {
		b.Fatal(err)
	}
	for _, c := range recoveryCases() {
		var peer recoveryFigures // the informer's, which come first
		for _, client := range slices.Sorted(maps.Keys(recoveryClients)) {
			b.Run(c.name+"/"+client, func(b *testing.B) {
				file := filepath.Join(b.TempDir(), "figures.json")
				for b.Loop() {
					child := exec.CommandContext(b.Context(), self, fmt.Sprintf("-test.run=^TestRecoveryFigures$/^%s$/^%s$", c.name, client),
						fmt.Sprint("-fleets=", *wholeFleets))
					child.Env = append(os.Environ(), recoveryOutput+"="+file)
					if output, err := child.CombinedOutput(); err != nil {
						b.Fatalf("%v\n%s", err, output)
					}
				}
				var figures recoveryFigures
				data, err := os.ReadFile(file)
				if err == nil {
					err = json.Unmarshal(data, &figures)
				}
				if err != nil {
					b.Fatal(err)
				}
				if theirs, recovered := peer["median-s"]; client == "informer" {
					peer = figures
				} else if ours, ok := figures["median-s"]; ok && recovered {
					figures["later-than-informer-s"] = ours - theirs
				}
				figures.report(b)
			})
		}
	}
}

func (f recoveryFigures) report(b *testing.B) {
	b.ReportMetric(0, "ns/op") // which hides it
	for unit, value := range f {
		b.ReportMetric(value, unit)
	}
}

func TestRecoveryFigures(t *testing.T) {
	file := os.Getenv(recoveryOutput)
	if file == "" {
		t.Skip("BenchmarkRecovery runs this")
	}
	for _, c := range recoveryCases() {
		if !*wholeFleets {
			c.clients = min(c.clients, 10)
		}
		for name, client := range recoveryClients {
			t.Run(c.name+"/"+name, func(t *testing.T) {
				data, err := json.Marshal(c.measure(t, client, c.clients))
				if err == nil {
					err = os.WriteFile(file, data, 0o600)
				}
				if err != nil {
					t.Fatal(err)
				}
			})
		}
	}
}

// BenchmarkRealOutage kills a real API server for a minute, under twenty clients of
// each kind, and reports how long after its being ready they see a new pod.
func BenchmarkRealOutage(b *testing.B) {
	if !*recoveryRealTime {
		b.Skip("needs -outage")
	}
	cp := controlplane.Start(b, controlplane.Options{})
	create := func(name string) {
		pods := corev1client.NewForConfigOrDie(cp.Config()).Pods(metav1.NamespaceDefault)
		if _, err := pods.Create(b.Context(), recoveryPod(name), metav1.CreateOptions{}); err != nil {
			b.Fatal(err)
		}
	}
	config := func() *rest.Config {
		cfg := cp.Config()
		cfg.Proxy = http.ProxyURL(nil) // with a function of its own here, a client shares no connection
		return cfg
	}
	create("before")
	fleets := map[string]*recoveryFleet{}
	for name, client := range recoveryClients {
		fleets[name] = recoveryStart(b, client, config, 20, time.Second)
		fleets[name].await("before")
	}
	time.Sleep(5 * time.Second)

	cp.KillAPIServer()
	cp.Compact(b)
	time.Sleep(time.Minute)
	cp.StartAPIServer(b)
	ready := time.Now()
	create("after")
	figures := recoveryFigures{}
	for name, fleet := range fleets {
		for unit, value := range fleet.delaysSince(ready) {
			figures[name+"-"+unit] = value
		}
	}
	figures.report(b)
}
