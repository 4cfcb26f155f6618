package kube_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
)

const emptyList = `{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"1"},"items":[]}`

func answerEmpty(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = fmt.Fprint(w, emptyList)
}

func TestAMistakeIsFatalAndNamedBeforeAnyRequest(t *testing.T) {
	type typo struct {
		Spek struct{} `json:"spek"`
	}
	cfg := serverThat(t, func(http.ResponseWriter, *http.Request) { t.Error("a request was made") })
	attempt := func(cfg *rest.Config, res kube.Resource, q kube.Query) error {
		_, err := list(t.Context(), kube.HTTP[struct{}](cfg, res, q))
		return err
	}
	_, typoErr := list(t.Context(), kube.HTTP[typo](cfg, pods, kube.Query{}))
	_, summaryErr := list(t.Context(), kube.HTTP[pod.Summary](cfg, kube.Resource{Version: "v1", Name: "pods"}, kube.Query{}))
	oldAutoscalers := kube.Resource{Group: "autoscaling", Version: "v1", Name: "horizontalpodautoscalers", Type: &autoscalingv2.HorizontalPodAutoscaler{}}
	for message, err := range map[string]error{
		`Pod has no field "spek"`:         typoErr,
		"use kubestream.Pods":             summaryErr,
		"names no server":                 attempt(nil, pods, kube.Query{}),
		"needs a Version and a Name":      attempt(cfg, kube.Resource{Name: "pods"}, kube.Query{}),
		`"pods/log" in the resource`:      attempt(cfg, kube.Resource{Version: "v1", Name: "pods/log"}, kube.Query{}),
		`".." in the namespace`:           attempt(cfg, pods, kube.Query{Namespace: ".."}),
		`label selector "a in" is not`:    attempt(cfg, pods, kube.Query{Labels: "a in"}),
		`field selector "a" is not`:       attempt(cfg, pods, kube.Query{Fields: "a"}),
		"there is no shard 3/3":           attempt(cfg, pods, kube.Query{Shard: kube.Shard{Index: 3, Count: 3}}),
		"is from autoscaling/v2, but the": attempt(cfg, oldAutoscalers, kube.Query{}),
	} {
		if source.ClassOf(err) != source.Fatal || !strings.Contains(err.Error(), message) {
			t.Errorf("got %v, want a fatal %q", err, message)
		}
	}
}

func TestTheTypeOfAnotherKindIsNotDecodedIntoNonsense(t *testing.T) {
	_, err := list(t.Context(), kube.HTTP[*corev1.Service](serverWith(t, 1).Config(), kube.Resource{Version: "v1", Name: "pods"}, kube.Query{}))
	if source.ClassOf(err) != source.Fatal || !strings.Contains(err.Error(), `of kind "Pod", not "Service"`) {
		t.Error(err)
	}
}

func TestTheWholeConfigIsUsed(t *testing.T) {
	var (
		seen  *http.Request
		dials atomic.Int32
	)
	proxy := serverThat(t, func(w http.ResponseWriter, r *http.Request) {
		seen = r
		answerEmpty(w)
	})
	cfg := &rest.Config{
		Host:        "http://127.0.0.1:1/clusters/a", // reached only through the proxy
		BearerToken: "token",
		Impersonate: rest.ImpersonationConfig{UserName: "someone"},
		Proxy:       func(*http.Request) (*url.URL, error) { return url.Parse(proxy.Host) },
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			dials.Add(1)
			return new(net.Dialer).DialContext(ctx, network, address)
		},
	}
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			r.Header.Set("X-Wrapped", "yes")
			return next.RoundTrip(r)
		})
	})
	_, err := list(t.Context(), kube.HTTP[struct{}](cfg, pods, kube.Query{Namespace: "a b?", Name: "x,y=z"}))
	must.OK(t, err)
	got := fmt.Sprint(seen.URL.EscapedPath(), " ", seen.URL.Query()["fieldSelector"], " ", dials.Load(), " ",
		seen.Header["Authorization"], seen.Header["Impersonate-User"], seen.Header["X-Wrapped"])
	if want := `/clusters/a/api/v1/namespaces/a%20b%3F/pods [metadata.name=x\,y\=z] 1 [Bearer token] [someone] [yes]`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestAnAnswerThatIsNoListIsClassedAndExplained(t *testing.T) {
	for _, test := range []struct {
		code                 int
		header, value, body  string
		class                source.Class
		message              string
		retryAfter           time.Duration
		matchesAPIErrorCheck func(error) bool
	}{
		{404, "Content-Type", "text/plain", "404 page not found", source.Refused, "no such resource", 0, apierrors.IsNotFound},
		{401, "Content-Type", "text/plain", "bad token s3cret\x1b[2J", source.Refused, `"bad token [hidden]\x1b[2J"`, 0, apierrors.IsUnauthorized},
		{429, "Retry-After", "7", "", source.Busy, "429 Too Many Requests", 7 * time.Second, apierrors.IsTooManyRequests},
		{502, "Content-Type", "text/html", "<html>", source.Busy, "502 Bad Gateway", 0, nil},
		{302, "Location", "/elsewhere", "", source.Refused, "302 Found", 0, nil},
		{200, "Content-Type", "text/html", "<html>", source.Refused, "may not be an API server", 0, nil},
		{200, "Content-Type", "application/json", "{}", source.Expired, "corrupt response", 0, nil},
	} {
		cfg := serverThat(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/elsewhere" {
				t.Error("the redirect was followed")
			}
			w.Header().Set(test.header, test.value)
			w.WriteHeader(test.code)
			_, _ = fmt.Fprint(w, test.body)
		})
		cfg.BearerToken = "s3cret"
		_, err := list(t.Context(), kube.HTTP[struct{}](cfg, pods, kube.Query{}))
		classed, ok := errors.AsType[*source.Error](err)
		if !ok || classed.Class != test.class || classed.RetryAfter != test.retryAfter || !strings.Contains(err.Error(), test.message) ||
			test.matchesAPIErrorCheck != nil && !test.matchesAPIErrorCheck(err) {
			t.Errorf("%d: got %#v: %v", test.code, classed, err)
		}
	}
}

func TestAnUntrustedServerIsRefused(t *testing.T) {
	cfg := serverWith(t, 0).Config()
	cfg.ServerName = "another.example"
	if _, err := list(t.Context(), kube.HTTP[struct{}](cfg, pods, kube.Query{})); source.ClassOf(err) != source.Refused {
		t.Error(err)
	}
}

func TestManagedFieldsAreOmittedOnRequest(t *testing.T) {
	cfg := serverWith(t, 1).Config()
	for _, omit := range []bool{false, true} {
		q := kube.Query{OmitManagedFields: omit}
		expectManagedFields(t, kube.HTTP[*corev1.Pod](cfg, pods, q), !omit)
		expectManagedFields(t, kube.HTTP[*unstructured.Unstructured](cfg, pods, q), !omit)
		expectManagedFields(t, kube.HTTP[*metav1.PartialObjectMetadata](cfg, pods, q), !omit)
	}
}

func expectManagedFields[T metav1.Object](t *testing.T, b source.Backend[T], want bool) {
	t.Helper()
	items, err := list(t.Context(), b)
	must.OK(t, err)
	if object := items[0].Object; object.GetName() != "p0" || (len(object.GetManagedFields()) > 0) != want {
		t.Errorf("%T: got %v", object, object)
	}
}

func TestMetadataOnlyIsAskedOfTheServer(t *testing.T) {
	server := serverWith(t, 1)
	_, err := list(t.Context(), kube.HTTP[*metav1.PartialObjectMetadata](server.Config(), pods, kube.Query{}))
	must.OK(t, err)
	if accept := server.Requests()[0].Accept; !strings.Contains(accept, "as=PartialObjectMetadataList") {
		t.Error(accept)
	}
}
