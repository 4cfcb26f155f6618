package ctrlcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ErrPartialObject matches the error of a write that [NewClient] has refused.
var ErrPartialObject = errors.New("the cache keeps only some fields of this kind")

// NewClient is a client.NewClientFunc for a manager whose cache comes from [With]. Its client
// is the stock one, but refuses these writes of a partial object, which would erase the
// fields that the cache does not keep:
//
//   - Update, also of the status or another subresource;
//   - a server-side apply of the object, or a client.Merge patch;
//   - a patch from client.MergeFrom or client.StrategicMergeFrom that replaces a list, or
//     removes a field, that is not kept whole.
//
// An object is not partial if it has neither UID nor resource version, as when you have built
// it yourself. Nor is one that came from the API server, as from the manager's GetAPIReader.
// The client recognizes that by its creation time or managed fields, so leave at least one of
// these two out of [Options.Only].
//
// Two cases cannot be checked: a client.RawPatch, and an apply configuration that was
// extracted from a partial object. Make those from a whole object.
func NewClient(cfg *rest.Config, opts client.Options) (client.Client, error) {
	return newGuarded(client.New, cfg, opts)
}

func newGuarded(newInner client.NewClientFunc, cfg *rest.Config, opts client.Options) (client.Client, error) {
	var c *streamCache
	if opts.Cache != nil {
		c, _ = opts.Cache.Reader.(*streamCache)
	}
	if c == nil || cfg == nil {
		return nil, errors.New("ctrlcache.NewClient needs a rest.Config, and a cache from ctrlcache.New or ctrlcache.With as its Cache.Reader")
	}
	if opts.HTTPClient == nil {
		var err error
		if opts.HTTPClient, err = rest.HTTPClientFor(cfg); err != nil {
			return nil, err
		}
	}
	opts.HTTPClient = c.only.guardApplies(*opts.HTTPClient)
	inner, err := newInner(cfg, opts)
	if err != nil {
		return nil, err
	}
	c.hasClient.Store(true)
	return guardedClient{inner, c.only}, nil
}

// guardApplies checks server-side applies as requests. The methods that send them differ
// between versions of controller-runtime, so they cannot all be wrapped.
func (only partialKinds) guardApplies(httpClient http.Client) *http.Client {
	next := cmp.Or(httpClient.Transport, http.DefaultTransport)
	httpClient.Transport = roundTripperFunc(func(req *http.Request) (*http.Response, error) {
		if len(only) > 0 && req.GetBody != nil && req.Header.Get("Content-Type") == string(types.ApplyPatchType) {
			if err := only.checkApply(req); err != nil {
				return nil, errors.Join(err, req.Body.Close())
			}
		}
		return next.RoundTrip(req)
	})
	return &httpClient
}

func (only partialKinds) checkApply(req *http.Request) error {
	body, err := req.GetBody()
	if err != nil {
		return err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	var applied metav1.PartialObjectMetadata
	if err := yaml.Unmarshal(data, &applied); err != nil {
		return fmt.Errorf("ctrlcache: read the object to apply: %w", err)
	}
	if partial := only[applied.GroupVersionKind()]; partial.mayHold(&applied) {
		return partial.refuse("apply", &applied, "the rest would be erased; apply a new object with no UID or resource version, or patch with client.MergeFrom")
	}
	return nil
}

type guardedClient struct {
	client.Client
	only partialKinds
}

// partialKindOf returns nil unless object may be a partial one.
func (c guardedClient) partialKindOf(object client.Object) *partialKind {
	if _, metadata := object.(*metav1.PartialObjectMetadata); metadata || len(c.only) == 0 {
		return nil
	}
	kind, _ := c.GroupVersionKindFor(object) // the stock client reports a failure
	if partial := c.only[kind]; partial.mayHold(object) {
		return partial
	}
	return nil
}

func (c guardedClient) checkUpdate(object client.Object) error {
	if partial := c.partialKindOf(object); partial != nil {
		return partial.refuse("update", object, "the rest would be erased; patch it instead, with Patch and client.MergeFrom")
	}
	return nil
}

func (c guardedClient) checkPatch(object client.Object, patch client.Patch) error {
	if partial := c.partialKindOf(object); partial != nil {
		return partial.checkPatch(object, patch)
	}
	return nil
}

func (c guardedClient) Update(ctx context.Context, object client.Object, opts ...client.UpdateOption) error {
	if err := c.checkUpdate(object); err != nil {
		return err
	}
	return c.Client.Update(ctx, object, opts...)
}

func (c guardedClient) Patch(ctx context.Context, object client.Object, patch client.Patch, opts ...client.PatchOption) error {
	if err := c.checkPatch(object, patch); err != nil {
		return err
	}
	return c.Client.Patch(ctx, object, patch, opts...)
}

func (c guardedClient) Status() client.SubResourceWriter {
	return guardedWriter{c.Client.Status(), c}
}

func (c guardedClient) SubResource(name string) client.SubResourceClient {
	inner := c.Client.SubResource(name)
	return struct {
		client.SubResourceReader
		client.SubResourceWriter
	}{inner, guardedWriter{inner, c}}
}

type guardedWriter struct {
	client.SubResourceWriter
	guard guardedClient
}

func (s guardedWriter) Update(ctx context.Context, object client.Object, opts ...client.SubResourceUpdateOption) error {
	body := new(client.SubResourceUpdateOptions).ApplyOptions(opts).SubResourceBody
	if err := s.guard.checkUpdate(cmp.Or(body, object)); err != nil {
		return err
	}
	return s.SubResourceWriter.Update(ctx, object, opts...)
}

func (s guardedWriter) Patch(ctx context.Context, object client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	body := new(client.SubResourcePatchOptions).ApplyOptions(opts).SubResourceBody
	if err := s.guard.checkPatch(cmp.Or(body, object), patch); err != nil {
		return err
	}
	return s.SubResourceWriter.Patch(ctx, object, patch, opts...)
}
