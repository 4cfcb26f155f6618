package main

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
		server, err := kubetest.NewServer(kubetest.Options{InMemory: true})
		succeed(err)
		defer server.Close()
		broken := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "a"}, Spec: corev1.PodSpec{NodeName: "edge"}}
		_, err = server.PutCorrupt(broken, "status.phase")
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
