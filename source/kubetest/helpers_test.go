package kubetest_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

var plane controlplane.Shared

func TestMain(m *testing.M) {
	code := plane.Run(m)
	if err := goleak.Find(); code == 0 && err != nil {
		fmt.Println(err)
		code = 1
	}
	os.Exit(code)
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func start(t *testing.T, opts kubetest.Options) *kubetest.Server {
	t.Helper()
	s := must.Get(kubetest.NewServer(opts))
	t.Cleanup(s.Close)
	return s
}

func pod(name string, labels ...string) *corev1.Pod {
	p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, Labels: map[string]string{}}}
	for _, label := range labels {
		p.Labels[label] = "yes"
	}
	return p
}

var widgets = kubetest.Resource{Group: "example.com", Kind: "Widget", ShortNames: []string{"wg"}}

func widget(namespace string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "example.com/v1", "kind": "Widget",
		"metadata": map[string]any{"namespace": namespace, "name": "a"},
		"spec":     map[string]any{"size": int64(1)},
	}}
}

// rig is a server in simulated time with an ordinary client that does not retry.
type rig struct {
	*kubetest.Server
	t      *testing.T
	client *corev1client.CoreV1Client
}

// simulate runs a test on both formats and both versions of HTTP.
func simulate(t *testing.T, opts kubetest.Options, test func(t *testing.T, r *rig)) {
	t.Helper()
	for _, opts.JSONOnly = range []bool{false, true} {
		for _, opts.HTTP1 = range []bool{false, true} {
			t.Run(fmt.Sprintf("json=%t,http1=%t", opts.JSONOnly, opts.HTTP1), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { test(t, newRig(t, opts)) })
			})
		}
	}
}

func newRig(t *testing.T, opts kubetest.Options) *rig {
	t.Helper()
	opts.InMemory = true
	r := &rig{Server: start(t, opts), t: t}
	r.reconnect()
	return r
}

func (r *rig) reconnect() { r.client = corev1client.NewForConfigOrDie(r.Config()) }

func (r *rig) put(names ...string) (version string) {
	for _, name := range names {
		version = must.Get(r.Put(pod(name)))
	}
	return version
}

func (r *rig) page(ctx context.Context, namespace string, opts metav1.ListOptions) (*corev1.PodList, error) {
	list := &corev1.PodList{}
	return list, r.client.RESTClient().Get().UseProtobufAsDefault().MaxRetries(0).Namespace(namespace).Resource("pods").
		VersionedParams(&opts, metav1.ParameterCodec).Do(ctx).Into(list)
}

// list returns the names, or the error in short.
func (r *rig) list(opts metav1.ListOptions) string {
	list, err := r.page(r.t.Context(), "default", opts)
	if err != nil {
		return short(err)
	}
	var names []string
	for _, p := range list.Items {
		names = append(names, p.Name)
	}
	return strings.Join(names, " ")
}

func short(err error) string {
	if status, ok := err.(apierrors.APIStatus); ok {
		return fmt.Sprint(status.Status().Code)
	}
	return "broken"
}

func (r *rig) watch(opts metav1.ListOptions) watch.Interface {
	r.t.Helper()
	w, err := r.client.Pods("default").Watch(r.t.Context(), opts)
	must.OK(r.t, err)
	r.t.Cleanup(w.Stop)
	return w
}

func from(version string) metav1.ListOptions {
	return metav1.ListOptions{ResourceVersion: version, AllowWatchBookmarks: true}
}

func exactly(version string) metav1.ListOptions {
	return metav1.ListOptions{ResourceVersion: version, ResourceVersionMatch: metav1.ResourceVersionMatchExact}
}

func streamingList() metav1.ListOptions {
	return metav1.ListOptions{
		SendInitialEvents: new(true), AllowWatchBookmarks: true, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
	}
}

// drain returns what a watch delivers before time moves on.
func drain(w watch.Interface) string {
	var seen []string
	for {
		synctest.Wait()
		select {
		case e, open := <-w.ResultChan():
			if !open {
				return strings.Join(append(seen, "EOF"), " ")
			}
			seen = append(seen, describe(e))
		default:
			return strings.Join(seen, " ")
		}
	}
}

func describe(e watch.Event) string {
	if e.Type == watch.Error {
		return "!" + short(apierrors.FromObject(e.Object))
	}
	m := e.Object.(metav1.Object)
	if m.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true" {
		return "listed@" + m.GetResourceVersion()
	}
	signs := map[watch.EventType]string{watch.Added: "+", watch.Modified: "~", watch.Deleted: "-", watch.Bookmark: "mark"}
	return signs[e.Type] + m.GetName() + "@" + m.GetResourceVersion()
}
