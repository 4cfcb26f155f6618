package pod_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strconv"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

func TestSummarizeFindsTheAddresses(t *testing.T) {
	for name, tc := range map[string]struct {
		edit func(*corev1.Pod)
		want string
	}{
		"IPv4 first":      {ips("10.0.0.1", "fd00::1"), "[10.0.0.1:8080 [fd00::1]:8080]"},
		"IPv6 first":      {ips("fd00::1", "10.0.0.1"), "[[fd00::1]:8080 10.0.0.1:8080]"},
		"podIP alone":     {func(p *corev1.Pod) { p.Status.PodIPs = nil }, "[10.0.0.1:8080]"},
		"IPv4 in IPv6":    {ips("::ffff:10.0.0.2"), "[10.0.0.2:8080]"},
		"leading zeros":   {ips("010.000.000.007", "::ffff:010.0.0.08"), "[10.0.0.7:8080 10.0.0.8:8080]"},
		"none":            {ips(), "[]"},
		"one that is bad": {ips("nonsense", "fd00::1"), "[[fd00::1]:8080]"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := fmt.Sprint(pod.Summarize(readyPod(tc.edit)).AddrPorts("http")); got != tc.want {
				t.Errorf("got %s, want %s", got, tc.want)
			}
		})
	}
}

func withSidecar(p *corev1.Pod) {
	p.Spec.Containers = append(p.Spec.Containers, corev1.Container{Ports: []corev1.ContainerPort{{ContainerPort: 1}, {Name: "dns", ContainerPort: 53, Protocol: corev1.ProtocolUDP}}})
	p.Spec.InitContainers = []corev1.Container{
		{Ports: []corev1.ContainerPort{{Name: "setup", ContainerPort: 2}}},
		{Ports: []corev1.ContainerPort{{Name: "proxy", ContainerPort: 65535}}, RestartPolicy: new(corev1.ContainerRestartPolicyAlways)},
	}
}

func TestASummaryHasTheNamedPortsOfContainersAndSidecars(t *testing.T) {
	s := pod.Summarize(readyPod(withSidecar))
	if got, want := fmt.Sprint(s.Ports), "[{http 8080 TCP} {dns 53 UDP} {proxy 65535 }]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	for port, want := range map[string]string{"dns": "[10.0.0.1:53]", "9090": "[10.0.0.1:9090]", "setup": "[]", "65536": "[]", "": "[]"} {
		if got := fmt.Sprint(s.AddrPorts(port)); got != want {
			t.Errorf("the port %q gives %s, want %s", port, got, want)
		}
	}
}

func TestTCPIsPreferredAndAProtocolCanBeAskedFor(t *testing.T) {
	s := pod.Summarize(readyPod(func(p *corev1.Pod) {
		p.Spec.Containers = []corev1.Container{
			{Ports: []corev1.ContainerPort{{Name: "api", ContainerPort: 5353, Protocol: corev1.ProtocolUDP}, {Name: "dns", ContainerPort: 53, Protocol: corev1.ProtocolUDP}}},
			{Ports: []corev1.ContainerPort{{Name: "api", ContainerPort: 8080, Protocol: corev1.ProtocolTCP}, {Name: "web", ContainerPort: 80}}},
		}
	}))
	for port, want := range map[string]string{
		"api": "[10.0.0.1:8080]", "api/TCP": "[10.0.0.1:8080]", "api/UDP": "[10.0.0.1:5353]", "api/udp": "[10.0.0.1:5353]", "api/SCTP": "[]",
		"dns": "[10.0.0.1:53]", "dns/TCP": "[]", "web/TCP": "[10.0.0.1:80]", "123/UDP": "[10.0.0.1:123]",
	} {
		if got := fmt.Sprint(s.AddrPorts(port)); got != want {
			t.Errorf("the port %q gives %s, want %s", port, got, want)
		}
	}
}

func TestEachResultOfSummarizeHasItsOwnPorts(t *testing.T) {
	a, b := pod.Summarize(readyPod()), pod.Summarize(readyPod())
	a.Ports[0].Number = 1
	if b.Ports[0].Number != 8080 {
		t.Errorf("changing one summary changed the port of another to %d", b.Ports[0].Number)
	}
}

func TestPodsOfAStreamShareTheirPortsOnlyIfTheyAreEqual(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pods = 600 // more than the cache of ports holds
		c := newCluster(t, kubetest.Options{})
		for number := range int32(pods) {
			c.put(readyPod(func(p *corev1.Pod) { p.Name, p.Spec.Containers[0].Ports[0].ContainerPort = fmt.Sprint(number), number }))
		}
		r := eventtest.Start(t, c.summaries())
		r.UntilOK()
		for number := range pods {
			if ports := r.View[fmt.Sprint("prod/", number)].Ports; int(ports[0].Number) != number {
				t.Fatalf("the port %d became %v", number, ports)
			}
		}
		c.put(readyPod())
		c.put(readyPod(func(p *corev1.Pod) { p.Name = "twin" }))
		if got := r.Expect("added prod/web", "added prod/twin"); &got[0].Object.Ports[0] != &got[1].Object.Ports[0] {
			t.Error("two replicas do not share their ports")
		}
	})
}

func TestEqualCountsEveryFieldOfASummary(t *testing.T) {
	full := reflect.ValueOf(pod.Summary{
		IPs: []netip.Addr{netip.IPv6Loopback()}, Ports: []pod.Port{{Name: "http"}}, Node: "n1",
		Phase: corev1.PodRunning, Ready: true, Serving: true, Terminating: true,
	})
	for i := range full.NumField() {
		var s pod.Summary
		reflect.ValueOf(&s).Elem().Field(i).Set(full.Field(i))
		if s.Equal(pod.Summary{}) {
			t.Errorf("%s does not count", full.Type().Field(i).Name)
		}
	}
	if !pod.Summarize(&corev1.Pod{}).Equal(pod.Summary{}) {
		t.Error("no addresses differ from nil")
	}
}

func TestASummaryAsJSONAlwaysHasAListOfAddresses(t *testing.T) {
	data, err := json.Marshal(pod.Summarize(&corev1.Pod{}))
	if want := `{"ips":[],"ready":false,"serving":false,"terminating":false}`; err != nil || string(data) != want {
		t.Errorf("got %s and %v, want %s", data, err, want)
	}
}

func running(name, id string) corev1.ContainerStatus {
	return corev1.ContainerStatus{Name: name, ContainerID: id, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}
}

func exited(name, id string, code int32) corev1.ContainerStatus {
	ended := &corev1.ContainerStateTerminated{ContainerID: id, ExitCode: code, Reason: "Exited"}
	return corev1.ContainerStatus{Name: name, ContainerID: id, State: corev1.ContainerState{Terminated: ended}}
}

func statuses(of ...corev1.ContainerStatus) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.Status.ContainerStatuses = of }
}

func withEveryKindOfContainer(p *corev1.Pod) {
	p.Status.InitContainerStatuses = []corev1.ContainerStatus{exited("setup", "c1", 0)}
	p.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: "app", RestartCount: 3, LastTerminationState: exited("app", "c2", 1).State,
		State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
	}}
	p.Status.EphemeralContainerStatuses = []corev1.ContainerStatus{running("debug", "c3")}
}

func TestARuntimeHasEveryKindOfContainer(t *testing.T) {
	want := pod.Runtime{Node: "n1", Phase: corev1.PodRunning, Containers: []pod.Container{
		{Name: "setup", ID: "c1", State: pod.ContainerTerminated, Reason: "Exited"},
		{Name: "app", PreviousID: "c2", PreviousReason: "Exited", PreviousExitCode: 1, State: pod.ContainerWaiting, Reason: "CrashLoopBackOff", Restarts: 3},
		{Name: "debug", ID: "c3", State: pod.ContainerRunning},
	}}
	if got := pod.SummarizeRuntime(readyPod(withEveryKindOfContainer)); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestSummariesFromTheWireAreThoseOfWholePods(t *testing.T) {
	edits := []func(*corev1.Pod){
		withSidecar, withEveryKindOfContainer, unready, terminating, ips(), ips("fd00::1", "10.0.0.1"),
		phase(corev1.PodPending), statuses(exited("app", "c4", 137)),
		func(p *corev1.Pod) { p.Status.PodIPs = nil },
		func(p *corev1.Pod) { p.Status.Conditions = nil },
		func(p *corev1.Pod) { p.Spec = corev1.PodSpec{} },
	}
	for name, opts := range map[string]kubetest.Options{
		"protobuf": {}, "JSON": {JSONOnly: true}, "paged protobuf": {StreamingLists: kubetest.StreamingListsOff},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, random := newCluster(t, opts), rand.New(rand.NewPCG(1, 2))
				pods := map[string]*corev1.Pod{}
				for i := range 200 {
					p := readyPod()
					for _, edit := range edits {
						if random.IntN(4) == 0 {
							edit(p)
						}
					}
					p.Name = strconv.Itoa(i)
					pods["prod/"+p.Name] = p
					c.put(p)
				}
				summaries, runtimes := eventtest.Start(t, c.summaries()), eventtest.Start(t, c.runtimes())
				summaries.UntilOK()
				runtimes.UntilOK()
				for key, p := range pods {
					if got, want := summaries.View[key], pod.Summarize(p); !reflect.DeepEqual(got, want) {
						t.Errorf("%s is %+v, want %+v", key, got, want)
					}
					if got, want := runtimes.View[key], pod.SummarizeRuntime(p); !reflect.DeepEqual(got, want) {
						t.Errorf("%s is %+v, want %+v", key, got, want)
					}
				}
			})
		})
	}
}

func TestALogTailerSeesARestartAndAPodThatWasNeverRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, kubetest.Options{})
		c.put(readyPod(statuses(running("app", "c1"))))
		r := eventtest.Start(t, c.runtimes())
		r.UntilOK()

		c.put(readyPod(statuses(running("app", "c1")), unready)) // no news to a tailer
		restarted := running("app", "c2")
		restarted.RestartCount, restarted.LastTerminationState = 1, exited("app", "c1", 1).State
		c.put(readyPod(statuses(restarted)))
		want := pod.Container{Name: "app", ID: "c2", PreviousID: "c1", PreviousReason: "Exited", PreviousExitCode: 1, State: pod.ContainerRunning, Restarts: 1}
		if got := r.Expect("modified prod/web")[0].Object.Containers[0]; got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}

		job := func(p *corev1.Pod) { p.Name = "job" }
		c.put(readyPod(job, phase(corev1.PodPending)))
		c.put(readyPod(job, phase(corev1.PodSucceeded), statuses(exited("app", "c3", 0))))
		if got := r.Expect("added prod/job", "modified prod/job")[1].Object; got.Phase != corev1.PodSucceeded || got.Containers[0].ID != "c3" {
			t.Errorf("got %+v", got)
		}
	})
}
