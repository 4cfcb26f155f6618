package informer

import (
	"context"
	"net/http"
	"net/url"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

// defaultWarnings passes a warning to the handler of rest.SetDefaultWarningHandler, which logs
// unless it has been replaced. client-go calls that handler only for a response, so this makes one up.
type defaultWarnings struct{}

func (defaultWarnings) HandleWarningHeaderWithContext(ctx context.Context, code int, agent, text string) {
	header, err := utilnet.NewWarningHeader(code, agent, text)
	if err != nil {
		return
	}
	request := rest.NewRequestWithClient(&url.URL{}, "", rest.ClientContentConfig{}, &http.Client{Transport: warningTransport(header)})
	if body, err := request.Verb(http.MethodGet).Stream(ctx); err == nil {
		_ = body.Close()
	}
}

// A warningTransport sends nothing, and answers with this Warning header.
type warningTransport string

func (t warningTransport) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Warning": {string(t)}}, Body: http.NoBody}, nil
}
