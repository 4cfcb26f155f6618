package informer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
)

// A ListWatch is a cache.ListerWatcher whose watches run on kubestream. Give it to a reflector or
// to an informer, or wrap it first. Its objects share nothing that can be edited.
//
// It answers as the API server does, so code that counts errors or filters events works unchanged: a request that
// fails gives an error, and a version that has expired gives an error event. A watch with initial
// events, which is how client-go v0.35 and later list, runs on kubestream too. List itself is the client's.
//
// A watch with no resource version is for code that has no reflector. It starts with an Added event for
// each object, and outlasts every outage: after a gap it sends the difference, deletes included.
type ListWatch struct {
	stock   cache.ListerWatcherWithContext
	resolve resolver // nil if the client is a fake or a wrapper
	status  status

	// refused is a refusal that came after Watch had returned, and that the next call returns. A role that
	// may list but not watch would otherwise never cause an error, since a stream can list without a watch.
	refused atomic.Pointer[error]
}

// A resolver returns what the stock client would watch, and the options that it would send.
type resolver func(metav1.ListOptions) (Source, metav1.ListOptions, error)

// NewListWatch returns the ListWatch of one resource's client, such as clientset.CoreV1().Pods("prod").
// The client may be generated, dynamic or for metadata. Tweak may be nil; it edits the options of each request.
//
// If the client is a fake or a wrapper, every call is passed to it.
func NewListWatch[L runtime.Object](client kube.Client[L], tweak func(*metav1.ListOptions)) *ListWatch {
	tweaked := func(opts metav1.ListOptions) metav1.ListOptions {
		if tweak != nil {
			tweak(&opts)
		}
		return opts
	}
	lw := &ListWatch{stock: &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return client.List(ctx, tweaked(opts))
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			return client.Watch(ctx, tweaked(opts))
		},
	}}
	s, err := sourceOfResource(client, itemOfList(reflect.TypeFor[L]()))
	logChoice(fmt.Sprintf("%T", client), s, err, listWatchLevel)
	if err == nil {
		lw.resolve = func(opts metav1.ListOptions) (Source, metav1.ListOptions, error) { return s, tweaked(opts), nil }
	}
	return lw
}

// AdaptListWatch is for a program that has functions which make a ListerWatcher from a clientset. It returns
// a ListWatch that follows what build(client) would follow, with the same namespace and selectors.
//
// To learn those, it also calls build with a clientset that sends nothing. If client is a fake or a wrapper, or if
// the Watch of build's result does more than return one watch of a built-in kind, every call is passed to build(client).
func AdaptListWatch(client kubernetes.Interface, build func(kubernetes.Interface) cache.ListerWatcher) *ListWatch {
	lw := &ListWatch{stock: cache.ToListerWatcherWithContext(build(client))}
	resolve := func(opts metav1.ListOptions) (Source, metav1.ListOptions, error) {
		return resolveWatch(client, build, opts)
	}
	s, _, err := resolve(metav1.ListOptions{})
	logChoice("a ListerWatcher", s, err, listWatchLevel)
	if err == nil {
		lw.resolve = resolve
	}
	return lw
}

// resolveWatch opens the watch of build on a recording clientset, and reads the URL.
func resolveWatch(client kubernetes.Interface, build func(kubernetes.Interface) cache.ListerWatcher, opts metav1.ListOptions) (Source, metav1.ListOptions, error) {
	if err := checkPlain[kubernetes.Clientset](client); err != nil {
		return Source{}, opts, err
	}
	requests := &recorder{}
	recording, err := kubernetes.NewForConfigAndClient(&rest.Config{Host: "https://kubestream.invalid", QPS: -1}, &http.Client{Transport: requests})
	if err != nil {
		return Source{}, opts, err
	}
	w, err := cache.ToListerWatcherWithContext(build(recording)).WatchWithContext(context.Background(), opts)
	if err != nil {
		return Source{}, opts, err
	}
	w.Stop()
	target := requests.only()
	if _, plain := w.(*watch.StreamWatcher); !plain || target == nil {
		return Source{}, opts, errors.New("its Watch does more than return the clientset's watch")
	}

	resource, namespace := parsePath(target.Path)
	example := builtInType(resource)
	if example == nil {
		return Source{}, opts, fmt.Errorf("%s is not the path of a built-in resource", target.Path)
	}
	s, err := sourceOfKind(client, example, namespace)
	if err != nil {
		return Source{}, opts, err
	}
	var sent metav1.ListOptions
	err = scheme.ParameterCodec.DecodeParameters(target.Query(), resource.GroupVersion(), &sent)
	return s, sent, err
}

// A recorder is a transport that sends nothing. It keeps each URL, and answers with an empty body.
type recorder struct {
	mu   sync.Mutex
	urls []*url.URL
}

func (r *recorder) RoundTrip(req *http.Request) (*http.Response, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.urls = append(r.urls, req.URL)
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Body: http.NoBody}, nil
}

// only returns the URL if there has been exactly one request, and nil otherwise.
func (r *recorder) only() *url.URL {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.urls) != 1 {
		return nil
	}
	return r.urls[0]
}

// Stats returns the health and the counters of all the calls so far. The health is not OK once nothing
// has watched for 150 s. The time spent waiting for the reader is not measured.
// With a fake or a wrapper, the health shows only whether the last call succeeded.
func (lw *ListWatch) Stats() stream.Stats { return lw.status.read() }

// IsWatchListSemanticsUnSupported tells a reflector to call List first if the client is a fake or a wrapper.
func (lw *ListWatch) IsWatchListSemanticsUnSupported() bool { return lw.resolve == nil }

// List is [ListWatch.ListWithContext] without a context.
func (lw *ListWatch) List(opts metav1.ListOptions) (runtime.Object, error) {
	return lw.ListWithContext(context.Background(), opts)
}

// ListWithContext calls the client's List.
func (lw *ListWatch) ListWithContext(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	lw.status.begin()
	list, err := lw.stock.ListWithContext(ctx, opts)
	if err != nil {
		lw.status.failed(err)
		return nil, err
	}
	if opts.Continue == "" {
		lw.status.listEnded()
		lw.status.paused()
	}
	return list, nil
}

// Watch is [ListWatch.WatchWithContext] without a context.
func (lw *ListWatch) Watch(opts metav1.ListOptions) (watch.Interface, error) {
	return lw.WatchWithContext(context.Background(), opts)
}

// WatchWithContext returns a watch once the server has accepted it. The watch ends with ctx, or when it is stopped.
func (lw *ListWatch) WatchWithContext(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	lw.status.begin()
	// Only the server can start a watch at its present version without a list.
	fromNow := opts.SendInitialEvents != nil && !*opts.SendInitialEvents
	if lw.resolve == nil || fromNow {
		return lw.stockWatch(ctx, opts)
	}
	if refusal := lw.refused.Swap(nil); refusal != nil {
		return nil, *refusal
	}
	s, sent, err := lw.resolve(opts)
	if err != nil {
		lw.status.failed(err)
		return nil, err
	}
	return lw.startWatch(ctx, s, sent)
}

func (lw *ListWatch) stockWatch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	w, err := lw.stock.WatchWithContext(ctx, opts)
	if err != nil {
		lw.status.failed(err)
		return nil, err
	}
	lw.status.synced()
	return w, nil
}
