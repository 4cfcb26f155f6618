package main

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

var clockAndGaps = regexp.MustCompile(`(?m)^\d\d:\d\d:\d\d +| +( )`)

// rows returns the text without times and padding.
func (p *process) rows() string { return clockAndGaps.ReplaceAllString(p.out.String(), "$1") }

func TestSeveralKindsAreNamedAndALateCRDJoins(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(deployment("web", 2, 1), readyPod("a"), readyPod("b", inDev), configMap("c", ""))
	c.Inject(kubetest.Fault{Code: 403, Resource: "jobs"})
	list, all := c.start("watch deploy,po -A").await("SYNCED", 1), c.start("watch all").await("SYNCED", 1)
	lines := c.start("watch deploy,po -o json").await(`"synced":true`, 1)
	contains(t, list.stop().rows(), "ADDED prod/deployment/web 0/2 ready, 1 old\n", "ADDED dev/pod/b Running\n", "SYNCED listed\n")
	contains(t, lines.stop().out.String(), `"origin":"deployments.apps","namespace":"prod","name":"web"`)
	start(t, "replay - -o json --kind deployments", input(lines.out.String())).exits(exitOK).printed("ADDED web+, SYNCED")
	start(t, "replay -", input(lines.out.String())).exits(exitFailure).await("choose one with --kind", 1)

	late := widgets
	late.Categories = []string{"all"}
	must.OK(t, c.Install(late))
	c.put(widget(t, "phase: Pending"))
	text := all.await("widget/a", 1).stop().rows()
	contains(t, text, "ADDED pod/a Running\n", "STALE jobs.batch ", "SYNCED listed; others are not synced\n", "ADDED widget/a Pending\n")
	if strings.Count(text, "SYNCED") != 1 || strings.Contains(text, "configmap") {
		t.Errorf("got:\n%s", text)
	}
}

func TestNamesAndManifestsChooseTheObjectsOfAWatch(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(configMap("a", ""), configMap("b", ""), configMap("c", ""), readyPod("a"), readyPod("a", inDev), readyPod("b", inDev))
	c.start("watch cm b -o json").await("SYNCED", 1).stop().printed("ADDED b+, SYNCED")
	c.start("watch cm a c -o json").await("SYNCED", 1).stop().printed("ADDED a+, ADDED c+, SYNCED")

	manifest := mapInJSON + "\n---\n{apiVersion: v1, kind: Pod, metadata: {name: b, namespace: dev}}\n---\n" + document("toys.example.com/v1", "Widget", "")
	args := "watch cm/c -f - --kubeconfig " + c.kubeconfig + " --checkpoint " + filepath.Join(t.TempDir(), "state")
	text := start(t, args, input(manifest)).await("SYNCED", 1).stop().rows()
	if contains(t, text, "prod/configmap/a", "prod/configmap/c", "dev/pod/b"); strings.Count(text, "ADDED") != 3 {
		t.Errorf("got:\n%s", text)
	}
	must.OK(t, c.Install(widgets))
	c.put(widget(t, ""))
	if text := start(t, args, input(manifest)).await("SYNCED", 1).stop().rows(); text != "ADDED prod/widget/a\nSYNCED listed\n" {
		t.Errorf("after a restart, got:\n%s", text)
	}
}

func TestAWatchOfWhichEveryKindIsRefusedFails(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.Inject(kubetest.Fault{Code: 403, Namespace: "prod"})
	c.start("watch po,svc").fails(exitFailure, "ask for a role")
}

func TestAChangeFitsOneRowAndShowsTheState(t *testing.T) {
	const web = `{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"web","annotations":{"note":%q}},
		"spec":{"replicas":3,"template":{"spec":{"containers":[{"name":"app","image":"registry.example.com/shop/web:%d"}]}}},
		"status":{"readyReplicas":%d,"conditions":[{"type":"Available","lastUpdateTime":"2030-01-01T00:00:0%dZ"}]}}`
	recording := fmt.Sprintf(web, "", 1, 3, 0) + fmt.Sprintf(web, "", 2, 3, 0) + fmt.Sprintf(web, "", 2, 3, 1) +
		fmt.Sprintf(web, "", 2, 2, 2) + fmt.Sprintf(web, strings.Repeat("x", 200), 2, 2, 2)
	p := start(t, "replay -", input(recording), func(c *console) { c.width = func() int { return 90 } }).exits(exitOK)
	contains(t, p.rows(), "MODIFIED web 3/3 ready image: …web:1 → …web:2\nMODIFIED web 2/3 ready\nMODIFIED web 2/3 ready note: ")
	for line := range strings.Lines(p.out.String()) {
		if utf8.RuneCountInString(strings.TrimSuffix(line, "\n")) > 90 {
			t.Errorf("too long: %s", line)
		}
	}
	contains(t, start(t, "replay - --diff", input(recording)).exits(exitOK).out.String(), "lastUpdateTime: 2030-01-01T00:00:00Z → 2030-01-01T00:00:01Z")

	c := newCluster(t)
	c.put(readyPod("a", unready, func(p *corev1.Pod) {
		p.Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: 2, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}}}
	}))
	contains(t, c.start("watch po").await("SYNCED", 1).stop().rows(), "ADDED prod/a CrashLoopBackOff, restarts: 2\n")
}

func TestAMisspeltPathIsAnErrorOnARealServer(t *testing.T) {
	t.Parallel()
	cp := plane.Get(t)
	cp.InstallCRD(t, controlplane.CRD{Group: "open.example.com", Kind: "Sack"})
	flags := " -n " + cp.Namespace(t) + " --kubeconfig " + cp.Kubeconfig()
	start(t, "watch deploy --on spec.replcas"+flags).fails(exitUsage, `Deployment.spec has no field "replcas"`, "paused, progressDeadlineSeconds, replicas")
	start(t, "watch deploy,po --on status.phsae"+flags).fails(exitUsage, `"phsae"`)
	for _, args := range []string{
		"deploy,po --on status.phase", "sacks --on spec.anything",
		"deploy --on spec.template.spec.containers[name=app].resources.limits.cpu --on metadata.labels.app.kubernetes.io/name",
	} {
		start(t, "watch "+args+flags).await("SYNCED", 1).stop()
	}
}
