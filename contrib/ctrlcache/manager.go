package ctrlcache

import (
	"errors"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// Configure returns a manager's options with the cache of [With] and the client of [NewClient],
// so that partial objects never come without their guard. Call it last, and pass the result
// to ctrl.NewManager.
//
// If mgr has a NewClient, the guard wraps its client. It must not have a NewCache.
func Configure(mgr manager.Options, options Options) manager.Options {
	if mgr.NewCache != nil {
		mgr.NewCache = func(*rest.Config, cache.Options) (cache.Cache, error) {
			return nil, errors.New("ctrlcache.Configure sets NewCache, but the manager's options have one already")
		}
		return mgr
	}
	options.ignoreHTTPClient = mgr.Cache.HTTPClient == nil
	mgr.NewCache = With(options)

	inner := mgr.NewClient
	if inner == nil {
		inner = client.New
	}
	mgr.NewClient = func(cfg *rest.Config, opts client.Options) (client.Client, error) {
		return newGuarded(inner, cfg, opts)
	}
	return mgr
}
