package kubestream

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
)

// Namespaces chooses a set of namespaces. Set one of the two fields.
type Namespaces struct {
	// Names is a fixed list. It needs no rights to the Namespace objects.
	Names []string

	// Labels is a label selector on the Namespace objects, which you must be allowed to list and watch.
	// The set changes as namespaces are created, relabelled and deleted.
	Labels string
}

// InNamespaces follows a set of namespaces, each with the pipeline that open returns for it. That
// pipeline must select only its namespace. It is a [stream.Merge] whose origins are the namespaces,
// so one that is forbidden goes Stale and keeps trying, and the others go on.
func InNamespaces[T any](cfg *rest.Config, set Namespaces, open func(namespace string) stream.Pipeline[T]) stream.Pipeline[T] {
	pipe.NotNil("kubestream.InNamespaces", open == nil)
	if (set.Labels == "") == (len(set.Names) == 0) {
		return refuse[T](errors.New("choose the namespaces either by Names or by Labels"))
	}
	opts := stream.MergeOptions{ByNamespace: true}
	if set.Labels != "" {
		memberList := Pipeline(kube.HTTP[struct{}](cfg, kube.ResourceOf(&corev1.Namespace{}), kube.Query{Labels: set.Labels}))
		return stream.MergeEach(memberList, func(key stream.Key) stream.Pipeline[T] { return open(key.Name) }, opts)
	}
	members := map[string]stream.Pipeline[T]{}
	for _, name := range set.Names {
		if problems := validation.IsDNS1123Label(name); len(problems) > 0 {
			return refuse[T](fmt.Errorf("%q is not the name of a namespace: %s", name, strings.Join(problems, "; ")))
		}
		members[name] = open(name)
	}
	return stream.Merge(members, opts)
}

// InClusters follows a fixed set of clusters, each with the pipeline that open returns for it. It is a
// [stream.Merge] whose origins are the names in the map, so a cluster that is down goes Stale and
// keeps trying, and the others go on.
func InClusters[T any](clusters map[string]*rest.Config, open func(*rest.Config) stream.Pipeline[T]) stream.Pipeline[T] {
	pipe.NotNil("kubestream.InClusters", open == nil)
	members := map[string]stream.Pipeline[T]{}
	for name, cfg := range clusters {
		if name == "" {
			return refuse[T](errors.New("the name of a cluster is empty"))
		}
		members[name] = open(cfg)
	}
	return stream.Merge(members)
}

// InEachCluster is [InClusters] for a set that changes. The pipeline memberList has one object for each
// cluster, such as a Secret with a kubeconfig. The function config makes the cluster's config from that
// object, and the object's key, as a string, is the cluster's origin.
//
// While config fails for an object, or returns certificates that cannot be loaded, that cluster is Stale.
// When the object changes, the cluster connects again and sends only the difference. Config and open
// may be called for several clusters at once.
func InEachCluster[R, T any](memberList stream.Pipeline[R], config func(R) (*rest.Config, error), open func(*rest.Config) stream.Pipeline[T]) stream.Pipeline[T] {
	pipe.NotNil("kubestream.InEachCluster", memberList == nil || config == nil || open == nil)
	return stream.MergeEachOf(memberList, func(_ stream.Key, cluster R) stream.Pipeline[T] {
		return func(ctx context.Context, out chan<- stream.Event[T]) error {
			cfg, err := config(cluster)
			if err == nil {
				err = checkConfig(cfg)
			}
			if err != nil {
				return fmt.Errorf("load the cluster's config: %w", err)
			}
			return open(cfg)(ctx, out)
		}
	})
}

// checkConfig finds what the backend would report as a mistake in the program. Here it is bad data of one cluster.
func checkConfig(cfg *rest.Config) error {
	if cfg == nil {
		return errors.New("it is nil")
	}
	cfg = rest.CopyConfig(cfg)
	if _, _, err := rest.DefaultServerUrlFor(cfg); err != nil {
		return err
	}
	_, err := rest.TLSConfigFor(cfg)
	return err
}

func refuse[T any](err error) stream.Pipeline[T] {
	return func(context.Context, chan<- stream.Event[T]) error { return pipe.AsMistake(err) }
}
