package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap/zaptest"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/controllertest"
)

func TestMain(m *testing.M) { controllertest.Main(m) }

// A rig is one node with a namespace and a folder of its own. It is also the provider:
// the folder, with a record of the calls.
type rig struct {
	*folder
	*controllertest.Rig
	node string

	// Hooks, to be set before start.
	onRequest controllertest.Interceptor
	onCall    func(call string) error

	mu    sync.Mutex
	calls []string
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{Rig: controllertest.New(t)}
	r.node = r.Namespace
	var err error
	r.folder, err = openFolder(t.TempDir(), zaptest.NewLogger(t))
	r.Must(err)
	return r
}

func (r *rig) start() *rig {
	r.Start(r.onRequest, func(ctx context.Context, cfg *rest.Config) error { return runMirror(ctx, cfg, r.node, r, r.log) })
	return r
}

func (r *rig) Pods() stream.Pipeline[*corev1.Pod] { return r.folder.Pods() }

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
	r.T.Helper()
	r.Eventually(fmt.Sprint("the calls ", want), func() bool {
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
	slices.Sort(r.calls)
	if !slices.Equal(r.calls, slices.Sorted(slices.Values(want))) {
		r.T.Fatalf("calls: %q, want %q", r.calls, want)
	}
	r.calls = nil
}

func (r *rig) create(name string, changes ...func(*corev1.Pod)) *corev1.Pod {
	r.T.Helper()
	p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}}
	p.Spec = corev1.PodSpec{NodeName: r.node, Containers: []corev1.Container{{Name: "app", Image: "app:1"}}}
	for _, change := range changes {
		change(p)
	}
	p, err := r.Rig.Pods.Create(r.T.Context(), p, metav1.CreateOptions{})
	r.Must(err)
	return p
}

func (r *rig) patch(name, patch string, subresource ...string) {
	r.T.Helper()
	r.PatchPod(name, types.StrategicMergePatchType, patch, subresource...)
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
	r.T.Helper()
	p, err := r.read(r.file(name))
	r.Must(err)
	change(p)
	r.Must(r.write(p))
}

func (r *rig) writeFile(name, text string) {
	r.T.Helper()
	r.Must(os.WriteFile(filepath.Join(r.dir, name), []byte(text), 0o600))
}

func (r *rig) awaitHeld(want *corev1.Pod) {
	r.T.Helper()
	r.Eventually(want.Name+" in the folder", func() bool {
		p := r.inFolder(want.Name)
		return p != nil && p.UID == want.UID
	})
}

func (r *rig) awaitPhase(name string, phase corev1.PodPhase) {
	r.T.Helper()
	r.Eventually(name+" to be "+string(phase), func() bool {
		p := r.FindPod(name)
		return p != nil && p.Status.Phase == phase
	})
}

func (r *rig) awaitGone(name string) {
	r.T.Helper()
	r.Eventually(name+" to go", func() bool { return r.FindPod(name) == nil && r.inFolder(name) == nil })
}
