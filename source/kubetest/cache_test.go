package kubetest_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

// pastTheCache lists the present state of the store: no cache is as old as version zero.
var pastTheCache = exactly("00")

// oneKey narrows a list to one name.
func oneKey(name string, opts metav1.ListOptions) metav1.ListOptions {
	opts.FieldSelector = "metadata.name=" + name
	return opts
}

// storeHead asks for the store's version, and fails if that is below the one given.
func storeHead(atLeast string) metav1.ListOptions {
	return oneKey("absent", metav1.ListOptions{ResourceVersion: atLeast, Limit: 1})
}

// restorable is a server whose store can be restored while it runs.
type restorable struct {
	config  *rest.Config
	ns      string
	put     func(name string) (version string)
	backup  func() (restore func())
	restart func()
}

func TestARestoreUnderTheRealServerLeavesItsCacheWrong(t *testing.T) {
	cp := plane.Get(t)
	// The next test that needs the server starts it again, with a cache that is right.
	t.Cleanup(cp.KillAPIServer)
	ns := cp.Namespace(t)
	testRestore(t, restorable{
		config: cp.Config(), ns: ns,
		put: func(name string) string {
			return must.Get(corev1client.NewForConfigOrDie(cp.Config()).ConfigMaps(ns).Create(t.Context(), configMap(ns, name), metav1.CreateOptions{})).ResourceVersion
		},
		backup: func() func() {
			backup := cp.Backup(t)
			return func() { cp.RestoreEtcd(t, backup) }
		},
		restart: func() { cp.KillAPIServer(); cp.StartAPIServer(t) },
	})
}

func TestRewindQuietlyLeavesTheCacheWrong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, kubetest.Options{InMemory: true})
		testRestore(t, restorable{
			config: s.Config(), ns: "default",
			put: func(name string) string { return must.Get(s.Put(configMap("default", name))) },
			backup: func() func() {
				version := s.Version()
				return func() { must.OK(t, s.RewindQuietly(version)) }
			},
			restart: func() { s.Down(); must.OK(t, s.Up()) },
		})
	})
}

func configMap(namespace, name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"name": name}}}
}

func number(version string) int { return must.Get(strconv.Atoi(version)) }

func testRestore(t *testing.T, s restorable) {
	client := corev1client.NewForConfigOrDie(s.config).ConfigMaps(s.ns)
	// list leaves out the objects that only use up versions.
	list := func(opts metav1.ListOptions) string {
		opts.LabelSelector = "name in (kept, lost, missed, late)"
		l, err := client.List(t.Context(), opts)
		if apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) {
			return "too large"
		} else if err != nil {
			return err.Error()
		}
		var names []string
		for _, item := range l.Items {
			names = append(names, item.Name)
		}
		return strings.Join(names, " ")
	}
	next := func(w watch.Interface) string {
		for e := range w.ResultChan() {
			if name, _, _ := strings.Cut(describe(e), "@"); name != "mark" {
				return name
			}
		}
		return "EOF"
	}

	s.put("kept")
	restore := s.backup()
	// The real server writes by itself too, which must not close the gap.
	for i := range 100 {
		s.put(fmt.Sprint("before-", i))
	}
	cursor := s.put("lost")
	equal(t, list(from(cursor)), "kept lost")
	w := must.Get(client.Watch(t.Context(), metav1.ListOptions{ResourceVersion: cursor, TimeoutSeconds: new(int64(180))}))
	defer w.Stop()
	restore()
	missed := s.put("missed")

	for name, opts := range map[string]metav1.ListOptions{
		"consistent": {}, "any version": from("0"), "not older": from(cursor), "exact": exactly(cursor),
		"a version and a limit": {ResourceVersion: cursor, Limit: 500},
	} {
		equal(t, name+": "+list(opts), name+": kept lost")
	}
	equal(t, list(oneKey("lost", metav1.ListOptions{Limit: 1})), "lost")
	first := must.Get(client.List(t.Context(), metav1.ListOptions{ResourceVersion: cursor, Limit: 1}))
	equal(t, list(metav1.ListOptions{Continue: first.Continue}), "kept lost")
	opts := streamingList()
	opts.LabelSelector = "name in (lost, missed)"
	streamed := must.Get(client.Watch(t.Context(), opts))
	equal(t, next(streamed)+" "+next(streamed), "+lost listed")
	streamed.Stop()

	equal(t, list(storeHead(cursor)), "too large")
	equal(t, list(oneKey("lost", exactly(cursor))), "too large")
	head := number(must.Get(client.List(t.Context(), storeHead("1"))).ResourceVersion)
	equal(t, number(missed) <= head && head < number(cursor), true)
	equal(t, list(pastTheCache), "kept missed")
	_, err := client.Get(t.Context(), "lost", metav1.GetOptions{})
	equal(t, apierrors.IsNotFound(err), true)
	equal(t, must.Get(client.Get(t.Context(), "lost", metav1.GetOptions{ResourceVersion: "0"})).Name, "lost")

	// Once the store has overtaken the cache, events flow again, and no version shows the damage.
	reached := number(must.Get(client.List(t.Context(), from("0"))).ResourceVersion)
	for i := 0; head < reached; i++ {
		head = number(s.put(fmt.Sprint("after-", i)))
	}
	late := s.put("late")
	for name := ""; name != "+late"; {
		if name = next(w); name != "+late" && !strings.HasPrefix(name, "+after-") {
			t.Fatalf("the watch gave %s", name)
		}
	}
	equal(t, list(storeHead(late)), "")
	equal(t, list(metav1.ListOptions{}), "kept late lost")
	equal(t, list(exactly(late)), "kept late lost")
	equal(t, list(pastTheCache), "kept late missed")
	equal(t, list(oneKey("lost", exactly(late))), "")
	equal(t, list(oneKey("missed", exactly(late))), "missed")

	s.restart()
	client = corev1client.NewForConfigOrDie(s.config).ConfigMaps(s.ns)
	equal(t, list(metav1.ListOptions{}), "kept late missed")
}

func TestTheCacheLacksADroppedWriteUntilARestart(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		before := r.put("ghost")
		lift := r.Inject(kubetest.Fault{Effect: kubetest.Drop, Resource: "pods"})
		must.Get(r.Delete(pod("ghost")))
		cursor := r.put("missed")
		lift()
		must.OK(t, r.Up())
		equal(t, r.list(everything), "ghost")
		equal(t, r.list(exactly(cursor)), "ghost")
		equal(t, drain(r.watch(streamingList())), "+ghost@2 listed@4")
		equal(t, r.list(pastTheCache), "missed")
		equal(t, r.list(oneKey("missed", exactly(cursor))), "missed")
		w := r.watch(from(before))
		r.put("missed")
		equal(t, drain(w), "+missed@5")

		r.Down()
		must.OK(t, r.Up())
		r.reconnect()
		equal(t, r.list(everything), "missed")
		equal(t, drain(r.watch(from(cursor))), "!410 EOF")
	})
}

func TestADropOnOpenWatchesSparesTheCache(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		w := r.watch(from("1"))
		r.Inject(kubetest.Fault{Effect: kubetest.Drop, Scope: kubetest.OpenRequests})
		r.put("a")
		equal(t, drain(w), "")
		equal(t, r.list(everything), "a")
	})
}

func TestOnlyTheCacheAnswersWithoutTheStore(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		cursor := r.put("a")
		r.Inject(kubetest.Fault{Effect: kubetest.LoseStore})
		equal(t, r.list(from(cursor)), "a")
		equal(t, r.list(exactly(cursor)), "a")
		for _, opts := range []metav1.ListOptions{everything, storeHead(cursor), pastTheCache, oneKey("a", exactly(cursor))} {
			began := time.Now()
			equal(t, r.list(opts), "504")
			equal(t, time.Since(began), time.Minute)
		}
	})
}

func TestAGzippedStreamingListDeliversEachEventAtOnce(t *testing.T) {
	simulate(t, kubetest.Options{GzipStreamingLists: true}, func(t *testing.T, r *rig) {
		r.put("a")
		w := r.watch(streamingList())
		equal(t, drain(w), "+a@2 listed@2")
		r.put("b")
		equal(t, drain(w), "+b@3")
		for query, want := range map[string]bool{streamed: true, "watch=1&resourceVersion=2": false} {
			summary := answer(t.Context(), r.Config(), "/api/v1/pods?"+query)
			equal(t, strings.HasPrefix(summary, fmt.Sprint(http.StatusOK, " application/json gzip=", want)), true)
		}
	})
}
