package informer_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/contrib/informer"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	utilruntime.ErrorHandlers = nil // one of them sleeps by the real clock, which a bubble's is far behind
	os.Exit(m.Run())
}

// resync is never zero here, since client-go v0.34 would then wait on a channel from outside the bubble.
const resync = time.Hour

// A rig is a server in simulated time, and a record of what handlers were told.
type rig struct {
	*kubetest.Server
	t *testing.T

	mu     sync.Mutex
	calls  []string
	errors []error
}

// simulate also finds leaked goroutines, since a bubble waits for all of its own.
func simulate(t *testing.T, test func(*rig)) { simulateWith(t, kubetest.Options{}, test) }

func simulateWith(t *testing.T, opts kubetest.Options, test func(*rig)) {
	opts.InMemory = true
	synctest.Test(t, func(t *testing.T) {
		server, err := kubetest.NewServer(opts)
		r := &rig{Server: server, t: t}
		r.check(err)
		t.Cleanup(server.Close)
		test(r)
	})
}

// eachWay runs a test on an informer from a Source, and on one from a pipeline.
func eachWay(t *testing.T, test func(*rig, *informer.Informer)) {
	t.Run("source", func(t *testing.T) { simulate(t, func(r *rig) { test(r, r.source().New(resync, nil)) }) })
	t.Run("pipeline", func(t *testing.T) {
		simulate(t, func(r *rig) { test(r, informer.New(r.pipeline(kube.Query{}), resync, nil)) })
	})
}

func (r *rig) source() informer.Source {
	return informer.Source{Config: r.Config(), Resource: kube.ResourceOf(&corev1.Pod{})}
}

func (r *rig) pipeline(q kube.Query) stream.Pipeline[*corev1.Pod] {
	return kubestream.Pipeline(kube.HTTP[*corev1.Pod](r.Config(), kube.ResourceOf(&corev1.Pod{}), q))
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func pod(name, state string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: name, Labels: map[string]string{"state": state}}}
}

func (r *rig) put(pods ...*corev1.Pod) {
	r.t.Helper()
	for _, p := range pods {
		_, err := r.Put(p)
		r.check(err)
	}
}

func (r *rig) remove(name string) {
	r.t.Helper()
	_, err := r.Delete(pod(name, ""))
	r.check(err)
}

// relist makes every stream list again.
func (r *rig) relist() {
	r.Down()
	must.Get(r.Put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "moves-the-version", Labels: map[string]string{"at": r.Version()}}}))
	r.Expire()
	r.check(r.Up())
}

func (r *rig) note(verb string, object any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
		verb, object = "tombstone", tombstone.Obj
	}
	r.calls = append(r.calls, fmt.Sprintf("%s %s=%s", verb, object.(metav1.Object).GetName(), object.(metav1.Object).GetLabels()["state"]))
}

func (r *rig) listen(i cache.SharedIndexInformer) {
	r.t.Helper()
	_, err := i.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    func(object any, initial bool) { r.note(map[bool]string{true: "list", false: "add"}[initial], object) },
		UpdateFunc: func(_, object any) { r.note("update", object) },
		DeleteFunc: func(object any) { r.note("delete", object) },
	})
	r.check(err)
	r.check(i.SetWatchErrorHandler(func(reflector *cache.Reflector, err error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.errors = append(r.errors, fmt.Errorf("%s: %w", reflector.TypeDescription(), err))
	}))
}

func (r *rig) run(i *informer.Informer) {
	r.t.Helper()
	r.listen(i)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { i.RunWithContext(ctx) })
	r.t.Cleanup(func() {
		cancel()
		running.Wait()
	})
}

func (r *rig) clientset() kubernetes.Interface { return kubernetes.NewForConfigOrDie(r.Config()) }

type startable interface {
	Start(<-chan struct{})
	Shutdown()
}

func (r *rig) start(factory startable) {
	factory.Start(r.t.Context().Done())
	r.t.Cleanup(factory.Shutdown)
}

func (r *rig) runReflector(reflector *cache.Reflector) {
	var running sync.WaitGroup
	running.Go(func() { reflector.RunWithContext(r.t.Context()) })
	r.t.Cleanup(running.Wait)
}

// expect lets any backoff pass, and checks the handler's calls since the last time.
func (r *rig) expect(calls string) {
	r.t.Helper()
	time.Sleep(2 * time.Minute)
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := strings.Join(r.calls, ", "); got != calls {
		r.t.Fatalf("the handler got %q, want %q; errors: %v", got, calls, r.errors)
	}
	r.calls = nil
}

// expectError returns the first error since the last time that mentions text.
func (r *rig) expectError(text string) error {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, err := range r.errors {
		if strings.Contains(err.Error(), text) {
			r.errors = nil
			return err
		}
	}
	r.t.Fatalf("the watch error handler got %v, want %q", r.errors, text)
	return nil
}
