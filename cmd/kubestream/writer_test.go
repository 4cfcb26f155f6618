package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/kubestream/kubestream/test/rig/must"
)

func TestWatchNamesEachOfTwoManagersThatFightOnARealServer(t *testing.T) {
	t.Parallel()
	cp := plane.Get(t)
	namespace := cp.Namespace(t)
	deployments := dynamic.NewForConfigOrDie(cp.Config()).Resource(appsv1.SchemeGroupVersion.WithResource("deployments")).Namespace(namespace)
	patch := func(manager string, kind types.PatchType, body string, subresource ...string) {
		t.Helper()
		options := metav1.PatchOptions{FieldManager: manager}
		if kind == types.ApplyPatchType {
			options.Force = new(true)
		}
		_, err := deployments.Patch(t.Context(), "web", kind, []byte(body), options, subresource...)
		must.OK(t, err)
	}
	const manifest = `{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"web"},"spec":{"replicas":2,"paused":true,
		"selector":{"matchLabels":{"app":"web"}},
		"template":{"metadata":{"labels":{"app":"web"}},"spec":{"containers":[{"name":"app","image":"app:1"}]}}}}`
	patch("gitops", types.ApplyPatchType, manifest)

	// If the server has controllers, they write the status and an annotation.
	args := "watch deploy --ignore status --ignore metadata.annotations -n " + namespace + " --kubeconfig " + cp.Kubeconfig()
	text, lines := start(t, args).await("SYNCED", 1), start(t, args+" -o json").await("SYNCED", 1)
	for range 2 {
		patch("autoscaler", types.MergePatchType, `{"spec":{"replicas":5}}`, "scale")
		patch("gitops", types.ApplyPatchType, manifest)
	}
	for _, replicas := range []string{"3", "4"} {
		patch("autoscaler", types.MergePatchType, `{"spec":{"replicas":`+replicas+`}}`, "scale")
	}
	patch("mesh", types.JSONPatchType, `[{"op":"add","path":"/spec/template/spec/containers/0","value":{"name":"proxy","image":"proxy:1"}}]`)
	patch("release", types.JSONPatchType, `[{"op":"replace","path":"/spec/template/spec/containers/1/image","value":"app:2"}]`)
	patch("cleaner", types.JSONPatchType, `[{"op":"remove","path":"/spec/template/spec/containers/0"}]`)

	const containers = "spec.template.spec.containers"
	want := []string{
		"by autoscaler  spec.replicas: 2 → 5", "by gitops  spec.replicas: 5 → 2",
		"by autoscaler  spec.replicas: 2 → 5", "by gitops  spec.replicas: 5 → 2",
		"by autoscaler  spec.replicas: 2 → 3", "by autoscaler  spec.replicas: 3 → 4",
		"by mesh  " + containers + "[name=proxy]: <none> → {…", "by release  " + containers + "[name=app].image: app:1 → app:2",
		containers + "[name=proxy]: {… → <none>",
	}
	printed := regexp.MustCompile(`\{.*…`).ReplaceAllString(text.await("MODIFIED", len(want)).stop().out.String(), "{…")
	for i, line := range regexp.MustCompile(`MODIFIED +\S+ +(.*)`).FindAllStringSubmatch(printed, len(want)) {
		if line[1] != want[i] {
			t.Errorf("got  %s\nwant %s", line[1], want[i])
		}
	}
	contains(t, lines.await("MODIFIED", len(want)).stop().out.String(),
		`"writers":["autoscaler"],"changed":["spec.replicas"]`, `"writers":["gitops"],"changed":["spec.replicas"]`)
}

func TestDiffPrintsEveryChangeWholeAndIgnoreLeavesPathsOut(t *testing.T) {
	long := strings.Repeat("x", 100)
	state := func(version, beat, value int) string {
		return fmt.Sprintf(`{"metadata":{"name":"a","resourceVersion":"%d"},"beat":%d,"list":[%d,%[3]d,%[3]d,%[3]d,%[3]d,%[3]d,"%s%[3]d"]}`, version, beat, value, long)
	}
	recording := state(1, 1, 1) + state(2, 1, 1) + state(3, 2, 1) + state(4, 3, 2)
	contains(t, start(t, "replay -", input(recording)).exits(exitOK).out.String(), "beat: 1 → 2\n", "and 2 more\n")
	contains(t, start(t, "replay - --diff", input(recording)).exits(exitOK).out.String(), "(only the version")

	text := start(t, "replay - --diff --ignore beat", input(recording)).exits(exitOK).out.String()
	contains(t, text, "MODIFIED  a\n    list[0]: 1 → 2\n", "    list[6]: "+long+"1 → "+long+"2\n")
	if strings.Count(text, "MODIFIED") != 1 || strings.Contains(text, "beat") {
		t.Errorf("an ignored change is shown:\n%s", text)
	}
	start(t, "replay - --ignore a[").fails(exitUsage, "--ignore")
	start(t, "replay - --ready --ignore ip").fails(exitUsage, "--ignore", "ips")
}

func TestAnEventIsPrintedWithItsObjectReasonAndMessage(t *testing.T) {
	t.Parallel()
	cp := plane.Get(t)
	namespace := cp.Namespace(t)
	events := dynamic.NewForConfigOrDie(cp.Config()).Resource(corev1.SchemeGroupVersion.WithResource("events")).Namespace(namespace)
	write := func(count int) {
		body := fmt.Sprintf(`{"apiVersion":"v1","kind":"Event","metadata":{"name":"e"},"involvedObject":{"kind":"Pod","name":"web-0","namespace":%q},
			"type":"Warning","reason":"BackOff","message":"Back-off restarting\nfailed container","count":%d}`, namespace, count)
		_, err := events.Patch(t.Context(), "e", types.ApplyPatchType, []byte(body), metav1.PatchOptions{FieldManager: "kubelet"})
		must.OK(t, err)
	}
	flags := " -n " + namespace + " --kubeconfig " + cp.Kubeconfig()
	watches := []*process{start(t, "watch events"+flags).await("SYNCED", 1), start(t, "watch events.events.k8s.io"+flags).await("SYNCED", 1)}
	write(1)
	write(2)
	for _, p := range watches {
		contains(t, p.await("MODIFIED", 1).stop().out.String(),
			`pod/web-0  Warning BackOff: Back-off restarting\nfailed container`, "pod/web-0  Warning BackOff (x2): Back-off")
	}
}

func TestReplayPicksOneKindOutOfADump(t *testing.T) {
	const all = "replay -o json " + samples + "get-all.yaml"
	start(t, all+" --kind deployments").exits(exitOK).printed("ADDED web+, SYNCED")
	start(t, all+" --ready").exits(exitOK).printed("ADDED web-0+, SYNCED")
	start(t, all).fails(exitFailure, `"Deployment.apps", "Pod"`, "choose one with --kind")
	start(t, all+" --kind Secret").fails(exitFailure, `no object of the kind "Secret"`, `"Deployment.apps", "Pod"`)
	start(t, all+" --kind Secret --ready").fails(exitUsage, "--ready is for pods")
}
