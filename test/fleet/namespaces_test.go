package fleet_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/derive"
	"github.com/kubestream/kubestream/stream/probe"
	"github.com/kubestream/kubestream/stream/queue"
	"github.com/kubestream/kubestream/stream/store"
	"github.com/kubestream/kubestream/test/rig/eventtest"
	"github.com/kubestream/kubestream/test/rig/must"
)

// forEachSet runs a test on the namespaces "good" and "bad", chosen in each way. Both have the ConfigMap "c".
func forEachSet(t *testing.T, test func(*testing.T, *kubetest.Server, kubestream.Namespaces)) {
	for how, set := range map[string]kubestream.Namespaces{"names": {Names: []string{"good", "bad"}}, "labels": tenants} {
		t.Run(how, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(t, serve(t, tenant("good"), tenant("bad"), configMap("good", "c"), configMap("bad", "c")), set)
			})
		})
	}
}

// handledBy runs a queue, and returns a function that gives the keys that it has handled so far.
func handledBy(t *testing.T, inputs ...queue.Input) func() string {
	var (
		mu   sync.Mutex
		keys []string
	)
	q := queue.New("test", func(_ context.Context, key stream.Key) error {
		mu.Lock()
		defer mu.Unlock()
		keys = append(keys, key.String())
		return nil
	}, queue.Options{Logger: zap.NewNop()})
	background(t, func(ctx context.Context) error { return q.Run(ctx, inputs...) })
	must.OK(t, q.UntilHandled(t.Context()))
	return func() string {
		settle()
		mu.Lock()
		defer mu.Unlock()
		return strings.Join(keys, " ")
	}
}

func TestOneForbiddenNamespaceAtTheStartDoesNotStopAQueue(t *testing.T) {
	for _, keepTrying := range []bool{false, true} {
		forEachSet(t, func(t *testing.T, server *kubetest.Server, set kubestream.Namespaces) {
			allow := server.Inject(kubetest.Fault{Code: 403, Namespace: "bad"})
			handled := handledBy(t, queue.Keys(inNamespaces(server.Config(), set, &corev1.ConfigMap{}, kubestream.Options[name]{KeepTrying: keepTrying})))
			if got := handled(); got != "good:good/c" {
				t.Errorf("handled %q", got)
			}
			allow()
			if got := handled(); got != "good:good/c bad:bad/c" {
				t.Errorf("with the rights, handled %q", got)
			}
		})
	}
}

// Its handler would find no Secret in that namespace, and take it for deleted.
func TestAKeyWaitsUntilEveryInputHasListedItsNamespace(t *testing.T) {
	forEachSet(t, func(t *testing.T, server *kubetest.Server, set kubestream.Namespaces) {
		allow := server.Inject(kubetest.Fault{Code: 403, Namespace: "bad", Resource: "secrets"})
		handled := handledBy(t, queue.Keys(inNamespaces(server.Config(), set, &corev1.ConfigMap{})), queue.Keys(inNamespaces(server.Config(), set, &corev1.Secret{})))
		if got := handled(); got != "good:good/c" {
			t.Errorf("handled %q", got)
		}
		allow()
		if got := handled(); got != "good:good/c bad:bad/c" {
			t.Errorf("with the rights, handled %q", got)
		}
	})
}

func TestAStoreTellsUnknownFromAbsentWithoutOrigins(t *testing.T) {
	forEachSet(t, func(t *testing.T, server *kubetest.Server, set kubestream.Namespaces) {
		allow := server.Inject(kubetest.Fault{Code: 403, Namespace: "bad"})
		s := storeOf(t, inNamespaces(server.Config(), set, &corev1.ConfigMap{}))
		must.OK(t, store.UntilUsable(t.Context(), s))
		for key, want := range map[stream.Key]error{
			{Namespace: "good", Name: "c"}:                nil,
			{Origin: "bad", Namespace: "good", Name: "c"}: nil, // as WithNamespace makes it
			{Namespace: "good", Name: "other"}:            store.ErrNotFound,
			{Namespace: "elsewhere", Name: "c"}:           store.ErrNotFound,
			{Namespace: "bad", Name: "c"}:                 store.ErrUnknown,
			{Origin: "bad", Namespace: "bad", Name: "c"}:  store.ErrUnknown,
		} {
			_, found := s.Snapshot().Get(key)
			if _, err := s.Snapshot().Find(key); !errors.Is(err, want) || found != (want == nil) || errors.Is(want, store.ErrUnknown) != apierrors.IsForbidden(err) {
				t.Errorf("%v: got %t and %v, want %v", key, found, err, want)
			}
		}

		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if err := store.UntilSynced(ctx, s); !apierrors.IsForbidden(err) {
			t.Errorf("the wait for all members gives %v", err)
		}
		allow()
		must.OK(t, store.UntilSynced(t.Context(), s))
	})
}

func TestAKeyWithoutItsOriginIsFoundInAMergeMadeByHand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := serve(t, configMap("prod", "c")).Config()
		s := storeOf(t, stream.Merge(map[string]stream.Pipeline[name]{
			"one": namesOf(cfg, &corev1.ConfigMap{}, kube.Query{Namespace: "prod"}),
			"two": namesOf(cfg, &corev1.ConfigMap{}, kube.Query{Namespace: "dev"}),
		}))
		must.OK(t, store.UntilSynced(t.Context(), s))
		if _, ok := s.Snapshot().Get(stream.Key{Namespace: "prod", Name: "c"}); !ok {
			t.Error("a store of two namespaces does not find prod/c")
		}
	})
}

func TestTheProbeStaysReadyWhileSomeMemberWorks(t *testing.T) {
	forEachSet(t, func(t *testing.T, server *kubetest.Server, set kubestream.Namespaces) {
		allow := server.Inject(kubetest.Fault{Code: 403, Resource: "configmaps"})
		server.Inject(kubetest.Fault{Code: 403, Namespace: "bad"})
		var monitor stream.Monitor
		s := storeOf(t, stream.Observe(inNamespaces(server.Config(), set, &corev1.ConfigMap{}), &monitor))
		handler := probe.Ready(5*time.Minute, monitor.Stats)
		expect := func(code int, text string) {
			t.Helper()
			settle()
			answer := httptest.NewRecorder()
			handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/", nil))
			if answer.Code != code || !strings.Contains(answer.Body.String(), text) {
				t.Errorf("got %d %q, want %d %q", answer.Code, answer.Body, code, text)
			}
		}
		expect(503, "not synced yet (0 of 2 members ok)")
		if health := s.Snapshot().Health(); health.Usable() || health.Err == nil {
			t.Errorf("no member works, and the health is %v", health)
		}
		allow()
		time.Sleep(time.Hour)
		expect(200, "ok in part (1 of 2 members ok)")
		server.Down()
		expect(200, "within the grace period (0 of 2 members ok)")
		expect(503, "stale")
	})
}

func TestAMistakeIsAPromptErrorEvenBesideAForbiddenMember(t *testing.T) {
	for _, q := range []kube.Query{{Labels: "a=("}, {Fields: "spec.nothing=x"}} {
		forEachSet(t, func(t *testing.T, server *kubetest.Server, set kubestream.Namespaces) {
			server.Inject(kubetest.Fault{Code: 403, Namespace: "bad"})
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			err := kubestream.InNamespaces(server.Config(), set, func(namespace string) stream.Pipeline[name] {
				return namesOf(server.Config(), &corev1.ConfigMap{}, kube.Query{Namespace: namespace, Labels: q.Labels, Fields: q.Fields})
			}).Each(ctx, func(stream.Event[name]) error { return nil })
			if err == nil || ctx.Err() != nil {
				t.Errorf("%+v gives %v", q, err)
			}
		})
	}
}

func TestAWrongSetOfNamespacesIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := serve(t).Config()
		for _, set := range []kubestream.Namespaces{{}, {Names: []string{"a"}, Labels: "b"}, {Names: []string{""}}, {Names: []string{"a,b"}}, {Labels: "a=("}} {
			if err := eventtest.Start(t, inNamespaces(cfg, set, &corev1.ConfigMap{})).End(); err == nil {
				t.Errorf("%+v is accepted", set)
			}
		}
	})
}

// A namespace joins with rights to ConfigMaps but not to Secrets. Each retry used to announce and withdraw its ConfigMaps.
func TestAnUnchangedConfigMapDoesNotFlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := serve(t, configMap("late", "c"))
		server.Inject(kubetest.Fault{Code: 403, Resource: "secrets"})
		cfg := server.Config()
		r := eventtest.Start(t, kubestream.InNamespaces(cfg, tenants, func(namespace string) stream.Pipeline[name] {
			return stream.Merge(map[string]stream.Pipeline[name]{
				"cm":     namesOf(cfg, &corev1.ConfigMap{}, kube.Query{Namespace: namespace}),
				"secret": namesOf(cfg, &corev1.Secret{}, kube.Query{Namespace: namespace}),
			})
		}))
		r.UntilOK()
		put(t, server, tenant("late"))
		r.Until(func(ev stream.Event[name]) bool {
			return ev.Health.Of("late/cm").OK() && ev.Health.Of("late/secret").Err != nil
		})
		r.Quiet()
		if _, ok := r.View["late/cm:late/c"]; !ok {
			t.Errorf("the view is %v", r.View)
		}
	})
}

func TestAJoinFindsAClusterScopedObjectFromAKeyOfANamespace(t *testing.T) {
	forEachSet(t, func(t *testing.T, server *kubetest.Server, set kubestream.Namespaces) {
		put(t, server, &corev1.Node{ObjectMeta: named("", "n1")})
		nodes := derive.From(namesOf(server.Config(), &corev1.Node{}, kube.Query{}))
		s := storeOf(t, derive.Map(derive.From(inNamespaces(server.Config(), set, &corev1.ConfigMap{})), func(c *derive.Context, key stream.Key, _ name) (name, bool) {
			_, err := nodes.Get(c, key.WithNamespace("").WithName("n1"))
			return name{}, err == nil
		}))
		settle()
		if s.Snapshot().Len() != 2 {
			t.Errorf("%d of 2 rows have found the node", s.Snapshot().Len())
		}
	})
}
