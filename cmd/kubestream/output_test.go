package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
)

const (
	samples  = "../../source/replay/testdata/"
	version1 = samples + "v1.jsonl"
	version2 = samples + "v2.jsonl"
)

func TestARecordingOfEachVersionIsPrintedAgainByteForByte(t *testing.T) {
	for _, file := range []string{version1, version2} {
		want, err := os.ReadFile(file)
		must.OK(t, err)
		got := start(t, "replay -o json "+file).exits(exitOK).out.String()
		if file == version1 { // it gains this member, and no other
			got = strings.ReplaceAll(got, `"changed":["data.v"],`, "")
		}
		if got != strings.ReplaceAll(string(want), "\r", "") {
			t.Errorf("got:\n%swant:\n%s", got, want)
		}
	}
}

func TestTextIsAlignedShowsWhatChangedAndIsColouredOnRequest(t *testing.T) {
	contains(t, start(t, "replay "+version1).exits(exitOK).out.String(), `ADDED     prod/c
SYNCED    listed at 10
MODIFIED  prod/a                            data.v: 1 → 2
SKIPPED   prod/b                            a field has the wrong type
STALE     watch configmaps in prod: connection refused
`)
	coloured := start(t, "replay "+version1, func(c *console) { c.colour = true }).exits(exitOK)
	contains(t, coloured.out.String(), "\x1b[32mADDED   \x1b[0m  prod/a\n")
}

func TestACutRecordingFailsAfterAllBeforeItAndClaimsNoSync(t *testing.T) {
	p := start(t, "replay - -o json", input(`{"items":[{"metadata":{"name":"a"}},`+"\n"+`{"meta`)).exits(exitFailure)
	p.printed("ADDED a")
	contains(t, p.err.String(), "standard input: line 1: entry 1: it is cut off, at line 2")
	start(t, "replay no-such-file").fails(exitFailure, "no-such-file")
}

func TestAnEmptyRecordingPrintsNothing(t *testing.T) {
	start(t, "replay - -o json", input("\n")).exits(exitOK).printed("")
}

func TestLongValuesAreShownWhereTheyDiffer(t *testing.T) {
	version := `{"metadata":{"name":"a"},"image":"` + strings.Repeat("x", 100) + `:%d"}`
	p := start(t, "replay -", input(fmt.Sprintf(version+version, 1, 2))).exits(exitOK)
	contains(t, p.out.String(), "image: …xxxxxxxxxxxxxxxxxxx:1 → …xxxxxxxxxxxxxxxxxxx:2\n")
}

func TestReadyJudgesARecordingOfWholePodsAndRefusesOtherKinds(t *testing.T) {
	var recording strings.Builder
	for _, p := range []*corev1.Pod{readyPod("a", unready), readyPod("a"), readyPod("a", unready)} {
		must.OK(t, json.NewEncoder(&recording).Encode(p))
	}
	start(t, "replay - --ready -o json", input(recording.String())).exits(exitOK).printed("SYNCED, ADDED a, DELETED a filtered")
	start(t, "replay --ready "+version1).fails(exitFailure, `no object of the kind "Pod"`, "ConfigMap")
}

func TestTextNeverShowsASecretsValues(t *testing.T) {
	const secret = `{%s"metadata":{"name":"s","labels":{"v":"%[2]d"},"annotations":{"copy":"hunter%[2]d",` +
		`"kubectl.kubernetes.io/last-applied-configuration":"hunter%[2]d"}},"data":{"k":"hunter%[2]d"},"stringData":{"k":"hunter%[2]d"}}`
	for _, form := range []struct{ around, kind string }{
		{"%s", `"kind":"Secret",`}, {"%s", ""}, {`{"kind":"SecretList","items":[%s]}`, ""}, {`{"type":"MODIFIED","object":%s}`, `"kind":"Secret",`},
	} {
		recording := fmt.Sprintf(form.around, fmt.Sprintf(secret, form.kind, 1)) + fmt.Sprintf(form.around, fmt.Sprintf(secret, form.kind, 2))
		for _, flags := range []string{"", "--diff", "--on data", "--on data.k --on metadata --on stringData"} {
			text := start(t, "replay - "+flags, input(recording)).exits(exitOK).out.String()
			if contains(t, text, "MODIFIED", "data.k (hidden)"); strings.Contains(text, "hunter") {
				t.Errorf("a value is shown:\n%s", text)
			}
		}
		contains(t, start(t, "replay - -o json", input(recording)).exits(exitOK).out.String(), "hunter2")
	}
}

func TestControlCharactersAreEscapedEverywhere(t *testing.T) {
	const nasty = `\u001b[2J\u009b\u007f\u202e\r`
	recording := strings.ReplaceAll(`{"metadata":{"name":"aX"}} {"metadata":{"name":"aX"},"data":{"kX":"vX"}}
		{"type":"STALE","error":"X"} {"kind":"Status","message":"X"}`, "X", nasty)
	var all buffer
	for _, format := range []string{"text", "json"} {
		p := start(t, "replay - -o "+format, input(recording)).exits(exitFailure)
		fmt.Fprint(&all, p.out.String(), p.err.String())
	}
	newLogger(&all, zap.InfoLevel).Info("\x1b\u009b\n")
	if text := all.String(); strings.ContainsAny(text, "\x1b\u009b\x7f\u202e\r") || strings.Count(text, "\n") != 11 {
		t.Errorf("got %q", text)
	}
}

func summaries() []pod.Summary {
	ips := []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr(`fe80::1%"eth0`)}
	ports := []pod.Port{{Name: "http", Number: 80, Protocol: "TCP"}, {Name: `a"\é`}}
	return []pod.Summary{
		{IPs: ips[:1], Ports: ports[:1], Node: "n1", Phase: "Running", Ready: true, Serving: true},
		{IPs: ips, Ports: ports, Terminating: true}, {IPs: ips[:0]},
	}
}

func TestTheLeanEncoderAgreesWithEncodingJSON(t *testing.T) {
	for _, s := range summaries() {
		want, err := json.Marshal(s)
		must.OK(t, err)
		if got := appendSummary(nil, &s); string(got) != string(want) {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	for field := range reflect.TypeFor[pod.Summary]().Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); summaryFields[name] == nil {
			t.Errorf("the summary has gained %s: add it to summaryFields and appendSummary", name)
		}
	}
}

func BenchmarkAReadyPodsLine(b *testing.B) {
	v, _ := readyPods(&viewFlags{})
	show := newPrinter(&console{out: io.Discard}, v, &viewFlags{output: "json"}, liveClock())
	ev := stream.Event[pod.Summary]{
		Type: stream.Added, Key: stream.Key{Namespace: "prod", Name: "web-7d4b9c8f6d-x2x9z"},
		UID: "6f1c1d6e-6a52-4b0c-9d3e-0c8f3a1b2c4d", Cursor: "81234567", Object: summaries()[0],
	}
	b.ReportAllocs()
	for b.Loop() {
		_ = show(ev)
	}
}

func TestAPathCountsOnlyTheChangesThatItNames(t *testing.T) {
	var old, now object
	must.OK(t, json.Unmarshal([]byte(`{"a":{"x.y/z":"1","x":"0"},"list":[{"v":1,"w":1},{"v":2,"w":2}]}`), &old))
	must.OK(t, json.Unmarshal([]byte(`{"a":{"x.y/z":"2","x":"0"},"list":[{"v":1,"w":1},{"v":3,"w":2}],"new":{"v":1}}`), &now))
	for changed, paths := range map[bool]string{
		true:  `a .a a.x.y/z a.x\.y/z a['x.y/z'] a["x.y/z"] list list.v list[*].v list[1] list[1].v new new.v`,
		false: `a.x list.w list[0] list[0].v list[7] new.w absent absent.too a[0]`,
	} {
		for path := range strings.FieldsSeq(paths) {
			v, err := wholeObjects(&viewFlags{on: []string{path}})
			must.OK(t, err)
			if v.equal(old, now) == changed {
				t.Errorf("%s: want changed = %v", path, changed)
			}
		}
	}
}

func TestReadyReadsAllThatASummaryNeedsAndNothingElse(t *testing.T) {
	whole := readyPod("a", func(p *corev1.Pod) {
		p.DeletionTimestamp, p.Status.PodIPs = new(metav1.Now()), []corev1.PodIP{{IP: "10.0.0.1"}, {IP: "fd00::1"}}
		p.Spec.Containers = []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "dns", ContainerPort: 53, Protocol: "UDP"}}}}
		p.Spec.InitContainers = []corev1.Container{
			{RestartPolicy: new(corev1.ContainerRestartPolicyAlways), Ports: []corev1.ContainerPort{{Name: "proxy", ContainerPort: 80}}},
		}
	})
	data, err := json.Marshal(whole)
	must.OK(t, err)
	odd := strings.Replace(string(data), `"spec":{`, `"spec":{"restartPolicy":{"always":{}},"overhead":{"cpu":"lots"},`, 1)
	var recorded recordedPod
	must.OK(t, json.Unmarshal([]byte(odd), &recorded))
	if want := pod.Summarize(whole); !recorded.summary.Equal(want) {
		t.Errorf("got  %+v\nwant %+v", recorded.summary, want)
	}
}
