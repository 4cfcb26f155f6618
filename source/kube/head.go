package kube

import (
	"context"
	"errors"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/internal/call"
	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/source"
)

// absent is the name of an object or a namespace that is not expected to exist.
const absent = "kubestream-no-such-object"

// headOptions ask for a current version and, if possible, no object. The query's own
// selectors stay, since rights may be tied to them.
func (s *selection) headOptions() metav1.ListOptions {
	opts := s.listOptions(source.ListRequest{Limit: 1})
	if _, named := s.fields.RequiresExactMatch(metav1.ObjectNameField); !named {
		opts.FieldSelector = withName(s.fields, absent).String()
	}
	return opts
}

// typedHead reads one key through a client whose path cannot be changed. Recent servers take
// the namespace from the selector, which a resource without namespaces may refuse.
func (s *selection) typedHead(list func(metav1.ListOptions) (string, error)) (string, error) {
	opts := s.headOptions()
	if s.Namespace == "" {
		narrowed := opts
		narrowed.FieldSelector += ",metadata.namespace=" + absent
		if cursor, err := list(narrowed); !apierrors.IsBadRequest(err) {
			return cursor, err
		}
	}
	return list(opts)
}

// readHead reads one key of the store. The server finds an object by its name only within
// a namespace, and otherwise scans the whole collection.
func (b *httpBackend[T]) readHead(ctx context.Context) (string, error) {
	opts, ignore := b.selection.headOptions(), func(wire.Raw) error { return nil }
	if b.selection.Namespace == "" && !b.clusterScoped.Load() {
		page, err := b.list(ctx, b.urlOf(b.resource.path(absent)), opts, ignore)
		if !apierrors.IsNotFound(err) {
			return page.Cursor, err
		}
	}
	page, err := b.list(ctx, b.url, opts, ignore)
	if err == nil {
		b.clusterScoped.Store(true)
	}
	return page.Cursor, err
}

// A sharedHead is a read of the server's version that serves all the streams of a link.
type sharedHead struct {
	askedAt time.Time
	done    chan struct{} // closed once the rest is set
	cursor  string
	err     error
}

// Head implements [source.Orderer].
func (b *httpBackend[T]) Head(ctx context.Context) (string, error) {
	session := call.Of(ctx)
	l, _ := session.Beside.(*link)
	if l == nil {
		return b.readHead(ctx)
	}
	for {
		head, ours := l.head(storeOf(b.resource), session.Since)
		if ours {
			defer close(head.done)
			if head.cursor, head.err = b.readHead(ctx); head.err != nil && !errors.Is(head.err, call.Overloaded) {
				l.forgetHead(storeOf(b.resource), head) // the failure may be this stream's alone
			}
			return head.cursor, head.err
		}
		select {
		case <-head.done:
		case <-ctx.Done():
			return "", context.Cause(ctx)
		}
		if head.err == nil || errors.Is(head.err, call.Overloaded) {
			session.Update(func(a *call.Answer) { a.AskedAt = head.askedAt })
			return head.cursor, head.err
		}
	}
}

// head returns a read of the store that began at or after since. If ours is true, the caller must make it.
func (l *link) head(store string, since time.Time) (head *sharedHead, ours bool) {
	pool.Lock()
	defer pool.Unlock()
	if head = l.heads[store]; head != nil && !head.askedAt.Before(since) {
		return head, false
	}
	if l.heads == nil {
		l.heads = map[string]*sharedHead{}
	}
	l.heads[store] = &sharedHead{askedAt: time.Now(), done: make(chan struct{})}
	return l.heads[store], true
}

func (l *link) forgetHead(store string, head *sharedHead) {
	pool.Lock()
	defer pool.Unlock()
	if l.heads[store] == head {
		delete(l.heads, store)
	}
}

// storeOf names the store that holds a resource, as far as that can be told. Events often have
// an etcd of their own, and a group that is not built in may be served by another server.
func storeOf(res Resource) string {
	switch builtIn := !strings.Contains(res.Group, ".") || strings.HasSuffix(res.Group, ".k8s.io"); {
	case res.Name == "events":
		return res.Name
	case builtIn:
		return ""
	default:
		return res.Group
	}
}
