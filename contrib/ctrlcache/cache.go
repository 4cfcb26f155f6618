// Package ctrlcache runs controller-runtime's cache on kubestream. It takes one line, and
// your reconcilers need no change:
//
//	mgr, err := ctrl.NewManager(cfg, ctrl.Options{NewCache: ctrlcache.New})
//
// The cache is controller-runtime's own, so all of cache.Options applies. The list and watch of each
// informer are replaced: package informer says what that changes for handlers. Objects are stored
// packed, and unpacked for each read, where the stock cache makes a deep copy.
//
// [Configure] makes the cache decode only the fields that you name, and keeps such partial
// objects from being written back. [Ready] and [Stats] report the health of each kind.
//
// The package works with controller-runtime v0.22 to v0.25.
package ctrlcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/contrib/informer"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
)

// Options are the settings that cache.Options does not have.
type Options struct {
	// Only gives the fields to decode and keep for each kind, as paths such as
	// "spec.containers.image". Other kinds stay whole. The paths apply to typed and
	// unstructured objects, but not to metadata-only ones.
	//
	// The identity, times, owners, finalizers and generation are always kept, and so is the status
	// of a custom resource. Every other field reads as empty, so also name those that your indexes read.
	//
	// The server refuses such an object in an Update: see [kube.IsPartial]. The client of
	// [Configure] or [NewClient] also checks patches, and can update a status that is kept whole.
	Only map[client.Object][]string

	// Stream adjusts the stream of every informer.
	Stream kubestream.Options[runtime.Object]

	// ignoreHTTPClient makes the streams connect as the rest.Config says, which costs less CPU. Only
	// [Configure] can tell that the HTTPClient of cache.Options is the manager's, and not the program's.
	ignoreHTTPClient bool
}

// New is a cache.NewCacheFunc, and also takes the place of a call of cache.New. It returns a cache of whole objects.
func New(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
	return With(Options{})(cfg, opts)
}

// With returns a function like [New] whose caches have the given options. For a manager,
// prefer [Configure], which also sets the client that [Options.Only] needs.
func With(options Options) cache.NewCacheFunc {
	return func(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
		c, err := newStreamCache(cfg, opts, options)
		if err != nil {
			return nil, fmt.Errorf("ctrlcache: %w", err)
		}
		return c, nil
	}
}

// A streamCache is the stock cache, with informers that run on kubestream.
type streamCache struct {
	cache.Cache
	scheme *runtime.Scheme
	mapper meta.RESTMapper
	only   partialKinds
	source informer.Source // the settings that all informers have in common

	recorder    recorder
	neverCopied func(schema.GroupVersionKind) bool
	whyUnpacked string // empty if objects are packed

	running   atomic.Bool
	hasClient atomic.Bool // NewClient has made a client for this cache

	mu    sync.Mutex
	kinds map[informerID]*kind
}

// A kind has the informers that share an informerID: one for each namespace of the cache.
type kind struct {
	informers []tracked   // it is only appended to or replaced, so a reader may keep it without the lock
	uncopied  atomic.Bool // see packedInformer
}

// kindOf needs c.mu.
func (c *streamCache) kindOf(id informerID) *kind {
	if c.kinds[id] == nil {
		c.kinds[id] = &kind{}
		c.kinds[id].uncopied.Store(c.neverCopied(id.kind))
	}
	return c.kinds[id]
}

func (c *streamCache) trackedAs(id informerID) []tracked {
	c.mu.Lock()
	defer c.mu.Unlock()
	if k := c.kinds[id]; k != nil {
		return k.informers
	}
	return nil
}

type tracked struct {
	*informer.Informer
	name string // as in "pods in prod"
}

// An informerID is shared by the informers that one call of RemoveInformer removes.
type informerID struct {
	kind                   schema.GroupVersionKind
	unstructured, metadata bool
}

func (id informerID) describe(source informer.Source) string {
	name := source.Resource.String()
	if source.Query.Namespace != "" {
		name += " in " + source.Query.Namespace
	}
	switch {
	case id.unstructured:
		return name + " (unstructured)"
	case id.metadata:
		return name + " (metadata)"
	default:
		return name
	}
}

func newStreamCache(cfg *rest.Config, opts cache.Options, options Options) (_ *streamCache, err error) {
	if cfg == nil {
		return nil, errors.New("the rest.Config is nil")
	}
	cfg = new(*cfg)
	cfg.UserAgent = cmp.Or(cfg.UserAgent, rest.DefaultKubernetesUserAgent())
	if opts.Scheme == nil {
		opts.Scheme = scheme.Scheme
	}
	if opts.Mapper == nil {
		opts.Mapper, err = newMapper(cfg, opts.HTTPClient)
		if err != nil {
			return nil, err
		}
	}
	c := &streamCache{
		scheme: opts.Scheme, mapper: opts.Mapper, kinds: map[informerID]*kind{},
		neverCopied: uncopiedKinds(opts), whyUnpacked: whyUnpacked(opts),
		source: informer.Source{Config: cfg, Options: options.Stream, SkipUnreadable: true, NewInformer: opts.NewInformer},
	}
	if !options.ignoreHTTPClient {
		c.source.HTTPClient = opts.HTTPClient
	}
	c.only, err = parseOnly(options.Only, opts.Scheme)
	if err != nil {
		return nil, err
	}
	opts.HTTPClient, opts.NewInformer = &http.Client{Transport: &c.recorder}, c.newInformer
	c.Cache, err = cache.New(cfg, opts)
	return c, err
}

func whyUnpacked(opts cache.Options) string {
	const detector = "KUBE_CACHE_MUTATION_DETECTOR"
	detecting, _ := strconv.ParseBool(os.Getenv(detector)) // as client-go reads it
	switch {
	case opts.NewInformer != nil:
		return "the options have a NewInformer"
	case detecting:
		return detector + " is set"
	default:
		return ""
	}
}

func newMapper(cfg *rest.Config, httpClient *http.Client) (mapper meta.RESTMapper, err error) {
	if httpClient == nil {
		httpClient, err = rest.HTTPClientFor(cfg)
		if err != nil {
			return nil, err
		}
	}
	return apiutil.NewDynamicRESTMapper(cfg, httpClient)
}

func (c *streamCache) identify(object runtime.Object) (id informerID, err error) {
	_, id.unstructured = object.(runtime.Unstructured)
	_, id.metadata = object.(*metav1.PartialObjectMetadata)
	id.kind, err = apiutil.GVKForObject(object, c.scheme)
	return id, err
}

func (c *streamCache) newInformer(stock toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	var source informer.Source
	id, err := c.identify(example)
	if err == nil {
		source, err = c.sourceFor(id, stock, example)
	}
	c.mu.Lock()
	k := c.kindOf(id)
	c.mu.Unlock()

	t := tracked{name: id.describe(source)}
	var result toolscache.SharedIndexInformer
	switch {
	case err != nil: // this function cannot fail, so the watch error handler is told, as in the stock cache
		t.name = fmt.Sprintf("%T", example)
		t.Informer = informer.New(func(context.Context, chan<- stream.Event[runtime.Object]) error { return err }, resync, indexers)
		result = t.Informer
	case c.whyUnpacked != "":
		t.Informer = source.New(resync, indexers)
		result = t.Informer
	default:
		i := newPackedInformer(source, resync, indexers, &k.uncopied)
		t.Informer, result = i.Informer, i
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.ContainsFunc(c.trackedLocked(), func(other tracked) bool { return other.name == t.name }) {
		t.name += " at " + id.kind.Version
	}
	k.informers = append(k.informers, t)
	return result
}

func (c *streamCache) sourceFor(id informerID, stock toolscache.ListerWatcher, example runtime.Object) (informer.Source, error) {
	source := c.source
	mapping, err := c.mapper.RESTMapping(id.kind.GroupKind(), id.kind.Version)
	if err != nil {
		return source, err
	}
	if id.unstructured {
		example = &unstructured.Unstructured{}
		example.GetObjectKind().SetGroupVersionKind(id.kind)
	}
	source.Resource = kube.Resource{Group: id.kind.Group, Version: id.kind.Version, Name: mapping.Resource.Resource, Type: example}

	var bookmarks bool
	source.Query, bookmarks, err = c.recorder.queryOf(stock)
	if err != nil {
		return source, err
	}
	if !bookmarks {
		source = withoutBookmarks(source)
	}
	if partial := c.only[id.kind]; partial != nil && !id.metadata {
		source.Query.Only = partial.paths
	}
	return source, nil
}

func (c *streamCache) Start(ctx context.Context) error {
	logger := log.Log.WithName("ctrlcache")
	if len(c.only) > 0 && !c.hasClient.Load() {
		logger.Info("The cache holds partial objects, and a merge patch of a partial list would erase its other fields. Use ctrlcache.Configure, or set NewClient to ctrlcache.NewClient.")
	}
	if c.whyUnpacked == "" {
		logger.Info("Every kind runs on kubestream")
	} else {
		logger.Info("Every kind runs on kubestream, but objects are not packed", "reason", c.whyUnpacked)
	}
	wasRunning := c.running.Swap(true)
	if !wasRunning {
		defer c.running.Store(false)
	}
	return c.Cache.Start(ctx)
}

// NeedLeaderElection gives the stock cache's answer to a manager that runs this as a second cache.
func (c *streamCache) NeedLeaderElection() bool {
	stock, answers := c.Cache.(manager.LeaderElectionRunnable)
	return !answers || stock.NeedLeaderElection()
}

func (c *streamCache) RemoveInformer(ctx context.Context, object client.Object) error {
	if id, err := c.identify(object); err == nil {
		c.mu.Lock()
		c.kindOf(id).informers = nil
		c.mu.Unlock()
	}
	return c.Cache.RemoveInformer(ctx, object)
}
