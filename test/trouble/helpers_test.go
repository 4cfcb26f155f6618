package trouble_test

import (
	"net/http"
	"testing"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// newServer is for a synctest bubble.
func newServer(t *testing.T) *kubetest.Server {
	server := must.Get(kubetest.NewServer(kubetest.Options{InMemory: true}))
	t.Cleanup(server.Close)
	return server
}

// until reads up to the next event of one type. It reports false if none comes within a simulated minute.
func until[T any](s *stream.Stream[T], want stream.Type) (stream.Event[T], bool) {
	for limit := time.After(time.Minute); ; {
		select {
		case ev, open := <-s.Events():
			if !open || ev.Type == want {
				return ev, open
			}
		case <-limit:
			return stream.Event[T]{}, false
		}
	}
}

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

func configMap(name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: named("default", name), Data: map[string]string{"k": value}}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func webPod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: named("prod", name),
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
	}
}

// markersFor returns the markers of a span of simulated time.
func markersFor[T any](s *stream.Stream[T], span time.Duration) (markers []stream.Event[T]) {
	for end := time.After(span); ; {
		select {
		case ev := <-s.Events():
			if ev.Type.IsMarker() {
				markers = append(markers, ev)
			}
		case <-end:
			return markers
		}
	}
}
