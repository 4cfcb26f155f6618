package e2e_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
)

// A script answers a fake clientset's lists and watches as a test tells it to.
type script struct {
	mu       sync.Mutex
	pods     []corev1.Pod
	version  int
	openings []opening // how the next watches begin
	watcher  *watch.RaceFreeFakeWatcher
	from     []string // the version that each watch asked for
}

// An opening is the answer to one Watch.
type opening func() (*watch.RaceFreeFakeWatcher, error)

var errGone = apierrors.NewResourceExpired("too old resource version")

func goneOnOpening() (*watch.RaceFreeFakeWatcher, error) { return nil, errGone }
func networkError() (*watch.RaceFreeFakeWatcher, error)  { return nil, errors.New("connection refused") }

func goneAsEvent() (*watch.RaceFreeFakeWatcher, error) {
	w := watch.NewRaceFreeFake()
	w.Error(&errGone.ErrStatus)
	return w, nil
}

// unfinished follows the pods that have not finished, starting with these.
func unfinished(t *testing.T, pods ...*corev1.Pod) (*script, *reader[*corev1.Pod]) {
	s := &script{}
	s.store(pods...)
	clientset := fake.NewClientset()
	clientset.PrependReactor("list", "pods", s.list)
	clientset.PrependWatchReactor("pods", s.watch)
	all := kubestream.Pipeline(kube.Typed[*corev1.Pod](clientset.CoreV1().Pods("default"), kube.Query{}))
	return s, read(t, stream.Filter(all, pod.IsUnfinished).Start(t.Context()))
}

func (s *script) list(clienttesting.Action) (bool, runtime.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return true, &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(s.version)}, Items: slices.Clone(s.pods)}, nil
}

func (s *script) watch(action clienttesting.Action) (bool, watch.Interface, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.from = append(s.from, action.(clienttesting.WatchAction).GetWatchRestrictions().ResourceVersion)
	s.watcher = watch.NewRaceFreeFake()
	if len(s.openings) > 0 {
		var err error
		s.watcher, err = s.openings[0]()
		if s.openings = s.openings[1:]; err != nil {
			return true, nil, err
		}
	}
	return true, s.watcher, nil
}

// store sets what the next list shows. No watch hears of it.
func (s *script) store(pods ...*corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version += 10
	s.pods = nil
	for _, p := range pods {
		s.pods = append(s.pods, *p)
	}
}

func (s *script) send(kind watch.EventType, p *corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version++
	p = p.DeepCopy()
	p.ResourceVersion = strconv.Itoa(s.version)
	s.watcher.Action(kind, p)
}

func (s *script) closeWatch(then ...opening) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.openings = then
	s.watcher.Stop()
}

func podIn(phase corev1.PodPhase, name, ip string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Status: corev1.PodStatus{Phase: phase, PodIP: ip}}
}

func TestAnEmptyListGivesOnlySynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := unfinished(t)
		equal(t, "events", spell(r.during(time.Hour)), "synced (listed)")
	})
}

func TestRunningPodsAreAnnouncedAndFinishedOnesNever(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, r := unfinished(t, readyPod("ready", "10.0.0.1"), podIn(corev1.PodRunning, "unready", "10.0.0.2"),
			podIn(corev1.PodSucceeded, "done", ""), podIn(corev1.PodFailed, "failed", ""))
		r.expect("added ready, added unready, synced (listed)")
		s.send(watch.Added, podIn(corev1.PodFailed, "stillborn", ""))
		s.send(watch.Modified, podIn(corev1.PodSucceeded, "done", "10.0.0.3"))
		s.send(watch.Deleted, podIn(corev1.PodFailed, "failed", ""))
		r.quietFor(time.Minute)
	})
}

func TestAPendingPodIsModifiedWhenItGetsAnAddressAndWhenItTurnsReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, r := unfinished(t)
		r.expect("synced (listed)")
		s.send(watch.Added, podIn(corev1.PodPending, "a", ""))
		s.send(watch.Modified, podIn(corev1.PodPending, "a", "10.0.0.1"))
		s.send(watch.Modified, readyPod("a", "10.0.0.1"))
		events := r.expect("added a, modified a, modified a")
		equal(t, "the old address", events[1].Old.Status.PodIP, "")
		equal(t, "the new address", events[1].Object.Status.PodIP, "10.0.0.1")
		equal(t, "ready before and after", fmt.Sprint(pod.IsReady(events[2].Old), pod.IsReady(events[2].Object)), "false true")
	})
}

func TestAWatchThatClosesIsReopenedFromItsLastEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, r := unfinished(t)
		r.expect("synced (listed)")
		s.send(watch.Added, readyPod("a", "10.0.0.1"))
		s.closeWatch(func() (*watch.RaceFreeFakeWatcher, error) {
			w := watch.NewRaceFreeFake()
			w.Add(readyPod("b", "10.0.0.2"))
			return w, nil
		})
		equal(t, "events", spell(r.during(time.Minute)), "added a, added b")
		r.Close()
		equal(t, "the versions watched from", strings.Join(s.from, " "), "10 11")
	})
}

func TestA410LeadsToARelistThatInfersAMissedDeleteOnce(t *testing.T) {
	for name, openings := range map[string][]opening{
		"on opening":                         {goneOnOpening},
		"as an event":                        {goneAsEvent},
		"on opening, then as an event":       {goneOnOpening, goneAsEvent},
		"as an event, then on opening":       {goneAsEvent, goneOnOpening},
		"on opening, after a network error":  {networkError, goneOnOpening},
		"as an event, after a network error": {networkError, goneAsEvent},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				kept := readyPod("kept", "10.0.0.1")
				s, r := unfinished(t, kept, readyPod("gone", "10.0.0.2"))
				r.expect("added gone, added kept, synced (listed)")
				s.store(kept)
				s.closeWatch(openings...)
				events := r.during(time.Minute)
				equal(t, "the first event", events[0].Type, stream.Stale)
				equal(t, "the last event", events[len(events)-1].String(), "synced (listed)")
				if equal(t, "changes", spell(changes(events)), "deleted gone (missed)"); !t.Failed() {
					equal(t, "the address", changes(events)[0].Object.Status.PodIP, "10.0.0.2")
				}

				s.send(watch.Modified, podIn(corev1.PodFailed, "gone", ""))
				s.send(watch.Deleted, podIn(corev1.PodFailed, "gone", ""))
				s.send(watch.Added, readyPod("new", "10.0.0.3"))
				equal(t, "later events", spell(r.during(time.Minute)), "added new")
			})
		})
	}
}

func TestARelistReportsOnlyThePodsThatChangedInTheGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, r := unfinished(t, readyPod("same", "10.0.0.1"), podIn(corev1.PodRunning, "warming", "10.0.0.2"), readyPod("failing", "10.0.0.3"))
		r.expect("added failing, added same, added warming, synced (listed)")
		s.store(readyPod("same", "10.0.0.1"), readyPod("warming", "10.0.0.2"), podIn(corev1.PodFailed, "failing", ""))
		s.closeWatch(goneOnOpening)
		equal(t, "events", spell(r.during(time.Minute)), "stale, deleted failing (filtered), modified warming, synced (listed)")
	})
}

func TestAPlainFakeClientsetWorksAndStaysQuiet(t *testing.T) {
	labelled := func(name, app string) *corev1.Pod {
		p := readyPod(name, "10.0.0.1")
		p.Labels = map[string]string{"app": app}
		return p
	}
	synctest.Test(t, func(t *testing.T) {
		ctx, clientset := t.Context(), fake.NewClientset(labelled("a", "web"), labelled("db", "db"))
		pods := clientset.CoreV1().Pods("default")
		follow := func(q kube.Query) *reader[*corev1.Pod] {
			return read(t, pod.Ready(kubestream.Pipeline(kube.Typed[*corev1.Pod](pods, q))).Start(ctx))
		}
		web, named := follow(kube.Query{Labels: "app=web"}), follow(kube.Query{Name: "db"})
		web.expect("added a, synced (listed)")
		named.expect("added db, synced (listed)")
		calls := len(clientset.Actions())
		web.quietFor(6 * time.Hour)
		equal(t, "calls in six quiet hours", len(clientset.Actions()), calls)

		must.Get(pods.Create(ctx, labelled("b", "web"), metav1.CreateOptions{}))
		must.Get(pods.Create(ctx, labelled("cache", "cache"), metav1.CreateOptions{}))
		moved := labelled("b", "web")
		moved.Status.PodIP = "10.0.0.2"
		must.Get(pods.Update(ctx, moved, metav1.UpdateOptions{}))
		must.Get(pods.Update(ctx, labelled("a", "old"), metav1.UpdateOptions{}))
		must.Get(pods.Update(ctx, labelled("db", "web"), metav1.UpdateOptions{}))
		must.OK(t, pods.Delete(ctx, "b", metav1.DeleteOptions{}))
		equal(t, "by label", spell(web.during(time.Hour)), "added b, modified b, deleted a (removed), added db, deleted b (removed)")
		equal(t, "by name", spell(named.during(time.Hour)), "modified db")
	})
}
