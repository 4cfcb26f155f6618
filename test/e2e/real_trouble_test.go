package e2e_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestARealServerThatShedsListsDelaysNoChange(t *testing.T) {
	c := realCluster(t)
	c.run("a")
	c.LetNobodyFollow(t, c.query.Namespace)
	r := c.follow(c.NobodyConfig(), podOptions{StallTimeout: 5 * time.Second})
	r.changesUntil(stream.Listed)

	lift := c.ShedLists(t, c.query.Namespace)
	for deadline := time.Now().Add(patience); !apierrors.IsTooManyRequests(r.Stats().Health.Err); {
		if time.Now().After(deadline) {
			t.Fatalf("the stream is not stale for a 429: %v", r.stales)
		}
		r.during(100 * time.Millisecond)
	}
	c.remove("a")
	equal(t, "changes", spell(r.changesUntil(stream.Filtered)), "deleted a (filtered)")

	lift()
	r.changesUntil(stream.Resumed)
}

// Events have no watch cache, so etcd replays them and the server filters them. A second without a match is no evidence.
func TestRealSyncedFollowsTheReplayOfEvents(t *testing.T) {
	c := realCluster(t)
	events := corev1client.NewForConfigOrDie(c.Config()).Events(c.query.Namespace)
	create := func(name, about string) {
		must.Get(events.Create(t.Context(), &corev1.Event{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Message: strings.Repeat("m", 200),
			InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: c.query.Namespace, Name: about},
		}, metav1.CreateOptions{}))
	}
	proxy, cfg := c.proxied()
	shut := gate(cfg)
	query := kube.Query{Namespace: c.query.Namespace, Fields: "involvedObject.name=mine"}
	r := read(t, kubestream.Watch[*corev1.Event](t.Context(), cfg, kube.ResourceOf(&corev1.Event{}), query))
	r.expect("synced (listed)")
	shut.Store(true)
	proxy.Disconnect()
	r.expect("stale")

	var writers sync.WaitGroup
	for writer := range 10 {
		writers.Go(func() {
			for i := range 100 {
				create(fmt.Sprint("e-", writer, "-", i), "other")
			}
		})
	}
	writers.Wait()
	create("last", "mine")
	create("after", "other") // so that the watch never shows the server's version
	shut.Store(false)
	// Only a list can show that the replay is over, however long that takes.
	r.expect("added last, synced (listed)")
}

// The health check of a quiet resource relies on this: the cache fetches etcd's version when it is asked for a newer one than it has.
func TestTheRealCacheOfAQuietResourceIsNotTakenForFrozen(t *testing.T) {
	c := realCluster(t)
	var (
		mu    sync.Mutex
		codes []int
	)
	cfg := c.Config()
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if query := req.URL.Query(); err == nil && query.Has("resourceVersionMatch") && !query.Has("watch") {
				mu.Lock()
				defer mu.Unlock()
				codes = append(codes, resp.StatusCode)
			}
			return resp, err
		})
	})
	r := c.follow(cfg, podOptions{StallTimeout: 6 * time.Second})
	r.changesUntil(stream.Listed)
	answers := func() []int {
		mu.Lock()
		defer mu.Unlock()
		return codes
	}
	for i := 0; len(answers()) < 2 && i < 300; i++ {
		must.Get(c.configMaps.Create(t.Context(), configMap(fmt.Sprint("other-", i), "1"), metav1.CreateOptions{}))
		r.during(200 * time.Millisecond)
	}
	equal(t, "the answers of the cache", fmt.Sprint(answers()), "[200 200]")
}
