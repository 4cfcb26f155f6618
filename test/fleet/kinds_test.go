package fleet_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/eventtest"
	"github.com/kubestream/kubestream/test/rig/must"
)

type anyObject = *unstructured.Unstructured

var widgets = kubetest.Resource{Group: "toys.example.com", Kind: "Widget", Categories: []string{"all"}}

func widget(version, name string) anyObject {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "toys.example.com/" + version, "kind": "Widget", "metadata": map[string]any{"namespace": "prod", "name": name},
	}}
}

// ofKinds follows the kinds in one namespace.
func ofKinds(cfg *rest.Config, namespace, names string, options ...kubestream.Options[anyObject]) stream.Pipeline[anyObject] {
	return kubestream.OfKinds(cfg, kubestream.Kinds{Names: []string{names}}, func(kind kube.Resource) stream.Pipeline[anyObject] {
		return kubestream.Pipeline(kube.HTTP[anyObject](cfg, kind, kube.Query{Namespace: namespace}), options...)
	})
}

// untilKeys reads until the view is usable and has exactly these keys.
func untilKeys(r *eventtest.Reader[anyObject], want string) stream.Health {
	events := r.Until(func(ev stream.Event[anyObject]) bool {
		return ev.Health.Usable() && strings.Join(slices.Sorted(maps.Keys(r.View)), " ") == want
	})
	return events[len(events)-1].Health
}

func isAbout(group string) func(kubetest.Request) bool {
	return func(r kubetest.Request) bool { return strings.Contains(r.Path, group) }
}

func TestKindsAreNamedAsForKubectl(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := serve(t)
		for _, r := range []kubetest.Resource{
			{Type: &corev1.Event{}}, {Group: "events.k8s.io", Kind: "Event"},
			{Group: "toys.example.com", Kind: "Deployment"}, {Group: "toys.example.com", Kind: "Kite", Categories: []string{"outdoor"}},
			{Group: "toys.example.com", Version: "v2", Kind: "Kite", Categories: []string{"outdoor"}},
		} {
			must.OK(t, server.Install(r))
		}
		for names, want := range map[string]string{
			"deploy,rs, po":               "deployments.apps/v1 replicasets.apps/v1 pods/v1",
			"Pod,pods.v1.,PO":             "pods/v1",
			"deployment.toys":             "deployments.toys.example.com/v1",
			"Kite.v2.toys.example.com":    "kites.toys.example.com/v2",
			"outdoor":                     "kites.toys.example.com/v1",
			"*.toys.example.com":          "deployments.toys.example.com/v1 kites.toys.example.com/v1",
			"events,events.events.k8s.io": "events/v1",
			"events.events.k8s.io":        "events.events.k8s.io/v1",
			"all":                         "pods/v1 services/v1 deployments.apps/v1 statefulsets.apps/v1 daemonsets.apps/v1 replicasets.apps/v1 jobs.batch/v1 cronjobs.batch/v1",
			"deplyo":                      `the server has no resource "deplyo", but it has deployments.apps`,
			"kites.toys.exmaple.com":      `the server has no resource "kites.toys.exmaple.com", but it has kites.toys.example.com`,
			"po,":                         `"po," is not the name of a kind: write it as in pods, deploy,rs or widgets.example.com`,
		} {
			kinds, err := kubestream.FindKinds(t.Context(), server.Config(), names)
			var got []string
			for _, kind := range kinds {
				got = append(got, kind.String()+"/"+kind.Version)
			}
			if err != nil {
				got = []string{err.Error()}
			}
			if strings.Join(got, " ") != want {
				t.Errorf("%s: got %q, want %q", names, got, want)
			}
		}
	})
}

func TestACRDJoinsAndLeavesAndAForbiddenKindStopsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := serve(t, &corev1.Pod{ObjectMeta: named("prod", "a")}, &appsv1.Deployment{ObjectMeta: named("prod", "a")}, &corev1.Node{ObjectMeta: named("", "n")})
		allow := server.Inject(kubetest.Fault{Code: 403, Resource: "deployments"})
		r := eventtest.Start(t, ofKinds(server.Config(), "prod", "all,no"))
		if health := untilKeys(r, "nodes:n pods:prod/a"); health.Of("deployments.apps").Err == nil {
			t.Errorf("got %v", health)
		}
		allow()
		r.UntilOK()

		must.OK(t, server.Install(widgets))
		put(t, server, widget("v1", "w"))
		untilKeys(r, "deployments.apps:prod/a nodes:n pods:prod/a widgets.toys.example.com:prod/w")
		must.OK(t, server.Uninstall(widgets))
		r.Until(func(ev stream.Event[anyObject]) bool {
			return ev.Health.OK() && !ev.Health.Of("widgets.toys.example.com").Synced
		})
		if len(r.View) != 3 {
			t.Errorf("got %v", r.View)
		}
	})
}

func TestOnlyANameWithItsGroupIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := serve(t)
		for _, name := range []string{"widgets", "po,deplyo", "widgets.apps", "ingreses.networking.k8s.io"} {
			if err := eventtest.Start(t, ofKinds(server.Config(), "prod", name)).End(); !errors.Is(err, kubestream.ErrUnknownKind) {
				t.Errorf("%s: got %v", name, err)
			}
		}
		named := eventtest.Start(t, ofKinds(server.Config(), "prod", "widgets.toys.example.com"))
		patient := eventtest.Start(t, kubestream.OfKinds(server.Config(), kubestream.Kinds{Names: []string{"widget", "secrets"}, KeepTrying: true},
			func(kind kube.Resource) stream.Pipeline[anyObject] {
				if kind.Kind == "Secret" {
					return nil
				}
				return kubestream.Pipeline(kube.HTTP[anyObject](server.Config(), kind, kube.Query{}))
			}))
		named.UntilOK()
		must.OK(t, server.Install(widgets))
		put(t, server, widget("v1", "w"), &corev1.Secret{ObjectMeta: configMap("prod", "s").ObjectMeta})
		untilKeys(named, "widgets.toys.example.com:prod/w")
		untilKeys(patient, "widgets.toys.example.com:prod/w")
	})
}

func TestAGroupThatDoesNotAnswerIsStaleAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := serve(t, &corev1.Pod{ObjectMeta: named("prod", "a")})
		must.OK(t, server.Install(widgets))
		must.OK(t, server.Install(kubetest.Resource{Group: "metrics.k8s.io", Kind: "PodMetrics"}))
		put(t, server, widget("v1", "w"))
		server.Inject(kubetest.Fault{Code: 503, Match: isAbout("metrics")})
		mend := server.Inject(kubetest.Fault{Effect: kubetest.Hang, Match: isAbout("toys")})

		eventtest.Start(t, ofKinds(server.Config(), "prod", "deploy,po")).UntilOK()
		r := eventtest.Start(t, ofKinds(server.Config(), "prod", "all"))
		if health := untilKeys(r, "pods:prod/a"); health.Of("toys.example.com").Err == nil {
			t.Errorf("got %v", health)
		}
		mend()
		r.UntilOK()

		// Only discovery fails now, so the watch goes on.
		server.Inject(kubetest.Fault{Code: 503, Match: func(r kubetest.Request) bool { return r.Path == "/apis/toys.example.com/v1" }})
		r.Quiet()
		if len(r.View) != 2 {
			t.Errorf("got %v", r.View)
		}
	})
}

func TestKindsComposeWithClustersNamespacesAndACheckpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		east, west := serve(t, configMap("prod", "a")), serve(t, configMap("dev", "b"))
		must.OK(t, west.Install(widgets))
		put(t, west, widget("v1", "w"))
		file := checkpoint.File(filepath.Join(t.TempDir(), "state"))
		run := func(want string) {
			t.Helper()
			saved := checkpoint.New(file, checkpoint.Options[anyObject]{ChangesOnly: true})
			all := kubestream.InClusters(map[string]*rest.Config{"east": east.Config(), "west": west.Config()}, func(cfg *rest.Config) stream.Pipeline[anyObject] {
				return kubestream.OfKinds(cfg, kubestream.Kinds{Names: []string{"cm", "all"}}, func(kind kube.Resource) stream.Pipeline[anyObject] {
					return kubestream.InNamespaces(cfg, kubestream.Namespaces{Names: []string{"dev", "prod"}}, func(namespace string) stream.Pipeline[anyObject] {
						return kubestream.Pipeline(kube.HTTP[anyObject](cfg, kind, kube.Query{Namespace: namespace}), kubestream.Options[anyObject]{Checkpoint: saved})
					})
				})
			})
			if got := changesOfOneRun(t, saved, all, 20*time.Second); got != want {
				t.Errorf("got  %s\nwant %s", got, want)
			}
		}
		run("added east/configmaps/prod:prod/a, added west/configmaps/dev:dev/b, added west/widgets.toys.example.com/prod:prod/w")
		run("")
		must.OK(t, west.Uninstall(widgets))
		put(t, east, &corev1.Pod{ObjectMeta: named("dev", "p")})
		run("added east/pods/dev:dev/p, deleted west/widgets.toys.example.com/prod:prod/w")
	})
}

func TestARestartKeepsTheVersionOfAKindAndTheObjectsOfAGroupThatIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, beta := serve(t), widgets
		beta.Version = "v1beta1"
		must.OK(t, server.Install(beta))
		put(t, server, widget("v1beta1", "w"))
		file := checkpoint.File(filepath.Join(t.TempDir(), "state"))
		run := func() string {
			saved := checkpoint.New(file, checkpoint.Options[anyObject]{ChangesOnly: true})
			return changesOfOneRun(t, saved, kubestream.InClusters(map[string]*rest.Config{"east": server.Config()}, func(cfg *rest.Config) stream.Pipeline[anyObject] {
				return ofKinds(cfg, "prod", "all", kubestream.Options[anyObject]{Checkpoint: saved})
			}), 20*time.Second)
		}
		run()

		mend := server.Inject(kubetest.Fault{Code: 503, Match: isAbout("toys")})
		if got := run(); got != "" {
			t.Errorf("while the group is down, got %q", got)
		}
		put(t, server, widget("v1beta1", "new"))
		time.AfterFunc(5*time.Second, mend)
		if got := run(); got != "added east/widgets.toys.example.com:prod/new" {
			t.Errorf("when it returns, got %q", got)
		}

		// The server prefers the version that was installed first. Its versions do not share their objects.
		must.OK(t, errors.Join(server.Uninstall(beta), server.Install(widgets), server.Install(beta)))
		put(t, server, widget("v1", "of-v1"), widget("v1beta1", "of-beta"))
		if got := run(); !strings.Contains(got, "of-beta") || strings.Contains(got, "of-v1") {
			t.Errorf("with a new preferred version, got %q", got)
		}
	})
}

// changesOfOneRun is for a synctest bubble.
func changesOfOneRun[T any](t *testing.T, saved *checkpoint.Checkpoint[T], p stream.Pipeline[T], length time.Duration) string {
	t.Helper()
	var changes []string
	ctx, cancel := context.WithTimeout(t.Context(), length)
	defer cancel()
	err := saved.Run(ctx, p, func(ev stream.Event[T]) error {
		if ev.Type.IsChange() {
			changes = append(changes, fmt.Sprint(ev.Type, " ", ev.Key))
		}
		return nil
	})
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
	slices.Sort(changes)
	return strings.Join(changes, ", ")
}
