package kubetest_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/queue"
	"github.com/kubestream/kubestream/stream/store"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

const copyFinalizer = "example.com/copy"

// runCopier keeps a Secret beside each ConfigMap, and removes it before the ConfigMap goes.
func runCopier(ctx context.Context, cfg *rest.Config, namespace string) error {
	client := corev1client.NewForConfigOrDie(cfg)
	configMaps, secrets := client.ConfigMaps(namespace), client.Secrets(namespace)
	var view store.Store[*corev1.ConfigMap]
	reconcile := func(ctx context.Context, key stream.Key) (err error) {
		cm, ok := view.Snapshot().Get(key)
		if !ok {
			return nil
		}
		switch cm = cm.DeepCopy(); {
		case cm.DeletionTimestamp != nil:
			if err = secrets.Delete(ctx, cm.Name, metav1.DeleteOptions{}); err == nil || apierrors.IsNotFound(err) {
				cm.Finalizers = slices.DeleteFunc(cm.Finalizers, func(f string) bool { return f == copyFinalizer })
				_, err = configMaps.Update(ctx, cm, metav1.UpdateOptions{})
			}
		case !slices.Contains(cm.Finalizers, copyFinalizer):
			cm.Finalizers = append(cm.Finalizers, copyFinalizer)
			_, err = configMaps.Update(ctx, cm, metav1.UpdateOptions{})
		default:
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: cm.Name}, StringData: cm.Data}
			if _, err = secrets.Create(ctx, secret, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
				_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
			}
		}
		return err
	}
	backend := kube.HTTP[*corev1.ConfigMap](cfg, kube.Resource{Version: "v1", Name: "configmaps"}, kube.Query{Namespace: namespace})
	q := queue.New("copier", reconcile, queue.Options{Logger: zap.NewNop()})
	return q.Run(ctx, queue.Keys(view.Track(kubestream.Pipeline(backend))))
}

// testCopier is the one test for both servers.
func testCopier(tb testing.TB, cfg *rest.Config, namespace string) {
	ctx, cancel := context.WithCancel(tb.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() {
		if err := runCopier(ctx, cfg, namespace); !errors.Is(err, context.Canceled) {
			tb.Errorf("the copier ended: %v", err)
		}
	})
	client := corev1client.NewForConfigOrDie(cfg)
	configMaps, secrets := client.ConfigMaps(namespace), client.Secrets(namespace)
	await := func(what string, holds func() bool) {
		err := wait.PollUntilContextTimeout(ctx, 2*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return holds(), nil })
		if err != nil {
			tb.Fatalf("waiting for %s: %v", what, err)
		}
	}
	copied := func(value string) func() bool {
		return func() bool {
			secret, err := secrets.Get(ctx, "a", metav1.GetOptions{})
			return err == nil && string(secret.Data["key"]) == value
		}
	}

	must.Get(configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Data: map[string]string{"key": "1"}}, metav1.CreateOptions{}))
	await("the copy", copied("1"))
	must.Get(configMaps.Patch(ctx, "a", types.MergePatchType, []byte(`{"data":{"key":"2"}}`), metav1.PatchOptions{}))
	await("the change", copied("2"))
	if err := configMaps.Delete(ctx, "a", metav1.DeleteOptions{}); err != nil {
		tb.Fatal(err)
	}
	await("the deletion", func() bool {
		_, err := configMaps.Get(ctx, "a", metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
	if _, err := secrets.Get(ctx, "a", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		tb.Errorf("the copy has outlived its ConfigMap: %v", err)
	}
}

func copierOnKubetest(tb testing.TB, faults ...kubetest.Fault) {
	server := must.Get(kubetest.NewServer(kubetest.Options{InMemory: true}))
	defer server.Close()
	for _, fault := range faults {
		server.Inject(fault)
	}
	testCopier(tb, server.Config(), "default")
}

func TestAReconcilerWithAFinalizerPassesOnBothServers(t *testing.T) {
	t.Run("real", func(t *testing.T) {
		cp := plane.Get(t)
		testCopier(t, cp.Config(), cp.Namespace(t))
	})
	t.Run("kubetest", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { copierOnKubetest(t) })
	})
	t.Run("kubetest with faults", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			copierOnKubetest(t,
				kubetest.Fault{Code: 409, Verb: kubetest.Update, Times: 2},
				kubetest.Fault{Effect: kubetest.LoseResponse, Verb: kubetest.Create, Resource: "secrets", Times: 1},
				kubetest.Fault{Effect: kubetest.LoseResponse, Verb: kubetest.Delete, Resource: "secrets", Times: 1},
			)
		})
	})
}

// BenchmarkReconciler times the whole test, in real time. Only "real-running" leaves out the server's start.
func BenchmarkReconciler(b *testing.B) {
	b.Run("kubetest", func(b *testing.B) {
		for b.Loop() {
			copierOnKubetest(b)
		}
	})
	b.Run("real", func(b *testing.B) {
		for b.Loop() {
			cp := controlplane.Start(b, controlplane.Options{})
			testCopier(b, cp.Config(), cp.Namespace(b))
			cp.KillAPIServer()
		}
	})
	b.Run("real-running", func(b *testing.B) {
		cp := plane.Get(b)
		for b.Loop() {
			testCopier(b, cp.Config(), cp.Namespace(b))
		}
	})
}
