package model_test

import (
	"flag"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"net/http"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream/pod"
)

var httpHistories = flag.Int("http-histories", 100, "how many histories to run over HTTP")

func TestHistoriesOverHTTPAndInShardsKeepTheContract(t *testing.T) {
	explore(t, *httpHistories, overHTTP)
}

// A cluster is a kubetest server of pods, and its model. Each origin is one shard.
type cluster struct {
	*kubetest.Server
	*history
	pods  [len(keys)]object
	lifts []func()

	storeLost bool
}

// overHTTP plays one history through the real backend, its decoder and its connections.
func overHTTP(rng *rand.Rand) error {
	lists := pick(rng, []kubetest.StreamingLists{
		kubetest.StreamingListsOn, kubetest.StreamingListsOn, kubetest.StreamingListsOn, kubetest.StreamingListsOff, kubetest.StreamingListsOff,
		kubetest.StreamingListsFail, kubetest.StreamingListsUnfinished, kubetest.StreamingListsLag, kubetest.StreamingListsEmpty,
	})
	server, err := kubetest.NewServer(kubetest.Options{
		InMemory: true, HTTP1: rng.IntN(3) == 0, JSONOnly: rng.IntN(3) == 0,
		BookmarkInterval: pick(rng, []time.Duration{0, -1, 5 * time.Second}),
		StreamingLists:   lists,
	})
	if err != nil {
		return err
	}
	defer server.Close()

	h := newHistory(rng, newPlan(rng))
	c := &cluster{Server: server, history: h}
	for _, origin := range h.plan.origins {
		h.truths[origin] = &truth{shaken: lists == kubetest.StreamingListsLag}
	}
	h.exact = func(string) bool { return false }
	h.open = func(index int) source.Backend[pod.Summary] {
		return kubestream.Pods(server.Config(), kube.Query{Shard: kube.Shard{Index: index, Count: len(h.plan.origins)}})
	}
	c.commit(-1, func() error { return nil })
	for range rng.IntN(7) {
		c.write()
	}

	h.start()
	for steps := 20 + rng.IntN(40); steps > 0 && !h.fail(nil); steps-- {
		switch n := rng.IntN(100); {
		case n < 45:
			c.write()
		case n < 57:
			c.shake()
		case n < 65:
			c.recover()
		case n < 73:
			h.disturb()
		default:
			h.sleep(time.Duration(rng.Int64N(int64(pick(rng, []time.Duration{time.Second, 3 * time.Second, stallTimeout})))))
		}
	}
	c.recover()
	if c.storeLost {
		h.sleep(3 * stallTimeout) // only the health check finds that, and it takes longer than a stall
	}
	h.converge()
	h.stop()
	return h.verdict()
}

// commit makes a change that uses up a version. The model is locked meanwhile, since a reader may hear of it at once.
func (c *cluster) commit(slot int, change func() error) {
	for _, origin := range c.plan.origins {
		c.truths[origin].mu.Lock()
		defer c.truths[origin].mu.Unlock()
	}
	c.fail(change())
	cursor := c.Version()
	version, err := strconv.Atoi(cursor)
	c.fail(err)
	for index, origin := range c.plan.origins {
		var o object
		if slot >= 0 && (len(c.plan.origins) == 1 || inFirstHalf(c.pods[slot].uid) == (index == 0)) {
			o = c.pods[slot]
		}
		c.truths[origin].record(cursor, version, slot, o)
	}
}

// inFirstHalf reports whether the object with this UID belongs to shard 0 of 2.
func inFirstHalf(uid string) bool {
	hash := fnv.New64a()
	hash.Write([]byte(uid))
	return hash.Sum64() < 1<<63
}

func (c *cluster) write() {
	slot := c.rng.IntN(len(keys))
	was := c.pods[slot]
	is := mutate(c.rng, was, "u"+c.Version())
	if was.uid != "" && was.uid != is.uid {
		c.pods[slot] = object{}
		c.commit(slot, func() error {
			_, err := c.Delete(podOf(slot, was))
			return err
		})
	}
	c.pods[slot] = is
	if is.uid == "" {
		return
	}
	c.commit(slot, func() (err error) {
		if is.broken {
			_, err = c.PutCorrupt(podOf(slot, is), "status.phase")
		} else {
			_, err = c.Put(podOf(slot, is))
		}
		return err
	})
}

func podOf(slot int, o object) *corev1.Pod {
	ready := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse}
	if o.ready {
		ready.Status = corev1.ConditionTrue
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: keys[slot].Namespace, Name: keys[slot].Name, UID: types.UID(o.uid)},
		Spec:       corev1.PodSpec{NodeName: o.node},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning, PodIP: o.ip.String(), Conditions: []corev1.PodCondition{ready}},
	}
}

func (c *cluster) shake() {
	for _, t := range c.truths {
		t.mu.Lock()
		t.shaken = true
		t.mu.Unlock()
	}
	var what string
	switch n := c.rng.IntN(13); {
	case n == 10: // This and the next are never lifted: the stream must find its own way out.
		what, c.storeLost = "the replica loses its store", true
		c.Inject(kubetest.Fault{Effect: kubetest.LoseStore, Scope: kubetest.OpenConnections})
	case n == 11:
		what = "old cursors are refused"
		c.commit(-1, func() error {
			c.Compact()
			return nil
		})
		present := c.Version()
		c.Inject(kubetest.Fault{Effect: pick(c.rng, []kubetest.Effect{kubetest.Refuse, kubetest.End, kubetest.Abort}), Match: func(req kubetest.Request) bool {
			order, err := kube.CompareCursors(req.Query.Get("resourceVersion"), present)
			return req.Verb == kubetest.Watch && err == nil && order < 0
		}})
	case n < 1:
		what = "down"
		c.Down()
		c.lifts = append(c.lifts, func() { c.fail(c.Up()) })
	case n < 2:
		what = "black hole"
		c.BlackHole()
	case n < 4:
		what = "restart"
		c.commit(-1, func() error {
			c.Compact()
			return nil
		})
		c.Disconnect()
	default:
		fault := pick(c.rng, []kubetest.Fault{
			{Code: http.StatusTooManyRequests, RetryAfter: 2 * time.Second},
			{Code: http.StatusForbidden, Verb: kubetest.Watch},
			{Code: http.StatusGone, Verb: kubetest.Watch},
			{Effect: kubetest.ErrorEvent, Code: http.StatusGone},
			{Effect: kubetest.Hang}, {Effect: kubetest.Stall}, {Effect: kubetest.End}, {Effect: kubetest.Abort},
			{Effect: kubetest.Lag, Behind: 3},
			{Effect: kubetest.Boot}, {Effect: kubetest.HoldHeaders}, {Effect: kubetest.Buffer}, {Effect: kubetest.LoopPages},
			{Effect: kubetest.CutAfter, Duration: stallTimeout / 4}, {Effect: kubetest.CutIdle, Duration: stallTimeout / 2},
			{Effect: kubetest.Slow, BytesPerSecond: 2000},
		})
		fault.After, fault.MidFrame, fault.Times = c.rng.IntN(4), c.rng.IntN(2) == 0, c.rng.IntN(3)
		what = fmt.Sprintf("%+v", fault)
		c.lifts = append(c.lifts, c.Inject(fault))
	}
	c.note(line{who: "server", what: what})
}

func (c *cluster) recover() {
	for _, lift := range c.lifts {
		lift()
	}
	c.lifts = nil
	c.note(line{who: "server", what: "recovers"})
}
