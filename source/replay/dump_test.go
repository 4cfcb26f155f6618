package replay_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/replay"
	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
)

// lastView returns the keys that are left at the end of a recording.
func lastView[T any](t *testing.T, r io.Reader, kind string) (string, error) {
	var view stream.View[T]
	err := sourcetest.Check(kubestream.Pipeline(replay.New[T](r, replay.Options{Kind: kind}))).Each(t.Context(), func(ev stream.Event[T]) error {
		view.Apply(ev)
		return nil
	})
	var keys []string
	for key := range view.All() {
		keys = append(keys, key.String())
	}
	return strings.Join(keys, " "), err
}

func sample(t *testing.T, name string) string {
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r", "")
}

func TestTheWantedKindIsPickedOutOfAnyDump(t *testing.T) {
	for _, c := range []struct{ file, kind, want string }{
		{"get-all.yaml", "Pod", "prod/web-0 prod/web-1"},
		{"get-all.yaml", "deployments", "prod/web"},
		{"get-all.yaml", "service.core", "prod/web"},
		{"get-all.yaml", "services.serving", "prod/hello"},
		{"chart.yaml", "ConfigMap", "first second third"},
		{"chart.yaml", "Deployment.apps", "old web"},
		{"cluster-info.txt", "pods", "kube-system/dns-0 prod/web-0"},
		{"cluster-info.txt", "Service", "kube-system/dns"},
		{"cluster-info.txt", "Node", "n1"},
		{"cluster-info.txt", "Event", ""},
		{"cluster-info.yaml", "Pod", "kube-system/dns-0"},
	} {
		clean := sample(t, c.file)
		windows, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
		for _, r := range []io.Reader{
			strings.NewReader(clean), strings.NewReader(windows), iotest.OneByteReader(strings.NewReader(strings.TrimSpace(clean))),
			strings.NewReader(strings.ReplaceAll(clean, "listening", strings.Repeat("\xff", 10_000))),
		} {
			if got, err := lastView[struct{}](t, r, c.kind); got != c.want || err != nil {
				t.Errorf("%s of %s: got %q, %v; want %q", c.kind, c.file, got, err, c.want)
			}
		}
	}
}

func TestABuiltInTypeChoosesItsOwnKind(t *testing.T) {
	if got, err := lastView[*corev1.Service](t, strings.NewReader(sample(t, "get-all.yaml")), ""); got != "prod/web" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if got, err := lastView[appsv1.Deployment](t, strings.NewReader(sample(t, "chart.yaml")), ""); got != "old web" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAnErrorAboutKindsSaysWhichThereAre(t *testing.T) {
	for _, c := range []struct{ file, kind, want string }{
		{"get-all.yaml", "", `"Deployment.apps", "Pod", "Service.core", "Service.serving.knative.dev"; choose one`},
		{"get-all.yaml", "Service", `"Service.core", "Service.serving.knative.dev"; choose one`},
		{"chart.yaml", "Pod", `no object of the kind "Pod", only "ConfigMap", "Deployment.apps", "Deployment.extensions", "Job.batch"`},
		{"cluster-info.txt", "svc", `no object of the kind "svc", only "Event", "Node", "Pod", "Service"`},
		{"v1.jsonl", "Pod", `only "ConfigMap"`},
	} {
		_, err := lastView[struct{}](t, strings.NewReader(sample(t, c.file)), c.kind)
		if err == nil || !strings.Contains(err.Error(), c.want) || errors.Is(err, replay.ErrSeveralKinds) != strings.HasSuffix(c.want, "choose one") {
			t.Errorf("%q of %s: got %v, want %s", c.kind, c.file, err, c.want)
		}
	}
}

func TestAListOfOtherKindsDeletesOnlyIfItCouldHaveHadTheWantedOne(t *testing.T) {
	pod, service := `{"kind":"Pod","metadata":{"name":"a"}}`, `{"kind":"Service","metadata":{"name":"a"}}`
	for input, want := range map[string]string{
		list(pod) + list(service) + list(): "a",
		list(service) + list(pod):          "a",
		list(pod, service) + list(service): "",

		`{"kind":"nodelist","items":[{"metadata":{"name":"n"}}]}` + list(pod) + `{"kind":"nodelist","items":[{"metadata":{"name":"n"}}]}`: "a",
	} {
		if got, err := lastView[struct{}](t, strings.NewReader(input), "Pod"); got != want || err != nil {
			t.Errorf("%sgot %q, %v; want %q", input, got, err, want)
		}
	}
}

func TestAFaultInADumpNamesItsLine(t *testing.T) {
	dump := sample(t, "cluster-info.txt")
	cut, _, _ := strings.Cut(dump, "listening")
	for input, want := range map[string]string{
		dump + "{]":                              fmt.Sprintf("line %d: ", strings.Count(dump, "\n")+1),
		dump + `{"type":"SYNCED","time":"noon"}`: `its time "noon"`,
		cut:                                      "cut off inside the log of a container",
	} {
		if got, err := lastView[struct{}](t, strings.NewReader(input), "Pod"); !strings.Contains(got, "dns-0") || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %q, %v; want the error %q", got, err, want)
		}
	}
}

// Never edit this recording: it stands for the files that users have kept.
func TestAVersion2RecordingAlwaysOpensWithItsTimes(t *testing.T) {
	var (
		clock replay.Clock
		got   []string
	)
	backend := replay.New[configMap](strings.NewReader(sample(t, "v2.jsonl")), replay.Options{Clock: &clock})
	err := kubestream.Pipeline(backend).Each(t.Context(), func(ev stream.Event[configMap]) error {
		if when := clock.At(ev.Type, ev.Cursor); ev.Type != stream.Progress {
			got = append(got, when.Format("05 ")+ev.String())
		}
		return nil
	})
	want := []string{
		"01 added prod/a", "01 synced (listed)", "02 modified prod/a", "03 stale", "04 stale", "05 synced (resumed)", "06 deleted prod/a (removed)",
	}
	if !slices.Equal(got, want) || err != nil {
		t.Errorf("got  %q, %v\nwant %q", got, err, want)
	}
}
