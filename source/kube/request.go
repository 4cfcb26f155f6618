package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/source"
)

// get follows no redirect, since the transport would take the credentials along.
func (b *httpBackend[T]) get(ctx context.Context, opts metav1.ListOptions) (io.ReadCloser, wire.Format, error) {
	link, release, err := b.acquire()
	if err != nil {
		return nil, 0, &source.Error{Class: source.Refused, Err: err}
	}
	target := b.url
	target.RawQuery = b.selection.encode(opts)
	req := &http.Request{Method: http.MethodGet, URL: &target, Header: http.Header{"Accept": {accept(b.plan, opts.Watch)}}}
	resp, err := link.RoundTrip(req.WithContext(ctx)) //nolint:bodyclose // the caller closes it through responseBody
	if err != nil {
		release()
		return nil, 0, classify(err)
	}
	body := responseBody{resp.Body, release}

	format, err := formatOf(resp)
	if resp.StatusCode != http.StatusOK {
		err = classify(responseError(resp))
	} else if err == nil && format == wire.Protobuf && !b.plan.ReadsProtobuf() {
		err = &source.Error{Class: source.Refused, Err: errors.New("the server answered in protobuf, which needs the Resource's Type")}
	}
	if err != nil {
		_ = body.Close()
		return nil, 0, err
	}
	return body, format, nil
}

func formatOf(resp *http.Response) (wire.Format, error) {
	switch media, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")); media {
	case runtime.ContentTypeProtobuf:
		return wire.Protobuf, nil
	case runtime.ContentTypeJSON, "":
		return wire.JSON, nil
	default:
		err := fmt.Errorf("the answer is %.60q, so this may not be an API server", media)
		return wire.JSON, &source.Error{Class: source.Refused, Err: err}
	}
}

type responseBody struct {
	io.ReadCloser
	release func()
}

func (b responseBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
