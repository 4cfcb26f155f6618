package ctrlcache

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/contrib/informer"
	"github.com/kubestream/kubestream/source/kube"
)

const bookmarksParameter = "allowWatchBookmarks"

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// A recorder is the transport of the stock cache. It sends nothing: it records the URL of a watch, and answers that the watch has ended.
type recorder struct {
	turn sync.Mutex // held by queryOf, so that it gets its own URL
	last atomic.Pointer[url.URL]
}

func (r *recorder) RoundTrip(req *http.Request) (*http.Response, error) {
	if !req.URL.Query().Has("watch") {
		return nil, errors.New("ctrlcache: this version of controller-runtime's cache makes a request that is not supported")
	}
	r.last.Store(req.URL)
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Body: http.NoBody}, nil
}

// queryOf finds out what the stock cache would watch. Its NewInformer hook is told neither
// the namespace nor the selectors, and their defaults follow intricate rules. So the stock
// watch is opened on the recorder, and its URL has the answer.
func (r *recorder) queryOf(stock toolscache.ListerWatcher) (q kube.Query, bookmarks bool, err error) {
	r.turn.Lock()
	defer r.turn.Unlock()
	watcher, err := toolscache.ToListerWatcherWithContext(stock).WatchWithContext(context.Background(), metav1.ListOptions{})
	if err != nil {
		return q, false, err
	}
	watcher.Stop()
	record := r.last.Swap(nil)
	if record == nil {
		return q, false, errors.New("ctrlcache: cannot tell which objects this version of controller-runtime's cache selects")
	}
	if parts := strings.Split(record.Path, "/"); len(parts) > 3 && parts[len(parts)-3] == "namespaces" {
		q.Namespace = parts[len(parts)-2]
	}
	values := record.Query()
	q.Labels, q.Fields = values.Get("labelSelector"), values.Get("fieldSelector")
	return q, values.Get(bookmarksParameter) == "true", nil
}

// withoutBookmarks returns a source whose watches ask for no bookmarks.
func withoutBookmarks(source informer.Source) informer.Source {
	drop := func(next http.RoundTripper) http.RoundTripper {
		return roundTripperFunc(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			values := req.URL.Query()
			values.Del(bookmarksParameter)
			req.URL.RawQuery = values.Encode()
			return next.RoundTrip(req)
		})
	}
	if source.HTTPClient != nil {
		source.HTTPClient = new(*source.HTTPClient)
		source.HTTPClient.Transport = drop(cmp.Or(source.HTTPClient.Transport, http.DefaultTransport))
	} else {
		source.Config = new(*source.Config)
		source.Config.Wrap(drop)
	}
	source.Options.PagedLists = true // a streaming list ends with a bookmark
	return source
}
