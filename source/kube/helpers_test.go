package kube_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var pods = kube.Resource{Version: "v1", Name: "pods", Type: &corev1.Pod{}}

// serverWith has the pods p0 to p(n-1), in prod.
func serverWith(t *testing.T, n int) *kubetest.Server {
	t.Helper()
	server, err := kubetest.NewServer(kubetest.Options{})
	must.OK(t, err)
	t.Cleanup(server.Close)
	for i := range n {
		_, err := server.Put(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Namespace: "prod", Name: fmt.Sprint("p", i), UID: uuid.NewUUID(),
			ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "test"}},
		}})
		must.OK(t, err)
	}
	return server
}

func serverThat(t *testing.T, handle http.HandlerFunc) *rest.Config {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return &rest.Config{Host: server.URL}
}

func list[T any](ctx context.Context, b source.Backend[T]) (items []source.Item[T], err error) {
	_, err = b.List(ctx, source.ListRequest{}, func(item source.Item[T]) error {
		if item.Op == source.Put {
			items = append(items, item)
		}
		return nil
	})
	return items, err
}
