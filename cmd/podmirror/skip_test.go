package main

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream/source/kubetest"
)

// A real server refuses such a pod, so this test uses kubetest.
func TestAPodThatCannotBeDecodedStaysInTheProviderUntilItIsDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		succeed := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		server, err := kubetest.NewServer(kubetest.Options{InMemory: true, JSONOnly: true})
		succeed(err)
		defer server.Close()
		broken := &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "v1", "kind": "Pod",
			"metadata": map[string]any{"namespace": "prod", "name": "a"},
			"spec":     map[string]any{"nodeName": "edge", "containers": "none"},
		}}
		_, err = server.Put(broken)
		succeed(err)
		provider, err := openFolder(t.TempDir(), zap.NewNop())
		succeed(err)
		held := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "a", UID: "1"}}
		succeed(provider.write(held))

		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go func() { _ = runMirror(ctx, server.Config(), "edge", provider, zap.NewNop()) }()
		time.Sleep(10 * time.Second)
		_, err = provider.read(fileName(held))
		succeed(err)

		_, err = server.Delete(broken)
		succeed(err)
		time.Sleep(time.Minute)
		if _, err := provider.read(fileName(held)); err == nil {
			t.Error("the provider still holds a pod that has been deleted")
		}
	})
}
