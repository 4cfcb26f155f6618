package main

import (
	"context"
	"fmt"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/store"
)

// A write is a request that the view may not show yet.
type write struct {
	resource kube.Resource
	key      stream.Key
	uid      string // empty for a create

	// version is empty if the answer has none to wait for: after a delete, after a write that may have
	// removed the last finalizer, and after a failure, since the server may have made the write all the same.
	version string
}

// write sends a request on behalf of a set, and leaves a note of it for the next step.
func (c *controller) write(verb string, set *orderedSet, resource kube.Resource, target metav1.Object, send func() (metav1.Object, error)) error {
	w := &write{resource: resource, key: set.key().WithName(target.GetName()), uid: string(target.GetUID())}
	c.unseen.Store(set.key(), w)
	result, err := send()
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, w.key.Name, err)
	}
	if result != nil && !mayBeGone(result) {
		w.version = result.GetResourceVersion()
	}
	c.log.Info(verb, zap.Stringer("object", w.key))
	return nil
}

// mayBeGone reports whether a write may have completed a deletion. The server then answers with the version from before the write.
func mayBeGone(result metav1.Object) bool {
	return result.GetDeletionTimestamp() != nil && len(result.GetFinalizers()) == 0
}

// catchUp waits until the views are no older than the last write for a set.
func (c *controller) catchUp(ctx context.Context, set stream.Key) (err error) {
	last, ok := c.unseen.Load(set)
	if !ok {
		return nil
	}
	w := last.(*write)
	if w.resource.Name == setResource.Name {
		err = await(ctx, &c.sets, c.dynamic, w)
	} else {
		err = await(ctx, &c.pods, c.dynamic, w)
	}
	if err != nil {
		w.version = "" // a server that has been restored from a backup may never reach it
		return fmt.Errorf("wait to see the last write to %s: %w", w.key.Name, err)
	}
	c.unseen.Delete(set)
	return nil
}

func await[T any](ctx context.Context, view *store.Store[T], client dynamic.Interface, w *write) error {
	if w.version == "" {
		live, err := client.Resource(w.resource.GroupVersionResource()).Namespace(w.key.Namespace).Get(ctx, w.key.Name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			_, err = view.Until(ctx, func(now *store.Snapshot[T]) bool { return w.uid == "" || now.UID(w.key) != w.uid })
			return err
		case err != nil:
			return err
		}
		w.version = live.GetResourceVersion()
	}
	_, err := view.UntilSeen(ctx, "", w.version, kube.CompareCursors)
	return err
}
