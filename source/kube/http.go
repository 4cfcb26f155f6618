package kube

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/source"
)

// HTTP returns the backend that talks to the API server itself. The fields of cfg mean what they
// mean to client-go, except that Timeout, QPS, Burst and RateLimiter are ignored: a stream has
// its own stall timeout and backoff. Streams with identical configs share their HTTP/2 connections.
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
	if res.ClusterScoped {
		q.Namespace = ""
	}
	b := &httpBackend[T]{resource: res, description: q.describe(res.String(), res.Version)}
	if err := b.configure(cfg, res, q); err != nil {
		return misconfigured[T]{source.Invalid[T](err), b.description}
	}
	return b
}

type httpBackend[T any] struct {
	config      *rest.Config
	description source.Description
	resource    Resource
	root, url   url.URL // of the server, and of the collection
	selection   *selection
	plan        *wire.Plan
	unshared    *wire.Plan // for the requests whose objects may share nothing
	runs        runs[*httpRun[T]]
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
	b.selection, err = q.parse()
	if err != nil {
		return err
	}
	b.plan, err = planFor[T](res, q)
	if err != nil {
		return err
	}
	q.Unshared = true
	b.unshared, err = planFor[T](res, q)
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

func (b *httpBackend[T]) List(ctx context.Context, req source.ListRequest, visit func(source.Item[T]) error) (source.Page, error) {
	r, release := b.runs.of(req.Run, b.start)
	defer release()
	req.Run.Use(r.abilities())
	r.dropParked()
	return r.lister.list(ctx, req, visit, func() (string, error) { return r.listPresent(ctx, req, visit) })
}

func (b *httpBackend[T]) Watch(ctx context.Context, req source.WatchRequest) (source.Watcher[T], error) {
	r, release := b.runs.of(req.Run, b.start)
	req.Run.Use(r.abilities())
	w, err := r.watch(ctx, req)
	if err != nil {
		release()
		return nil, err
	}
	w.release = release
	return w, nil
}

func (b *httpBackend[T]) decoder(unshared bool) *itemDecoder[T] {
	if unshared {
		return newItemDecoder[T](b.unshared, b.selection)
	}
	return newItemDecoder[T](b.plan, b.selection)
}
