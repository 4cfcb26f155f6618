package kube

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/internal/call"
	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/source"
)

// HTTP returns the backend that talks to the API server itself. The fields of cfg mean what they
// mean to client-go, except that Timeout, QPS, Burst and RateLimiter are ignored: a stream has
// its own stall timeout and backoff. Backends with the same server, credentials and TLS
// settings share their HTTP/2 connections.
//
// T says what to read, and only that is decoded, kept and compared:
//
//   - a struct of your own with some of the API's fields, under their JSON names;
//   - a whole API type, such as *corev1.Pod or that of a custom resource;
//   - *unstructured.Unstructured;
//   - *metav1.PartialObjectMetadata, for which the server sends only metadata;
//   - an interface such as [Object], if the type is known only at run time. The objects
//     then have the type of res.Type.
//
// [Query.Only] reads a few fields into a whole API type or an unstructured object.
//
// A mistake in T, res or q is reported, before any request, by the first call of the backend.
// An object may be up to 32 MiB, and nested 10,000 deep.
func HTTP[T any](cfg *rest.Config, res Resource, q Query) source.Backend[T] {
	b := &httpBackend[T]{resource: res, description: q.describe(res.String(), res.Version)}
	if err := b.configure(cfg, res, q); err != nil {
		return misconfigured[T]{source.Invalid[T](err), b.description}
	}
	return b
}

type httpBackend[T any] struct {
	connector
	description source.Description
	resource    Resource
	root, url   url.URL // of the server, and of the collection
	selection   *selection
	plan        *wire.Plan

	clusterScoped atomic.Bool               // the resource is known to have no namespaces
	startingSince atomic.Pointer[time.Time] // when the server was first found to be starting
}

func (b *httpBackend[T]) configure(cfg *rest.Config, res Resource, q Query) (err error) {
	if cfg == nil || cfg.Host == "" {
		return errors.New("the rest.Config names no server")
	}
	config := *cfg // not rest.CopyConfig, which writes to the original's ExecProvider
	config.UserAgent = cmp.Or(cfg.UserAgent, rest.DefaultKubernetesUserAgent())
	b.config = &config
	server, _, err := rest.DefaultServerUrlFor(b.config)
	if err != nil {
		return errors.New("the rest.Config's Host is neither a URL nor a host and port") // which may hold a password
	}
	b.root = *server.JoinPath("/")
	b.url = b.urlOf(res.path(q.Namespace))
	b.description.Server = server.Scheme + "://" + server.Host + server.Path

	if err := res.validate(); err != nil {
		return err
	}
	if b.selection, err = q.parse(); err != nil {
		return err
	}
	b.plan, err = planFor[T](res, q)
	return err
}

// urlOf returns the URL of a path below the server's own.
func (b *httpBackend[T]) urlOf(path string) url.URL {
	target := b.root
	target.Path, target.RawPath, target.RawQuery = "/"+strings.TrimPrefix(target.Path, "/")+path, "", ""
	return target
}

func (b *httpBackend[T]) Describe() source.Description {
	description := b.description
	description.Fingerprints = fingerprints(b.config)
	return description
}

func (*httpBackend[T]) Compare(a, b string) (int, error) { return CompareCursors(a, b) }

func (b *httpBackend[T]) List(ctx context.Context, req source.ListRequest, visit func(source.Item[T]) error) (source.Page, error) {
	var stopped error
	items := newItemDecoder[T](ctx, b.plan, b.selection.shard)
	page, err := b.list(ctx, b.url, b.selection.listOptions(req), func(object wire.Raw) error {
		item, err := items.decode(source.Put, object)
		if err != nil {
			return err
		}
		stopped = visit(item)
		return stopped
	})
	return page, cmp.Or(stopped, err)
}

func (b *httpBackend[T]) list(ctx context.Context, target url.URL, opts metav1.ListOptions, visit func(wire.Raw) error) (source.Page, error) {
	body, format, err := b.get(ctx, target, opts)
	if err != nil {
		return source.Page{}, err
	}
	defer body.Close()
	meta, err := wire.ReadList(body, format, visit)
	if err != nil {
		return source.Page{}, classify(err)
	}
	// Reading to the end lets HTTP/1.1 use the connection again.
	const mostTrailing = 1 << 10
	_, _ = io.CopyN(io.Discard, body, mostTrailing)
	return source.Page{Cursor: meta.ResourceVersion, Continue: meta.Continue}, nil
}

func (b *httpBackend[T]) Watch(ctx context.Context, req source.WatchRequest) (source.Watcher[T], error) {
	return b.watch(ctx, b.watchOptions(ctx, req))
}

// watchOptions ask for a long watch if the session allows one.
func (b *httpBackend[T]) watchOptions(ctx context.Context, req source.WatchRequest) metav1.ListOptions {
	if session := call.Of(ctx); session.Lifetime > 0 {
		req.Timeout = session.Lifetime
		session.Update(func(a *call.Answer) { a.Extended = true })
	}
	return b.selection.watchOptions(req)
}

func (b *httpBackend[T]) watch(ctx context.Context, opts metav1.ListOptions) (source.Watcher[T], error) {
	body, format, err := b.get(ctx, b.url, opts)
	if err != nil {
		return nil, err
	}
	return &httpWatcher[T]{
		body:    body,
		events:  wire.NewWatchReader(body, format),
		items:   newItemDecoder[T](ctx, b.plan, b.selection.shard),
		session: call.Of(ctx),
		rotates: b.config.ExecProvider != nil,
		beat:    time.Now(),
		listing: opts.SendInitialEvents != nil,
	}, nil
}
