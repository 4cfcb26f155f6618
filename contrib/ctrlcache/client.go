package ctrlcache

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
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
//   - Update, also of a subresource, except for a status that is kept whole;
//   - a server-side apply of the object, or a client.Merge patch;
//   - a patch from client.MergeFrom or client.StrategicMergeFrom that replaces a list, or
//     removes a field, that is not kept whole.
//
// An object is partial if [kube.IsPartial] says so. One that you have built yourself is
// not, and nor is one from the manager's GetAPIReader.
//
// The status of a built-in kind is updated by a patch that replaces it, so that needs the right to patch.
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
		opts.HTTPClient, err = rest.HTTPClientFor(cfg)
		if err != nil {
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
	if partial := only[applied.GroupVersionKind()]; partial.holds(&applied) {
		return partial.refuse("apply", &applied, "the rest would be erased; apply a new object, or patch with client.MergeFrom")
	}
	return nil
}

type guardedClient struct {
	client.Client
	only partialKinds
}

// partialKindOf returns nil unless object is a partial one.
func (c guardedClient) partialKindOf(object client.Object) *partialKind {
	if _, metadata := object.(*metav1.PartialObjectMetadata); metadata || len(c.only) == 0 {
		return nil
	}
	kind, _ := c.GroupVersionKindFor(object) // the stock client reports a failure
	if partial := c.only[kind]; partial.holds(object) {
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
	return guardedWriter{c.Client.Status(), c, "status"}
}

func (c guardedClient) SubResource(name string) client.SubResourceClient {
	inner := c.Client.SubResource(name)
	return struct {
		client.SubResourceReader
		client.SubResourceWriter
	}{inner, guardedWriter{inner, c, name}}
}

type guardedWriter struct {
	client.SubResourceWriter
	guard guardedClient
	name  string
}

func (s guardedWriter) Update(ctx context.Context, object client.Object, opts ...client.SubResourceUpdateOption) error {
	options := new(client.SubResourceUpdateOptions).ApplyOptions(opts)
	body := cmp.Or(options.SubResourceBody, object)
	switch partial := s.guard.partialKindOf(body); {
	case partial == nil, s.name == "status" && partial.custom: // the server takes only the status of a custom resource
		return s.SubResourceWriter.Update(ctx, object, opts...)
	case s.name == "status" && partial.fields.child("status").isWhole():
		return s.replaceStatus(ctx, body, options.UpdateOptions)
	default:
		return s.guard.checkUpdate(body)
	}
}

// replaceStatus stands in for an update, from which the server would also take the labels and annotations.
func (s guardedWriter) replaceStatus(ctx context.Context, object client.Object, options client.UpdateOptions) error {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return err
	}
	steps := []map[string]any{{"op": "add", "path": "/status", "value": content["status"]}}
	if version := object.GetResourceVersion(); version != "" { // so that a conflict is still one
		steps = append(steps, map[string]any{"op": "replace", "path": "/metadata/resourceVersion", "value": version})
	}
	data, err := json.Marshal(steps)
	if err != nil {
		return err
	}
	return s.SubResourceWriter.Patch(ctx, object, client.RawPatch(types.JSONPatchType, data), &client.SubResourcePatchOptions{
		PatchOptions: client.PatchOptions{DryRun: options.DryRun, FieldManager: options.FieldManager, FieldValidation: options.FieldValidation},
	})
}

func (s guardedWriter) Patch(ctx context.Context, object client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	body := new(client.SubResourcePatchOptions).ApplyOptions(opts).SubResourceBody
	if err := s.guard.checkPatch(cmp.Or(body, object), patch); err != nil {
		return err
	}
	return s.SubResourceWriter.Patch(ctx, object, patch, opts...)
}
