package fleet_test

import (
	"context"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/store"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

var plane controlplane.Shared

func TestMain(m *testing.M) { os.Exit(plane.Run(m)) }

// name is the state of an object of which only the key matters.
type name = struct{}

var tenants = kubestream.Namespaces{Labels: "tenant"}

// serve is for a synctest bubble.
func serve(t *testing.T, objects ...runtime.Object) *kubetest.Server {
	t.Helper()
	server, err := kubetest.NewServer(kubetest.Options{InMemory: true})
	must.OK(t, err)
	t.Cleanup(server.Close)
	put(t, server, objects...)
	return server
}

func put(t *testing.T, server *kubetest.Server, objects ...runtime.Object) {
	t.Helper()
	for _, object := range objects {
		_, err := server.Put(object)
		must.OK(t, err)
	}
}

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

func tenant(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"tenant": "yes"}}}
}

func configMap(namespace, name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: named(namespace, name)}
}

func namesOf(cfg *rest.Config, kind runtime.Object, q kube.Query, options ...kubestream.Options[name]) stream.Pipeline[name] {
	return kubestream.Pipeline(kube.HTTP[name](cfg, kube.ResourceOf(kind), q), options...)
}

func inNamespaces(cfg *rest.Config, set kubestream.Namespaces, kind runtime.Object, options ...kubestream.Options[name]) stream.Pipeline[name] {
	return kubestream.InNamespaces(cfg, set, func(namespace string) stream.Pipeline[name] {
		return namesOf(cfg, kind, kube.Query{Namespace: namespace}, options...)
	})
}

// background calls run until the test ends.
func background(t *testing.T, run func(context.Context) error) {
	done := make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		if err := run(t.Context()); t.Context().Err() == nil {
			t.Errorf("it has ended: %v", err)
		}
	}()
}

func storeOf[T any](t *testing.T, p stream.Pipeline[T]) *store.Store[T] {
	s := new(store.Store[T])
	background(t, func(ctx context.Context) error { return s.Run(ctx, p) })
	return s
}

// settle outlasts the longest delay between two retries. It is for a synctest bubble.
func settle() { time.Sleep(3 * time.Minute) }
