package balance_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/stream/balance"
	"github.com/kubestream/kubestream/test/rig/must"
)

func Example() {
	cfg, stop := clusterWithOnePod()
	defer stop()
	ctx := context.Background()

	slices := kubestream.Pipeline(kubestream.EndpointSlices(cfg, "prod", "web"))
	web := balance.Start(ctx, "web.prod.svc", address.OfSlices(slices, "http"))
	defer web.Close()
	client := &http.Client{Transport: web} // for URLs such as http://web.prod.svc/path

	resp, err := client.Do(must.Get(http.NewRequestWithContext(ctx, http.MethodGet, "http://web.prod.svc/path", nil)))
	if err != nil {
		fmt.Println(err)
		return
	}
	defer resp.Body.Close()
	must.Get(io.Copy(os.Stdout, resp.Body))
	// Output: web-0 has served web.prod.svc/path
}

func clusterWithOnePod() (cfg *rest.Config, stop func()) {
	pod := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprintln(w, "web-0 has served", req.Host+req.URL.Path)
	}))
	at := netip.MustParseAddrPort(pod.Listener.Addr().String())
	api := must.Get(kubetest.NewServer(kubetest.Options{}))
	must.Get(api.Put(&discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: "prod", Name: "web-x", Labels: map[string]string{discoveryv1.LabelServiceName: "web"}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{at.Addr().String()}}},
		Ports:       []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(at.Port()))}},
	}))
	return api.Config(), func() {
		api.Close()
		pod.Close()
	}
}
