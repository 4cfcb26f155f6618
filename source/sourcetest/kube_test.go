package sourcetest_test

import (
	"context"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/test/rig/controlplane"
)

var plane controlplane.Shared

func TestMain(m *testing.M) { os.Exit(plane.Run(m)) }

// A cluster is one namespace of ConfigMaps.
type cluster struct {
	config    *rest.Config
	namespace string
	put       func(context.Context, *corev1.ConfigMap) error
	delete    func(context.Context, *corev1.ConfigMap) error
	compact   func(context.Context) error
}

func fakeCluster(opts kubetest.Options) func(*testing.T) cluster {
	return func(t *testing.T) cluster {
		server, err := kubetest.NewServer(opts)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(server.Close)
		return cluster{
			config: server.Config(), namespace: "test",
			put: func(_ context.Context, cm *corev1.ConfigMap) error {
				_, err := server.Put(cm)
				return err
			},
			delete: func(_ context.Context, cm *corev1.ConfigMap) error {
				_, err := server.Delete(cm)
				return err
			},
			compact: func(context.Context) error {
				server.Compact()
				return nil
			},
		}
	}
}

// realCluster cannot compact, since the server's cache would go on serving the old versions.
func realCluster(t *testing.T) cluster {
	cp := plane.Get(t)
	namespace := cp.Namespace(t)
	client := corev1client.NewForConfigOrDie(cp.Config()).ConfigMaps(namespace)
	return cluster{
		config: cp.Config(), namespace: namespace,
		put: func(ctx context.Context, cm *corev1.ConfigMap) error {
			_, err := client.Update(ctx, cm, metav1.UpdateOptions{})
			if apierrors.IsNotFound(err) {
				_, err = client.Create(ctx, cm, metav1.CreateOptions{})
			}
			return err
		},
		delete: func(ctx context.Context, cm *corev1.ConfigMap) error {
			return client.Delete(ctx, cm.Name, metav1.DeleteOptions{})
		},
	}
}

func harness[T any](c cluster, open func(*rest.Config, kube.Query) source.Backend[T], value func(T) string) sourcetest.Harness[T] {
	return sourcetest.Harness[T]{
		Put: func(ctx context.Context, o sourcetest.Object) error {
			return c.put(ctx, &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Namespace: c.namespace, Name: o.Name, Labels: map[string]string{"group": o.Group}},
				Data:       map[string]string{"value": o.Value},
			})
		},
		Delete: func(ctx context.Context, name string) error {
			return c.delete(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: c.namespace, Name: name}})
		},
		Open: func(groups ...string) source.Backend[T] {
			q := kube.Query{Namespace: c.namespace}
			if len(groups) > 0 {
				q.Labels = "group in (" + strings.Join(groups, ",") + ")"
			}
			return open(c.config, q)
		},
		Value: value, Compact: c.compact,
	}
}

func suite[T any](t *testing.T, name string, newCluster func(*testing.T) cluster, open func(*rest.Config, kube.Query) source.Backend[T], value func(T) string) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		sourcetest.Run(t, func(t *testing.T) sourcetest.Harness[T] { return harness(newCluster(t), open, value) })
	})
}

type justData struct {
	Data map[string]string `json:"data"`
}

func ofWhole(cm *corev1.ConfigMap) string { return cm.Data["value"] }
func ofStruct(cm justData) string         { return cm.Data["value"] }

func ofUnstructured(u *unstructured.Unstructured) string {
	value, _, _ := unstructured.NestedString(u.Object, "data", "value")
	return value
}

func withType[T any](cfg *rest.Config, q kube.Query) source.Backend[T] {
	return kube.HTTP[T](cfg, kube.Resource{Version: "v1", Name: "configmaps", Type: &corev1.ConfigMap{}}, q)
}

func withoutType[T any](cfg *rest.Config, q kube.Query) source.Backend[T] {
	return kube.HTTP[T](cfg, kube.Resource{Version: "v1", Name: "configmaps"}, q)
}

func typedClient(cfg *rest.Config, q kube.Query) source.Backend[*corev1.ConfigMap] {
	return kube.Typed[*corev1.ConfigMap](corev1client.NewForConfigOrDie(cfg).ConfigMaps(q.Namespace), q)
}

func dynamicClient(cfg *rest.Config, q kube.Query) source.Backend[*unstructured.Unstructured] {
	configMaps := dynamic.NewForConfigOrDie(cfg).Resource(corev1.SchemeGroupVersion.WithResource("configmaps"))
	return kube.Typed[*unstructured.Unstructured](configMaps.Namespace(q.Namespace), q)
}

func TestEveryBackendPassesTheSuiteOnKubetest(t *testing.T) {
	t.Parallel()
	usual, jsonOnly := fakeCluster(kubetest.Options{}), fakeCluster(kubetest.Options{JSONOnly: true})
	suite(t, "whole objects from protobuf", usual, withType[*corev1.ConfigMap], ofWhole)
	suite(t, "whole objects from JSON", jsonOnly, withType[*corev1.ConfigMap], ofWhole)
	suite(t, "a struct from protobuf", usual, withType[justData], ofStruct)
	suite(t, "a struct from JSON", usual, withoutType[justData], ofStruct)
	suite(t, "unstructured", usual, withoutType[*unstructured.Unstructured], ofUnstructured)
	suite(t, "a typed client", usual, typedClient, ofWhole)
	suite(t, "the dynamic client", usual, dynamicClient, ofUnstructured)
	t.Run("a projection", func(t *testing.T) {
		t.Parallel()
		sourcetest.Run(t, func(t *testing.T) sourcetest.Harness[string] {
			return projected(harness(usual(t), withType[justData], ofStruct))
		})
	})
}

func TestEveryBackendPassesTheSuiteOnTheRealServer(t *testing.T) {
	t.Parallel()
	plane.Get(t)
	suite(t, "a struct from protobuf", realCluster, withType[justData], ofStruct)
	suite(t, "unstructured", realCluster, withoutType[*unstructured.Unstructured], ofUnstructured)
	suite(t, "a typed client", realCluster, typedClient, ofWhole)
	suite(t, "the dynamic client", realCluster, dynamicClient, ofUnstructured)
}
