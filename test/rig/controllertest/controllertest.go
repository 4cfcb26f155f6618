// Package controllertest runs a sample controller against a real API server, or kubetest. It is for tests only.
package controllertest

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/test/rig/controlplane"
)

// patience allows for a very loaded machine.
const patience = 2 * time.Minute

var plane controlplane.Shared

// Main is the TestMain of a controller. Its tests share one control plane, and must leave no goroutine running.
func Main(m *testing.M) { goleak.VerifyTestMain(withPlane{m}) }

type withPlane struct{ m *testing.M }

func (w withPlane) Run() int { return plane.Run(w.m) }

// A Rig is one test's namespace. The test plays the user and the kubelet there.
type Rig struct {
	T         *testing.T
	Plane     *controlplane.ControlPlane
	Namespace string
	Core      corev1client.CoreV1Interface
	Pods      corev1client.PodInterface

	// Stop ends the controller that Start started, and waits for it. The end of the test does so too.
	Stop func()
}

// New makes a namespace, or skips the test if there is no control plane.
func New(t *testing.T) *Rig {
	r := &Rig{T: t, Plane: plane.Get(t)}
	r.Namespace, r.Core = r.Plane.Namespace(t), corev1client.NewForConfigOrDie(r.Plane.Config())
	r.Pods = r.Core.Pods(r.Namespace)
	return r
}

// An Interceptor sees each request of a controller, and may send it on through next.
type Interceptor func(req *http.Request, next http.RoundTripper) (*http.Response, error)

type transport struct {
	intercept Interceptor
	next      http.RoundTripper
}

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.intercept(req, t.next)
}

// Start runs a controller, which must not end until it is stopped. Intercept may be nil.
func (r *Rig) Start(intercept Interceptor, controller func(context.Context, *rest.Config) error) {
	cfg := r.Plane.Config()
	if intercept != nil {
		cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return transport{intercept, next} })
	}
	r.start(func(ctx context.Context) {
		if err := controller(ctx, cfg); !errors.Is(err, context.Canceled) {
			r.T.Errorf("the controller ended: %v", err)
		}
	})
}

// StartCommand runs a controller's command line against the rig's server. When it is stopped, it must exit with 0.
func (r *Rig) StartCommand(run func(ctx context.Context, args []string, stderr io.Writer) int, args ...string) {
	r.start(func(ctx context.Context) {
		if status := run(ctx, append(args, "--kubeconfig", r.Plane.Kubeconfig()), io.Discard); status != 0 {
			r.T.Errorf("the command exited with %d", status)
		}
	})
}

func (r *Rig) start(run func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	r.Stop = func() {
		cancel()
		running.Wait()
	}
	r.T.Cleanup(r.Stop)
}

// Must ends the test if there is an error.
func (r *Rig) Must(err error) {
	r.T.Helper()
	if err != nil {
		r.T.Fatal(err)
	}
}

// Eventually waits until holds returns true.
func (r *Rig) Eventually(what string, holds func() bool) {
	r.T.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.T.Fatalf("gave up waiting for %s", what)
		}
	}
}

// PatchPod applies a patch to a pod, or to one of its subresources.
func (r *Rig) PatchPod(name string, kind types.PatchType, patch string, subresource ...string) {
	r.T.Helper()
	_, err := r.Pods.Patch(r.T.Context(), name, kind, []byte(patch), metav1.PatchOptions{}, subresource...)
	r.Must(err)
}

// ForceDelete removes a pod without waiting for a kubelet.
func (r *Rig) ForceDelete(name string) {
	r.T.Helper()
	r.Must(r.Pods.Delete(r.T.Context(), name, *metav1.NewDeleteOptions(0)))
}

// FindPod returns the pod as the server has it, or nil if there is none.
func (r *Rig) FindPod(name string) *corev1.Pod {
	p, err := r.Pods.Get(context.Background(), name, metav1.GetOptions{})
	if err != nil {
		if !apierrors.IsNotFound(err) {
			r.T.Error(err)
		}
		return nil
	}
	return p
}
