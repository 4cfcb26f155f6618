package ctrlcache

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/kubestream/kubestream/stream"
)

// Get never says NotFound of an object that exists but cannot be decoded. An operator would take it for deleted, and clean up.
func (c *streamCache) Get(ctx context.Context, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
	if len(opts) > 0 && isTrue(new(client.GetOptions).ApplyOptions(opts).UnsafeDisableDeepCopy) {
		id, _ := c.identify(object) // the stock cache reports a failure
		c.stopPacking(id)
	}
	err := c.Cache.Get(ctx, key, object, opts...)
	if err == nil || !apierrors.IsNotFound(err) { // IsNotFound allocates, even for nil
		return err
	}
	id, _ := c.identify(object)
	matches := func(missing stream.Key) bool {
		return missing.Name == key.Name && (missing.Namespace == key.Namespace || missing.Namespace == "")
	}
	if err := c.checkReadable(id, matches); err != nil {
		return err
	}
	return c.Cache.Get(ctx, key, object, opts...) // it may have been repaired just before the check
}

// List fails where its result would silently be wrong: if it might lack an object
// that cannot be decoded, or if it selects by a label that is not kept.
func (c *streamCache) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	options := new(client.ListOptions).ApplyOptions(opts)
	id := c.identifyList(list)
	if !id.metadata {
		if err := c.only[id.kind].checkSelector(options.LabelSelector); err != nil {
			return err
		}
	}
	if isTrue(options.UnsafeDisableDeepCopy) {
		c.stopPacking(id)
	}
	matches := func(missing stream.Key) bool {
		return options.Namespace == "" || missing.Namespace == options.Namespace
	}
	// Check before, since the object may be repaired meanwhile, and after, since the informer may start only now.
	if err := c.checkReadable(id, matches); err != nil {
		return err
	}
	if err := c.Cache.List(ctx, list, opts...); err != nil {
		return err
	}
	return c.checkReadable(id, matches)
}

func isTrue(option *bool) bool { return option != nil && *option }

// identifyList returns the ID of the informers that have the list's items. The stock cache reports a list of no known kind.
func (c *streamCache) identifyList(list client.ObjectList) informerID {
	id, _ := c.identify(list)
	_, id.metadata = list.(*metav1.PartialObjectMetadataList)
	id.kind.Kind = strings.TrimSuffix(id.kind.Kind, "List")
	return id
}

// checkReadable fails if an informer lacks an object that matches, because that cannot be decoded.
func (c *streamCache) checkReadable(id informerID, matches func(stream.Key) bool) error {
	for _, t := range c.trackedAs(id) {
		for key, reason := range t.Unreadable() {
			if matches(key) {
				// The reason is not wrapped, since a transform's might be NotFound.
				return fmt.Errorf("the %s %q exists, but the cache cannot read it: %v", id.kind.Kind, key.String(), reason) //nolint:errorlint // see above
			}
		}
	}
	return nil
}

// stopPacking must be called before each read that takes no copy.
func (c *streamCache) stopPacking(id informerID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kindOf(id).uncopied.Store(true)
}

func (c *streamCache) GetInformer(ctx context.Context, object client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	i, err := c.Cache.GetInformer(ctx, object, opts...)
	return forProgram(i), err
}

func (c *streamCache) GetInformerForKind(ctx context.Context, kind schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	i, err := c.Cache.GetInformerForKind(ctx, kind, opts...)
	return forProgram(i), err
}

// forProgram leaves an informer of several namespaces alone, since that has no way to its stores.
func forProgram(i cache.Informer) cache.Informer {
	if ours, ok := i.(packedInformer); ok {
		return programsInformer{ours}
	}
	return i
}

// uncopiedKinds returns a function that reports whether the options turn the copies off for a kind, in any namespace.
func uncopiedKinds(opts cache.Options) func(schema.GroupVersionKind) bool {
	inAny := func(namespaces map[string]cache.Config) bool {
		for _, config := range namespaces {
			if isTrue(config.UnsafeDisableDeepCopy) {
				return true
			}
		}
		return false
	}
	all := isTrue(opts.DefaultUnsafeDisableDeepCopy) || inAny(opts.DefaultNamespaces)
	kinds := map[schema.GroupVersionKind]bool{}
	for object, by := range opts.ByObject {
		if isTrue(by.UnsafeDisableDeepCopy) || inAny(by.Namespaces) {
			kind, _ := apiutil.GVKForObject(object, opts.Scheme) // the stock cache reports a failure
			kinds[kind] = true
		}
	}
	return func(kind schema.GroupVersionKind) bool { return all || kinds[kind] }
}
