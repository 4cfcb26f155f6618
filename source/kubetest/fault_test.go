package kubetest_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

var everything metav1.ListOptions

func TestCutsComeWhereTheyAreAskedFor(t *testing.T) {
	for name, c := range map[string]struct {
		fault  kubetest.Fault
		frames int
		tail   string // how the last frame starts
		broken bool
	}{
		"at once":          {fault: kubetest.Fault{Effect: kubetest.End}},
		"before the close": {fault: kubetest.Fault{Effect: kubetest.End, After: 3}, frames: 3},
		"abruptly":         {fault: kubetest.Fault{Effect: kubetest.Abort, After: 2}, frames: 2, broken: true},
		"inside an item":   {fault: kubetest.Fault{Effect: kubetest.End, After: 1, MidFrame: true}, frames: 1, tail: `{"type":"ADDED"`},
		"inside the close": {fault: kubetest.Fault{Effect: kubetest.Abort, After: 3, MidFrame: true}, frames: 3, tail: `{"type":"BOOKMARK"`, broken: true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
				r.put("a", "b", "c")
				r.Inject(c.fault)
				body := must.Get(r.client.RESTClient().Get().Resource("pods").Param("watch", "1").Param("allowWatchBookmarks", "1").Stream(t.Context()))
				defer body.Close()
				data, err := io.ReadAll(body)
				frames := strings.Split(string(data), "\n")
				tail := frames[len(frames)-1]
				equal(t, len(frames)-1, c.frames)
				equal(t, strings.HasPrefix(tail, c.tail) && (tail == "") == (c.tail == ""), true)
				equal(t, err != nil, c.broken)
				r.put("d")
				equal(t, r.list(everything), "broken")
			})
		})
	}
}

func TestAFaultOnOpenWatchesKeepsItsPlaceAmongTheWrites(t *testing.T) {
	for effect, want := range map[kubetest.Effect]string{kubetest.End: "+a@2 +b@3 EOF", kubetest.ErrorEvent: "+a@2 +b@3 !410 EOF"} {
		simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
			w := r.watch(from("1"))
			r.put("a")
			r.Inject(kubetest.Fault{Effect: effect, Code: 410, After: 1, Scope: kubetest.OpenRequests})
			r.put("b", "c")
			equal(t, drain(w), want)
			equal(t, drain(r.watch(from("3"))), "+c@4")
		})
	}
}

func TestAStalledWatchIsSilentButAlive(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		w := r.watch(from("1"))
		lift := r.Inject(kubetest.Fault{Effect: kubetest.Stall, Scope: kubetest.OpenConnections})
		r.put("a")
		time.Sleep(10 * time.Minute)
		equal(t, drain(w), "")
		r.reconnect()
		equal(t, r.list(everything), "a")
		lift()
		equal(t, drain(w), "+a@2 mark@2")

		r.Inject(kubetest.Fault{Effect: kubetest.Stall})
		r.put("b")
		time.Sleep(time.Hour)
		equal(t, drain(w), "")
		r.Inject(kubetest.Fault{Effect: kubetest.End, Scope: kubetest.OpenRequests})
		equal(t, drain(w), "EOF")
	})
}

func TestAListWaitsUntilItsFaultIsLifted(t *testing.T) {
	for code, fault := range map[int]kubetest.Fault{0: {Effect: kubetest.Hang}, 200: {Effect: kubetest.Stall, After: 1, MidFrame: true}} {
		simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
			r.put("a", "b")
			lift := r.Inject(fault)
			result := make(chan string, 1)
			go func() { result <- r.list(everything) }()
			time.Sleep(time.Hour)
			equal(t, len(result), 0)
			equal(t, r.Requests()[0].Code, code)
			lift()
			equal(t, <-result, "a b")
		})
	}
}

func TestOnlyPingsRevealABlackHole(t *testing.T) {
	for http1, want := range map[bool]string{false: "!500 EOF", true: ""} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, kubetest.Options{HTTP1: http1})
			w := r.watch(from("1"))
			synctest.Wait()
			r.BlackHole()
			r.put("a")
			time.Sleep(40 * time.Second)
			equal(t, drain(w), "")
			time.Sleep(time.Hour)
			equal(t, drain(w), want)
			equal(t, r.list(everything), "a")
		})
	}
}

func TestADownServerRefusesConnectionsAndComesBack(t *testing.T) {
	for _, inMemory := range []bool{false, true} {
		s := start(t, kubetest.Options{InMemory: inMemory})
		pods := corev1client.NewForConfigOrDie(s.Config()).Pods("")
		w := must.Get(pods.Watch(t.Context(), from("1")))
		s.Down()
		for e := range w.ResultChan() {
			equal(t, describe(e), "!500")
		}
		must.Get(s.Put(pod("a")))
		_, err := pods.List(t.Context(), everything)
		equal(t, utilnet.IsConnectionRefused(err), true)
		must.OK(t, s.Up())
		w = must.Get(pods.Watch(t.Context(), from("1")))
		equal(t, describe(<-w.ResultChan()), "+a@2")
		s.Disconnect()
		for e := range w.ResultChan() {
			equal(t, describe(e), "!500")
		}
		s.Close()
		equal(t, s.Up() != nil, true)
	}
}

// The handler races with the cut, so one round would prove little.
func TestADisconnectNeverLooksLikeTheEndOfAWatch(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		for range 25 {
			r.reconnect()
			body := must.Get(r.client.RESTClient().Get().Resource("pods").Param("watch", "true").Stream(t.Context()))
			synctest.Wait()
			r.Disconnect()
			_, err := io.Copy(io.Discard, body)
			_ = body.Close()
			if err == nil {
				t.Fatal("the watch ended in good order")
			}
		}
	})
}

func TestRefusalsHitOnlyTheRequestsTheyName(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		r.put("a", "b")
		r.Inject(kubetest.Fault{Namespace: "other"})
		r.Inject(kubetest.Fault{Resource: "secrets"})
		r.Inject(kubetest.Fault{Code: 403, Verb: kubetest.Watch})
		r.Inject(kubetest.Fault{Code: 429, RetryAfter: 1500 * time.Millisecond, Times: 2})
		r.Inject(kubetest.Fault{Times: 1})
		r.Inject(kubetest.Fault{Code: 410, Match: func(r kubetest.Request) bool { return r.Query.Has("continue") }})

		_, err := r.client.Pods("default").Watch(t.Context(), everything)
		equal(t, apierrors.IsForbidden(err), true)
		_, err = r.page(t.Context(), "default", everything)
		delay, _ := apierrors.SuggestsClientDelay(err)
		equal(t, delay, 2)
		for _, want := range []string{"429", "500", "a b"} {
			equal(t, r.list(everything), want)
		}
		first := must.Get(r.page(t.Context(), "default", metav1.ListOptions{Limit: 1}))
		equal(t, r.list(metav1.ListOptions{Continue: first.Continue}), "410")
	})
}

func TestAClientHonoursRetryAfter(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		r.Inject(kubetest.Fault{Code: 429, RetryAfter: 7 * time.Second, Times: 1})
		must.Get(r.client.Pods("prod").List(t.Context(), everything))
		log := r.Requests()
		equal(t, log[1].Time.Sub(log[0].Time), 7*time.Second)
		equal(t, log[1].Namespace+"/"+log[1].Resource, "prod/pods")
	})
}

func TestTheTokenCanChange(t *testing.T) {
	simulate(t, kubetest.Options{Token: "old"}, func(t *testing.T, r *rig) {
		r.put("a")
		equal(t, r.list(everything), "a")
		r.SetToken("new")
		equal(t, r.list(everything), "401")
		r.reconnect()
		equal(t, r.list(everything), "a")
	})
}

func TestDroppedEventsLeaveOnlyBookmarks(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		w := r.watch(from("1"))
		lift := r.Inject(kubetest.Fault{Effect: kubetest.Drop})
		r.put("a")
		time.Sleep(time.Minute)
		lift()
		equal(t, drain(w), "mark@2")
		r.put("b")
		equal(t, drain(w), "+b@3")
	})
}

func TestALaggingReplicaServesThePast(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		r.put("a", "b")
		lift := r.Inject(kubetest.Fault{Effect: kubetest.Lag, Behind: 1})
		behind, ahead := r.watch(from("2")), r.watch(from("3"))
		r.put("c")
		equal(t, r.list(from("3")), "504")
		equal(t, r.list(exactly("3")), "a b")
		r.Compact()
		equal(t, r.list(from("0")), "a")
		equal(t, r.list(everything), "a b c")
		time.Sleep(time.Minute)
		equal(t, drain(behind), "mark@2")
		equal(t, drain(ahead), "")
		lift()
		equal(t, drain(behind), "+b@3 +c@4")
		equal(t, drain(ahead), "+c@4")
	})
}

func TestARewindReusesVersionsWithoutAWord(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		backup := r.put("a")
		must.Get(r.Delete(pod("a")))
		cursor := r.put("lost")
		equal(t, r.list(exactly(cursor)), "lost")
		must.OK(t, r.Rewind(backup))
		r.reconnect()

		_, err := r.page(t.Context(), "default", from(cursor))
		equal(t, apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge), true)
		w := r.watch(from(cursor))
		time.Sleep(90 * time.Second)
		equal(t, r.put("b", "c"), cursor)
		r.put("d")
		equal(t, drain(w), "+d@5")
		equal(t, r.list(exactly(cursor)), "a b c")
	})
}

func TestACorruptObjectKeepsReadableMetadata(t *testing.T) {
	for _, field := range []string{"status.phase", "status.conditions", "spec.hostNetwork", "spec"} {
		simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
			must.Get(r.PutCorrupt(pod("a"), field))
			equal(t, r.list(everything), "broken")

			raw := must.Get(r.client.RESTClient().Get().UseProtobufAsDefault().Namespace("default").Resource("pods").Name("a").DoRaw(t.Context()))
			equal(t, must.Get(nameIn(raw)), "a")
			partial := metadata.NewForConfigOrDie(r.Config()).Resource(corev1.SchemeGroupVersion.WithResource("pods"))
			equal(t, must.Get(partial.List(t.Context(), everything)).Items[0].Name, "a")

			r.put("a")
			equal(t, r.list(everything), "a")
		})
	}
}

func nameIn(raw []byte) (string, error) {
	var partial metav1.PartialObjectMetadata
	if raw[0] == '{' {
		err := json.Unmarshal(raw, &partial)
		return partial.Name, err
	}
	var envelope runtime.Unknown
	err := errors.Join(envelope.Unmarshal(raw[4:]), partial.Unmarshal(envelope.Raw))
	return partial.Name, err
}

func TestCloseEndsRequestsThatHang(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, r *rig) {
		r.Inject(kubetest.Fault{Effect: kubetest.Hang})
		time.AfterFunc(time.Second, r.Close)
		_, err := r.page(t.Context(), "", everything)
		equal(t, err != nil && !errors.Is(err, context.Canceled), true)
	})
}
