package informer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
)

// A Source describes an informer of one resource. Its transform runs as soon as an object
// is decoded, so only the result is kept. An object whose transform fails is treated like one that cannot be decoded.
type Source struct {
	// Config names the server, and has the credentials.
	Config *rest.Config

	// HTTPClient, if set, carries the requests. Its credentials and TLS settings replace those of Config.
	HTTPClient *http.Client

	// Resource must have a Type, which is the Go type of the informer's objects. It may
	// also be unstructured, or metav1.PartialObjectMetadata. See [kube.ResourceOf].
	Resource kube.Resource

	// Query selects the objects, and the fields to keep. With Only, the objects
	// carry a mark that makes the server refuse them in an Update: see [kube.IsPartial].
	Query kube.Query

	// Options adjust the stream. An informer cannot have a checkpoint.
	Options kubestream.Options[runtime.Object]

	// Share is as in [Options]. Without it, the objects are unshared whatever the Query says.
	Share bool

	// SkipUnreadable lets the informer sync although some objects cannot be decoded. Its listers then
	// say that those do not exist, so ask [Informer.Unreadable] before you act on an absence.
	// By default the first list fails, as in a stock informer.
	SkipUnreadable bool

	// Pack, if set, gets each object after the transform, and returns what to store in its place. The
	// result must have the object's name, namespace, UID and resource version. Calls do not overlap.
	Pack func(runtime.Object) runtime.Object

	// NewInformer, if set, is called in place of cache.NewSharedIndexInformer. Its informer
	// applies the transform itself, and Share and Pack have no effect.
	NewInformer func(cache.ListerWatcher, runtime.Object, time.Duration, cache.Indexers) cache.SharedIndexInformer

	tweak func(*metav1.ListOptions) // of the factory that holds the informer
}

// New returns the informer. The arguments are those of cache.NewSharedIndexInformer. A
// mistake in s is reported to the watch error handler, and the informer never syncs.
func (s Source) New(resync time.Duration, indexers cache.Indexers) *Informer {
	return s.newInformer(cache.SharedIndexInformerOptions{ResyncPeriod: resync, Indexers: indexers})
}

func (s Source) newInformer(options cache.SharedIndexInformerOptions) *Informer {
	s.Resource.Type = emptyLike(s.Resource.Type)
	if s.NewInformer != nil {
		s.Share, s.Pack = false, nil
		i := s.unbuilt()
		i.adopt(s.NewInformer(i.driver.listerWatcher(), s.Resource.Type, options.ResyncPeriod, options.Indexers), s.Resource.Type)
		return i
	}
	i := s.unbuilt()
	options.ObjectDescription = s.Resource.String()
	i.build(options)
	return i
}

// unbuilt is newInformer with the stream of s.
func (s Source) unbuilt() *Informer {
	health := &status{}
	i := newInformer(s.Resource.String())
	i.stats = health.read
	i.driver.skipUnreadable = s.SkipUnreadable
	i.driver.open = func(opts metav1.ListOptions) producer {
		return func(ctx context.Context, to receiver) error {
			transform := i.currentTransform()
			r := &relay{to: to, status: health, prepare: func(it *item) { s.prepare(it, transform) }}
			health.begin()
			err := s.follow(ctx, r, opts, s.Share && transform == nil)
			switch {
			case ctx.Err() != nil:
				health.stopped(context.Cause(ctx))
			case r.awaiting && isRefusal(err): // the list was good, and the reflector will poll
				health.synced()
				health.paused()
			default:
				health.failed(err)
			}
			return err
		}
	}
	return i
}

// follow runs the stream of an informer.
func (s Source) follow(ctx context.Context, r *relay, opts metav1.ListOptions, shared bool) error {
	if s.Options.Checkpoint != nil {
		return errors.New("informer: an informer cannot have a checkpoint")
	}
	backend := s.backend(opts, shared)
	feed := s.feed(pollableBackend{countedBackend{backend, r.status}}, "")
	if s.Options.AuditInterval != 0 {
		return r.runAudited(ctx, feed, backend, s.Options)
	}
	return r.run(ctx, feed, r.observeHealth)
}

// A pollableBackend ends its stream if the server refuses to watch. The stream would wait for a watch,
// but the reflector goes on with one list after another, as it does with a stock client.
type pollableBackend struct{ source.Backend[runtime.Object] }

func (b pollableBackend) Watch(ctx context.Context, req source.WatchRequest) (source.Watcher[runtime.Object], error) {
	w, err := b.Backend.Watch(ctx, req)
	if isRefusal(err) {
		return nil, &source.Error{Class: source.Fatal, Err: err}
	}
	return w, err
}

// feed starts with a list, or if a version is given, with the changes after it.
func (s Source) feed(backend source.Backend[runtime.Object], version string) source.Feed[runtime.Object] {
	o := s.Options
	attempts := source.ListWatch(backend, source.Options{StallTimeout: o.StallTimeout, PagedLists: o.PagedLists, PageSize: o.PageSize, Logger: o.Logger})
	return backoff.Resume(attempts, version, backoff.Options{Lost: o.Lost, Busy: o.Busy, KeepTrying: o.KeepTrying, Logger: o.Logger})
}

// backend returns the backend for one run. The options are those of the reflector's request,
// to which a custom informer may have added selectors.
func (s Source) backend(opts metav1.ListOptions, shared bool) source.Backend[runtime.Object] {
	if s.Resource.Type == nil {
		return source.Invalid[runtime.Object](fmt.Errorf("informer: the Resource %q needs a Type, such as &corev1.Pod{}", s.Resource.String()))
	}
	if s.tweak != nil {
		s.tweak(&opts)
	}
	cfg, err := s.config(opts)
	if err != nil {
		return source.Invalid[runtime.Object](err)
	}
	q := s.Query
	q.Labels = strings.Trim(q.Labels+","+opts.LabelSelector, ",")
	q.Fields = strings.Trim(q.Fields+","+opts.FieldSelector, ",")
	q.Unshared = q.Unshared || !shared
	return kube.HTTP[runtime.Object](cfg, s.Resource, q)
}

// prepare makes the object of a Put or a Delete ready to be stored.
func (s *Source) prepare(it *item, transform cache.TransformFunc) {
	if it.Err != nil {
		return
	}
	s.setKind(it.Object)
	pack := s.Pack
	if it.Op == source.Delete {
		pack = nil // the object is not stored
	}
	switch {
	case transform != nil:
		it.Object, it.Err = applyTransform(transform, pack, it.Object)
	case pack != nil:
		it.Object = pack(it.Object)
	}
}

// setKind gives an object the TypeMeta that it has in a stock informer.
func (s *Source) setKind(object runtime.Object) {
	switch object := object.(type) {
	case *unstructured.Unstructured:
	case *metav1.PartialObjectMetadata:
		if kind := s.Resource.Type.GetObjectKind().GroupVersionKind(); !kind.Empty() {
			object.SetGroupVersionKind(kind)
		}
	default:
		object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	}
}

// emptyLike keeps only the type and the kind of an example, whose owner may go on to change it.
func emptyLike(example runtime.Object) runtime.Object {
	v := reflect.ValueOf(example)
	if v.Kind() != reflect.Pointer || v.IsNil() {
		return nil
	}
	empty, _ := reflect.TypeAssert[runtime.Object](reflect.New(v.Type().Elem()))
	empty.GetObjectKind().SetGroupVersionKind(example.GetObjectKind().GroupVersionKind())
	return empty
}
