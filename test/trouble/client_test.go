package trouble_test

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

// listSeats is what API Priority and Fairness charges at most for a list of a whole collection. Any other request takes one seat.
const listSeats = 10

func isWholeList(query url.Values) bool {
	return query.Has("sendInitialEvents") || !query.Has("watch") && !query.Has("fieldSelector") && !query.Has("continue")
}

// A state has the number of the last write of each ConfigMap.
type state map[string]string

// A client is one side of the comparison: what it knows, and what it has asked the server.
type client struct {
	selector string // selects everything, and tells this client's requests from the other's
	log      func(format string, args ...any)

	mu            sync.Mutex
	view          state
	healthy       bool
	arrivals      map[string]time.Time // by the number of the write
	seats         int
	lastRequestAt time.Time
	atOnce        int       // requests in a row at that very time
	spun          bool      // it has retried without any delay
	newestOpen    time.Time // when the newest open watch began
	newestWorking time.Time // the same, once that watch has brought something or a probe has ended well
	unlucky       bool      // the server has broken a watch of this client, or its watch has given way to a successor
}

func newClient(name string, log func(string, ...any)) *client {
	c := &client{selector: "!" + name, view: state{}, arrivals: map[string]time.Time{}}
	c.log = func(format string, args ...any) { log(name+": "+format, args...) }
	return c
}

func (c *client) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

func (c *client) apply(cm *corev1.ConfigMap, deleted bool) {
	c.locked(func() {
		if deleted {
			delete(c.view, cm.Name)
			return
		}
		write := cm.Data["write"]
		c.view[cm.Name] = write
		if _, seen := c.arrivals[write]; !seen {
			c.arrivals[write] = time.Now()
		}
	})
}

func (c *client) has(want state) (same bool) {
	c.locked(func() { same = c.healthy && maps.Equal(c.view, want) })
	return same
}

// runStream follows the ConfigMaps until ctx ends. It calls settled after each event that is not inside a batch.
func (c *client) runStream(ctx context.Context, cfg *rest.Config, settled func()) error {
	query := kube.Query{Namespace: "default", Labels: c.selector}
	s := kubestream.Watch[*corev1.ConfigMap](ctx, c.observe(cfg), kube.ResourceOf(&corev1.ConfigMap{}), query)
	for ev := range s.Events() {
		c.log("%v %v", ev, ev.Err)
		if ev.Type.IsChange() {
			c.apply(ev.Object, ev.Type == stream.Deleted)
		}
		c.locked(func() { c.healthy = ev.Health.OK() && !ev.Continues })
		settled()
	}
	return s.Err()
}

func (c *client) runInformer(ctx context.Context, cfg *rest.Config) {
	core := must.Get(corev1client.NewForConfig(c.observe(cfg)))
	lw := cache.NewFilteredListWatchFromClient(core.RESTClient(), "configmaps", "default", func(o *metav1.ListOptions) { o.LabelSelector = c.selector })
	// Without a resync period, the informer of client-go v0.34 makes simulated time stand still.
	informer := cache.NewSharedInformer(lw, &corev1.ConfigMap{}, 24*time.Hour)
	// The default handler paces itself by a global clock, which simulated time confuses.
	_ = informer.SetWatchErrorHandler(func(*cache.Reflector, error) {}) // it fails only once the informer runs
	must.Get(informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { c.apply(object.(*corev1.ConfigMap), false) },
		UpdateFunc: func(_, object any) { c.apply(object.(*corev1.ConfigMap), false) },
		DeleteFunc: func(object any) {
			if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = tombstone.Obj
			}
			c.apply(object.(*corev1.ConfigMap), true)
		},
	}))
	c.locked(func() { c.healthy = true }) // an informer never says otherwise
	informer.RunWithContext(ctx)
}

// observe weighs the client's requests, and notes what becomes of its watches.
func (c *client) observe(cfg *rest.Config) *rest.Config {
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			if c.spins() {
				time.Sleep(time.Second) // or simulated time would stand still
			}
			query, began := req.URL.Query(), time.Now()
			c.locked(func() {
				c.lastRequestAt = began
				c.seats++
				if isWholeList(query) {
					c.seats += listSeats - 1
				}
			})
			query.Del("labelSelector")
			c.log("asks %s", query.Encode())
			resp, err := next.RoundTrip(req)
			if err == nil && resp.StatusCode == http.StatusOK && query.Has("watch") {
				seconds, _ := strconv.Atoi(query.Get("timeoutSeconds"))
				body := &watchBody{ReadCloser: resp.Body, client: c, ctx: req.Context(), began: began, timeout: time.Duration(seconds) * time.Second}
				if !body.isProbe() {
					c.locked(func() { c.newestOpen = began })
				}
				resp.Body = body
			}
			return resp, err
		})
	})
	return cfg
}

// spins reports whether the client is retrying without any delay, as an informer does if its streaming lists get 410.
func (c *client) spins() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.atOnce++
	if !time.Now().Equal(c.lastRequestAt) {
		c.atOnce = 0
	}
	const most = 8
	c.spun = c.spun || c.atOnce > most
	return c.atOnce > most
}

type watchBody struct {
	io.ReadCloser
	client  *client
	ctx     context.Context
	began   time.Time
	timeout time.Duration
}

func (b *watchBody) isProbe() bool { return b.timeout < 5*time.Second }

func (b *watchBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	c := b.client
	c.locked(func() {
		if b.isProbe() {
			if n > 0 || errors.Is(err, io.EOF) && time.Since(b.began) >= b.timeout {
				c.newestWorking = c.newestOpen
			}
			return
		}
		if n > 0 && b.began.After(c.newestWorking) {
			c.newestWorking = b.began
		}
		brokenByServer := err != nil && b.ctx.Err() == nil && time.Since(b.began) < b.timeout && !b.began.After(c.newestWorking)
		c.unlucky = c.unlucky || brokenByServer
	})
	if err != nil {
		c.log("a watch of %v ago ends: %v", time.Since(b.began).Round(time.Second), err)
	}
	return n, err
}

func (b *watchBody) Close() error {
	c := b.client
	c.locked(func() { c.unlucky = c.unlucky || !b.isProbe() && c.newestWorking.After(b.began) })
	return b.ReadCloser.Close()
}
