package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap/zaptest"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubestream/kubestream/internal/rig/controlplane"
)

var plane controlplane.Shared

type planeRunner struct{ m *testing.M }

func (p planeRunner) Run() int { return plane.Run(p.m) }

func TestMain(m *testing.M) { goleak.VerifyTestMain(planeRunner{m}) }

// A rig is one node with a namespace and a folder of its own. It is also the provider:
// the folder, with a record of the calls.
type rig struct {
	*folder
	t    *testing.T
	cp   *controlplane.ControlPlane
	node string // and namespace
	pods corev1client.PodInterface
	stop func()

	// Hooks, to be set before start.
	onRequest func(req *http.Request, next http.RoundTripper) (*http.Response, error)
	onCall    func(call string) error

	mu    sync.Mutex
	calls []string
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{t: t, cp: plane.Get(t)}
	r.node = r.cp.Namespace(t)
	r.pods = corev1client.NewForConfigOrDie(r.cp.Config()).Pods(r.node)
	var err error
	r.folder, err = openFolder(t.TempDir(), zaptest.NewLogger(t))
	r.must(err)
	return r
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func (r *rig) start() *rig {
	cfg := r.cp.Config()
	if r.onRequest != nil {
		cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(req *http.Request) (*http.Response, error) { return r.onRequest(req, next) })
		})
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := runMirror(ctx, cfg, r.node, r, r.log); !errors.Is(err, context.Canceled) {
			r.t.Errorf("the mirror ended: %v", err)
		}
	})
	r.stop = func() {
		cancel()
		running.Wait()
	}
	r.t.Cleanup(r.stop)
	return r
}

func (r *rig) Create(ctx context.Context, p *corev1.Pod) error {
	return r.record(ctx, "create", r.folder.Create, p)
}

func (r *rig) Update(ctx context.Context, p *corev1.Pod) error {
	return r.record(ctx, "update", r.folder.Update, p)
}

func (r *rig) Delete(ctx context.Context, p *corev1.Pod) error {
	return r.record(ctx, "delete", r.folder.Delete, p)
}

func (r *rig) record(ctx context.Context, verb string, do func(context.Context, *corev1.Pod) error, p *corev1.Pod) error {
	call := verb + " " + p.Name
	if r.onCall != nil {
		if err := r.onCall(call); err != nil {
			return err
		}
	}
	err := do(ctx, p)
	if err == nil && !strings.HasPrefix(p.Name, "fence") {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.calls = append(r.calls, call)
	}
	return err
}

// expectCalls waits for these calls since the last time, in any order, and checks that
// there are no more by the time a later pod has been through the mirror.
func (r *rig) expectCalls(want ...string) {
	r.t.Helper()
	r.eventually(fmt.Sprint("the calls ", want), func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.calls) >= len(want)
	})
	fence := r.create(fmt.Sprint("fence", time.Now().UnixNano()))
	r.awaitHeld(fence)
	r.edit(fence.Name, func(p *corev1.Pod) { p.Status.Phase = corev1.PodRunning })
	r.awaitPhase(fence.Name, corev1.PodRunning)

	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.Sort(r.calls); !slices.Equal(r.calls, slices.Sorted(slices.Values(want))) {
		r.t.Fatalf("calls: %q, want %q", r.calls, want)
	}
	r.calls = nil
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (r *rig) create(name string, changes ...func(*corev1.Pod)) *corev1.Pod {
	r.t.Helper()
	p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}}
	p.Spec = corev1.PodSpec{NodeName: r.node, Containers: []corev1.Container{{Name: "app", Image: "app:1"}}}
	for _, change := range changes {
		change(p)
	}
	p, err := r.pods.Create(r.t.Context(), p, metav1.CreateOptions{})
	r.must(err)
	return p
}

func (r *rig) patch(name, patch string, subresource ...string) {
	r.t.Helper()
	_, err := r.pods.Patch(r.t.Context(), name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	r.must(err)
}

func (r *rig) forceDelete(name string) {
	r.t.Helper()
	r.must(r.pods.Delete(r.t.Context(), name, *metav1.NewDeleteOptions(0)))
}

// inCluster returns the pod, or nil.
func (r *rig) inCluster(name string) *corev1.Pod {
	p, err := r.pods.Get(context.Background(), name, metav1.GetOptions{})
	if err != nil {
		if !apierrors.IsNotFound(err) {
			r.t.Error(err)
		}
		return nil
	}
	return p
}

// inFolder returns the pod, or nil.
func (r *rig) inFolder(name string) *corev1.Pod {
	p, _ := r.read(r.file(name))
	return p
}

func (r *rig) file(name string) string {
	return fileName(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: r.node, Name: name}})
}

// edit plays whatever runs the provider's pods.
func (r *rig) edit(name string, change func(*corev1.Pod)) {
	r.t.Helper()
	p, err := r.read(r.file(name))
	r.must(err)
	change(p)
	r.must(r.write(p))
}

func (r *rig) writeFile(name, text string) {
	r.t.Helper()
	r.must(os.WriteFile(filepath.Join(r.dir, name), []byte(text), 0o600))
}

func (r *rig) awaitHeld(want *corev1.Pod) {
	r.t.Helper()
	r.eventually(want.Name+" in the folder", func() bool {
		p := r.inFolder(want.Name)
		return p != nil && p.UID == want.UID
	})
}

func (r *rig) awaitPhase(name string, phase corev1.PodPhase) {
	r.t.Helper()
	r.eventually(name+" to be "+string(phase), func() bool {
		p := r.inCluster(name)
		return p != nil && p.Status.Phase == phase
	})
}

func (r *rig) awaitGone(name string) {
	r.t.Helper()
	r.eventually(name+" to go", func() bool { return r.inCluster(name) == nil && r.inFolder(name) == nil })
}
