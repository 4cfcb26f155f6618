package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestWatchPrintsWholeObjectsThroughAnOutageAndItsRecordingReplaysTheSame(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(configMap("a", "1"), configMap("b", "1"))
	p := c.start("watch cm -o json").await("SYNCED", 1)
	c.put(configMap("a", "2"))
	p.await("MODIFIED", 1)
	c.Down()
	p.await("STALE", 1)
	c.remove(configMap("b", ""))
	c.Expire()
	must.OK(t, c.Up())
	p.await("SYNCED", 2)
	c.remove(configMap("a", ""))
	p.await("DELETED", 2).stop().printed("ADDED a+, ADDED b+, SYNCED, MODIFIED a, STALE, DELETED b missed+, SYNCED, DELETED a removed")

	recording := p.out.String()
	contains(t, recording, `{"type":"ADDED","time":"2`, `Z","namespace":"prod","name":"a","uid":"`, `"continues":true,"object":{"apiVersion":"v1","data":{"v":"1"},"kind":"ConfigMap"`)
	contains(t, p.err.String(), "the view is stale")
	if again := start(t, "replay - -o json", input(recording)).exits(exitOK).out.String(); again != recording {
		t.Errorf("recorded:\n%sreplayed:\n%s", recording, again)
	}
}

func TestReadyUsesProtobufAndCountsReadinessWhateverOnSays(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(readyPod("a"), readyPod("b", unready))
	p := c.start("watch po --ready --on node -o json").await("SYNCED", 1)
	c.put(readyPod("a", func(p *corev1.Pod) { p.Status.PodIP = "10.0.0.2" }), readyPod("b"))
	c.put(readyPod("b", func(p *corev1.Pod) { p.Spec.NodeName = "n2" }))
	c.put(readyPod("a", func(p *corev1.Pod) { unready(p); p.Status.PodIP = "" }))
	p.await("DELETED", 1).stop().printed("ADDED a+, SYNCED, ADDED b, MODIFIED b, DELETED a filtered")

	recording := p.out.String()
	contains(t, recording, `"cause":"filtered","object":{"ips":["10.0.0.1"],"node":"n1"`)
	if !slices.ContainsFunc(c.Requests(), func(r kubetest.Request) bool { return r.Resource == "pods" && strings.Contains(r.Accept, "protobuf") }) {
		t.Error("no request asked for protobuf")
	}
	for _, flags := range []string{"", "--ready"} {
		start(t, "replay - -o json "+flags, input(recording)).exits(exitOK).printed("ADDED a+, SYNCED, ADDED b, MODIFIED b, DELETED a filtered")
	}
}

func TestOnNamesTheFieldsWhoseChangeCounts(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(readyPod("a"))
	p := c.start("watch pod/a --on metadata.labels.app.kubernetes.io/version").await("SYNCED", 1)
	c.put(readyPod("other"), readyPod("a", unready))
	c.put(readyPod("a", func(p *corev1.Pod) { p.Labels["app.kubernetes.io/version"] = "2" }))
	text := p.await("metadata.labels['app.kubernetes.io/version']: <none> → 2\n", 1).stop().out.String()
	if strings.Count(text, "\n") != 3 {
		t.Errorf("want ADDED, SYNCED and one MODIFIED:\n%s", text)
	}
}

func TestSeveralNamespacesCarryTheirOriginAndTheHealthOfTheWhole(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(readyPod("a"), readyPod("a", inDev))
	release := c.Inject(kubetest.Fault{Effect: kubetest.Hang, Namespace: "dev"})
	p := c.start("watch pods -n prod -n dev -n prod -o json").await(`"synced":false`, 1)
	release()
	p.await(`"synced":true`, 1).stop().printed("ADDED a+, SYNCED, ADDED a+, SYNCED")
	contains(t, p.out.String(), `"origin":"dev","namespace":"dev"`, `"origin":"prod","cursor":`)
	start(t, "replay - -o json", input(p.out.String())).exits(exitOK).printed("ADDED a+, ADDED a+, SYNCED")
}

func TestTheContextAndTheSelectorsChooseTheObjects(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(readyPod("a"), readyPod("b", inDev), readyPod("c", func(p *corev1.Pod) { p.Labels, p.Spec.NodeName = nil, "n2" }))
	for flags, want := range map[string]string{
		"--context dev":                     "ADDED b+, SYNCED",
		"-A -l app=web":                     "ADDED b+, ADDED a+, SYNCED",
		"--field-selector spec.nodeName=n2": "ADDED c+, SYNCED",
	} {
		c.start("watch pods -o json "+flags).await("SYNCED", 1).stop().printed(want)
	}
}

func TestACheckpointMakesTheNextRunPrintOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	file := filepath.Join(t.TempDir(), "state")
	args := "watch pods --ready -o json --checkpoint " + file
	c.put(readyPod("a"), readyPod("b"), readyPod("never", unready))
	first := c.start(args).await("SYNCED", 1)
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		if _, err := os.Stat(file); err == nil {
			break
		} else if time.Now().After(deadline) {
			t.Fatal("nothing is saved while the command runs")
		}
	}
	c.put(readyPod("c"))
	first.await("ADDED", 3).stop()

	c.remove(readyPod("a"))
	second := c.start(args+" --audit 100ms").await("DELETED", 1).await("audited", 2).stop()
	second.printed("DELETED a removed, SYNCED resumed")

	c.remove(readyPod("b"))
	c.Expire()
	c.start(args).await("SYNCED", 1).stop().printed("DELETED b missed+, SYNCED")

	for _, other := range []string{" --on node", " -n prod -n dev", " -l app=web", " --ready=false"} {
		c.start(args+other).fails(exitFailure, "does not fit", "another file")
	}
	must.OK(t, os.WriteFile(file, []byte("junk"), 0o600))
	c.start(args).fails(exitFailure, "damaged", "start afresh")
}

func TestTheAuditSaysWhatItFoundAndRepairsTheView(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(configMap("a", "1"))
	p := c.start("watch configmaps --audit 100ms").await("match at", 1)
	c.Inject(kubetest.Fault{Effect: kubetest.Drop, Scope: kubetest.OpenRequests})
	c.remove(configMap("a", ""))
	p.await("DELETED", 1).stop()
	contains(t, p.err.String(), "the audit found the view wrong", "configmaps in prod")
}

func TestASilentServerIsStaleAfterTheStallTimeout(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	p := c.start("watch pods --stall-timeout 2s").await("SYNCED", 1)
	c.Inject(kubetest.Fault{Effect: kubetest.Stall})
	p.await("silent for 2s", 1).stop()
}
