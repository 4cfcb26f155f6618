package ctrlcache_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/kubestream/kubestream/contrib/ctrlcache"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestConfigureKeepsTheManagersOwnSettings(t *testing.T) {
	discovery, cached := serve(t, kubetest.Options{}), serve(t, kubetest.Options{})
	must.Get(cached.Put(newPod("prod", "web", "web")))
	inner := must.Get(rest.TransportFor(cached.Config()))
	elsewhere := &http.Client{Transport: redirect{inner, strings.TrimPrefix(cached.Config().Host, "https://")}}

	options := ctrl.Options{
		Metrics: metrics.Options{BindAddress: "0"},
		Cache:   cache.Options{HTTPClient: elsewhere},
		NewClient: func(cfg *rest.Config, opts client.Options) (client.Client, error) {
			c, err := client.New(cfg, opts)
			return client.NewNamespacedClient(c, "prod"), err
		},
	}
	only := ctrlcache.Options{Only: map[client.Object][]string{&corev1.Pod{}: {"spec.nodeName"}}}
	mgr := must.Get(ctrl.NewManager(discovery.Config(), ctrlcache.Configure(options, only)))
	start(t, mgr)
	mgr.GetCache().WaitForCacheSync(t.Context())

	var pod corev1.Pod
	must.OK(t, mgr.GetClient().Get(t.Context(), client.ObjectKey{Name: "web"}, &pod)) // needs both settings
	if err := mgr.GetClient().Status().Update(t.Context(), &pod); !errors.Is(err, ctrlcache.ErrPartialObject) {
		t.Errorf("the update gave %v", err)
	}

	options.NewCache = cache.New
	if _, err := ctrl.NewManager(discovery.Config(), ctrlcache.Configure(options, only)); err == nil || !strings.Contains(err.Error(), "one already") {
		t.Errorf("with a NewCache of its own, got %v", err)
	}
}

type redirect struct {
	next http.RoundTripper
	host string
}

func (r redirect) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.URL.Host = r.host
	return r.next.RoundTrip(req)
}
