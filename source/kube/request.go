package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubestream/kubestream/internal/call"
	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/source"
)

// get makes a request for the collection at target, and returns the body of a good answer.
// It asks again where a refusal may be due to old credentials, or to a server that was starting.
func (b *httpBackend[T]) get(ctx context.Context, target url.URL, opts metav1.ListOptions) (body io.ReadCloser, format wire.Format, err error) {
	target.RawQuery = b.selection.encode(opts)
	ask := func() error {
		body, format, err = b.getOnce(ctx, target, opts.Watch)
		if apierrors.IsUnauthorized(err) && b.refreshCredentials() {
			body, format, err = b.getOnce(ctx, target, opts.Watch)
		}
		return err
	}
	if call.Of(ctx).Unsynced {
		err = b.confirmRefusal(ctx, ask)
	} else {
		err = ask()
	}
	return body, format, err
}

func (b *httpBackend[T]) getOnce(ctx context.Context, target url.URL, watch bool) (io.ReadCloser, wire.Format, error) {
	resp, err := b.roundTrip(ctx, target, b.acceptable(accept(b.plan, watch)))
	if err != nil {
		return nil, 0, err
	}
	format, err := formatOf(resp)
	switch {
	case resp.StatusCode == http.StatusServiceUnavailable && !watch:
		// To a watch alone, this may be a proxy's way to refuse the cursor.
		err = call.Overloaded.On(classify(responseError(resp)))
	case resp.StatusCode != http.StatusOK:
		err = classify(responseError(resp))
	case err == nil && format == wire.Protobuf && !b.plan.ReadsProtobuf():
		err = &source.Error{Class: source.Refused, Err: errors.New("the server answered in protobuf, which can only be read if Resource.Type is set")}
	}
	if err != nil {
		_ = resp.Body.Close()
		return nil, 0, err
	}
	return resp.Body, format, nil
}

// acceptable takes protobuf out of an Accept header if the config names content types, but not that one.
func (c *connector) acceptable(accept string) string {
	named := cmp.Or(c.config.AcceptContentTypes, c.config.ContentType)
	if named == "" || strings.Contains(named, runtime.ContentTypeProtobuf) {
		return accept
	}
	isProtobuf := func(media string) bool { return strings.HasPrefix(media, runtime.ContentTypeProtobuf) }
	return strings.Join(slices.DeleteFunc(strings.Split(accept, ","), isProtobuf), ",")
}

func formatOf(resp *http.Response) (wire.Format, error) {
	switch media, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")); media {
	case runtime.ContentTypeProtobuf:
		return wire.Protobuf, nil
	case runtime.ContentTypeJSON, "":
		return wire.JSON, nil
	default:
		err := fmt.Errorf("the answer has the content type %.60q, so this may not be an API server", media)
		return wire.JSON, &source.Error{Class: source.Refused, Err: err}
	}
}
