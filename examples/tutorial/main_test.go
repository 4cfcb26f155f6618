package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source/kubetest"
)

// startAPIServer starts an API server that has no objects.
func startAPIServer(t *testing.T) *kubetest.Server {
	api, err := kubetest.NewServer(kubetest.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(api.Close)
	return api
}

// startPod starts a web server that answers with its name, and adds it to the Service prod/web.
// The function that it returns makes the pod ready or unready.
func startPod(t *testing.T, api *kubetest.Server, name string) (setReady func(bool)) {
	pod := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, name)
	}))
	t.Cleanup(pod.Close)
	at := netip.MustParseAddrPort(pod.Listener.Addr().String())

	setReady = func(ready bool) {
		_, err := api.Put(&discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: "prod",
				Name:      "web-" + name,
				Labels:    map[string]string{discoveryv1.LabelServiceName: "web"},
			},
			AddressType: discoveryv1.AddressTypeIPv4,
			Ports:       []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(at.Port()))}},
			Endpoints: []discoveryv1.Endpoint{{
				Addresses:  []string{at.Addr().String()},
				Conditions: discoveryv1.EndpointConditions{Ready: &ready},
			}},
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	setReady(true)
	return setReady
}

// get sends one request to the balancer, and returns the body of the answer.
func get(balancer http.Handler, path string) string {
	answer := httptest.NewRecorder()
	balancer.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, path, nil))
	return answer.Body.String()
}

// whoAnswers sends four requests, and returns the names of the pods that have answered, sorted.
func whoAnswers(balancer http.Handler) string {
	names := []string{get(balancer, "/"), get(balancer, "/"), get(balancer, "/"), get(balancer, "/")}
	slices.Sort(names)
	return strings.Join(names, " ")
}

// await calls observe until its result contains want. A change takes a moment to reach the balancer.
func await(t *testing.T, want string, observe func() string) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for got := observe(); !strings.Contains(got, want); got = observe() {
		if time.Now().After(deadline) {
			t.Fatalf("got %q, want %q", got, want)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func TestOnlyReadyPodsGetRequests(t *testing.T) {
	api := startAPIServer(t)
	setReadyA := startPod(t, api, "a")
	startPod(t, api, "b")
	balancer := newBalancer(t.Context(), api.Config(), "prod", "web", "http")
	answers := func() string { return whoAnswers(balancer) }

	await(t, "a a b b", answers)
	setReadyA(false)
	await(t, "b b b b", answers)
	setReadyA(true)
	await(t, "a a b b", answers)
}

func TestTrafficOutlastsTheAPIServer(t *testing.T) {
	api := startAPIServer(t)
	setReadyA := startPod(t, api, "a")
	startPod(t, api, "b")
	balancer := newBalancer(t.Context(), api.Config(), "prod", "web", "http")
	answers := func() string { return whoAnswers(balancer) }
	health := func() string { return get(balancer, "/readyz") }
	await(t, "stream 1: ok", health)

	// The balancer knows that it has lost the server, and keeps the pods that it had.
	api.Down()
	await(t, "stream 1: stale", health)
	setReadyA(false)
	await(t, "a a b b", answers)

	// When the server is back, the balancer learns what it has missed.
	if err := api.Up(); err != nil {
		t.Fatal(err)
	}
	await(t, "b b b b", answers)
	await(t, "stream 1: ok", health)
}
