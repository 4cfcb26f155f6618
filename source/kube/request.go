package kube

import (
	"cmp"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/source"
)

// An answer is a good response.
type answer struct {
	body        *responseBody
	format      wire.Format
	multiplexed bool // its connection can carry other requests meanwhile
	compressed  bool
}

// get makes a request for the collection at target. It asks again where a failure may be due
// to a change of credentials, or to a server that was starting.
func (r *httpRun[T]) get(x *exchange, target url.URL, opts metav1.ListOptions) (a answer, err error) {
	target.RawQuery = r.selection.encode(opts)
	ask := func() error {
		a, err = r.getOnce(x, target, opts.Watch)
		if r.rotated(err) || apierrors.IsUnauthorized(err) && r.refreshCredentials() {
			a, err = r.getOnce(x, target, opts.Watch)
		}
		return err
	}
	if x.unsynced {
		err = r.confirmRefusal(x, ask)
	} else {
		err = ask()
	}
	return a, x.explain(err)
}

func (r *httpRun[T]) getOnce(x *exchange, target url.URL, watch bool) (answer, error) {
	resp, err := r.roundTrip(x.ctx, x, target, r.acceptable(accept(r.plan, watch)))
	if err != nil {
		return answer{}, err
	}
	format, err := formatOf(resp)
	switch {
	case resp.StatusCode != http.StatusOK:
		err = classify(responseError(resp))
		// To a watch alone, 503 may be a proxy's way to refuse the cursor.
		if failure, ok := errors.AsType[*source.Error](err); ok && resp.StatusCode == http.StatusServiceUnavailable && !watch {
			failure.Overloaded = true
		}
	case err == nil && format == wire.Protobuf && !r.plan.ReadsProtobuf():
		err = &source.Error{Class: source.Refused, Err: errors.New("the server answered in protobuf, which can only be read if Resource.Type is set")}
	}
	if err != nil {
		_ = resp.Body.Close()
		return answer{}, err
	}
	return answer{body: resp.Body.(*responseBody), format: format, multiplexed: resp.ProtoMajor >= 2, compressed: resp.Uncompressed}, nil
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
