package informer

import (
	"errors"
	"maps"
	"net/http"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// config returns the config for the requests of one run, which has the given list options.
func (s Source) config(opts metav1.ListOptions) (*rest.Config, error) {
	if s.Config == nil {
		return nil, errors.New("informer: the Source has no Config")
	}
	cfg := new(*s.Config)
	if s.HTTPClient != nil {
		server, _, err := rest.DefaultServerUrlFor(cfg)
		if err != nil {
			return nil, err
		}
		cfg = rest.AnonymousClientConfig(cfg)
		cfg.Host, cfg.TLSClientConfig, cfg.Dial, cfg.Proxy = server.String(), rest.TLSClientConfig{}, nil, nil
		cfg.Transport = clientTransport{s.HTTPClient}
	}
	if cfg.WarningHandler == nil && cfg.WarningHandlerWithContext == nil {
		cfg.WarningHandlerWithContext = defaultWarnings{}
	}
	parameters, err := otherParameters(opts)
	if len(parameters) > 0 {
		cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return parameterTransport{next, parameters} })
	}
	return cfg, err
}

// otherParameters returns the list options that a stream does not set by itself.
// Newer releases of client-go have such options that select objects, such as a shard.
func otherParameters(opts metav1.ListOptions) (url.Values, error) {
	opts.LabelSelector, opts.FieldSelector = "", ""
	opts.ResourceVersion, opts.ResourceVersionMatch, opts.Limit, opts.Continue = "", "", 0, ""
	opts.Watch, opts.AllowWatchBookmarks, opts.SendInitialEvents, opts.TimeoutSeconds = false, false, nil, nil
	return metav1.ParameterCodec.EncodeParameters(&opts, metav1.SchemeGroupVersion)
}

// A parameterTransport adds parameters to the URL of each request.
type parameterTransport struct {
	next       http.RoundTripper
	parameters url.Values
}

func (t parameterTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	values := req.URL.Query()
	maps.Copy(values, t.parameters)
	req.URL.RawQuery = values.Encode()
	return t.next.RoundTrip(req)
}
