package kubestream

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/internal/discovery"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
)

// ErrUnknownKind is in the error for a name that stands for no kind on the server.
var ErrUnknownKind = discovery.ErrUnknown

// Kinds chooses a set of kinds.
type Kinds struct {
	// Names are spelled as for kubectl: "deploy", "Pod", "widgets.example.com", a category such as "all",
	// or several of these with commas between them. "*" is every kind, and "*.example.com" every kind of one group.
	Names []string

	// KeepTrying waits for any name that the server does not know yet. Without it, only a name with
	// its group is waited for, as in "widgets.example.com". Any other ends the stream with [ErrUnknownKind],
	// and so does a name that is one letter away from a kind that the server has.
	KeepTrying bool
}

// OfKinds follows a set of kinds, each with the pipeline that open returns for it. It is a [stream.Merge] whose
// origins are the resources, as in "deployments.apps". So one that is forbidden goes Stale and keeps trying, and the others go on.
//
// The set follows the server's discovery, which is read every few seconds. A CRD that is installed later joins,
// and one that is removed leaves. A kind comes once, in the version that was preferred when it joined.
// A checkpoint keeps that version across a restart.
// An aggregated API that is down, and may have some of the kinds, is a Stale member with the name of its group.
//
// Open may return nil to leave a kind out. It may be called several times for one kind, and concurrently.
func OfKinds[T any](cfg *rest.Config, set Kinds, open func(kube.Resource) stream.Pipeline[T]) stream.Pipeline[T] {
	pipe.NotNil("kubestream.OfKinds", open == nil)
	names, err := discovery.Split(set.Names...)
	if err != nil {
		return refuse[T](err)
	}
	return func(ctx context.Context, out chan<- stream.Event[T]) error {
		client, err := discovery.NewClient(cfg)
		if err != nil {
			return err
		}
		defer client.Close()
		members := discovery.Follow(client, names, set.KeepTrying, scope.Of(ctx).SavedMembers())
		// Discovery is cheap, and the whole stream is Stale until it is back.
		soon := backoff.Policy{Initial: 500 * time.Millisecond, Max: 5 * time.Second}
		memberList := Pipeline(members, Options[discovery.Member]{KeepTrying: set.KeepTrying, Lost: soon})

		isWanted := func(m discovery.Member) bool { return m.Fault != "" || open(m.Resource) != nil }
		return stream.MergeEachOf(stream.Filter(memberList, isWanted), func(_ stream.Key, m discovery.Member) stream.Pipeline[T] {
			if m.Fault != "" {
				return staleFor[T](errors.New(m.Fault))
			}
			return open(m.Resource)
		})(ctx, out)
	}
}

// staleFor is a member that has no objects, and is Stale until it is stopped.
func staleFor[T any](reason error) stream.Pipeline[T] {
	return func(ctx context.Context, out chan<- stream.Event[T]) error {
		if err := stream.Send(ctx, out, stream.Event[T]{Type: stream.Stale, Err: reason, Health: stream.Health{Err: reason}}); err != nil {
			return err
		}
		<-ctx.Done()
		return context.Cause(ctx)
	}
}

// FindKinds returns the resources that the names stand for now, each once. The names are those of [Kinds].
// A resource is ready for [kube.HTTP], which then does not check the names of fields.
//
// It asks the server once, and does not retry. If a short name fits several kinds, the choice
// is kubectl's, and the WarningHandler of cfg is told.
func FindKinds(ctx context.Context, cfg *rest.Config, names ...string) ([]kube.Resource, error) {
	names, err := discovery.Split(names...)
	if err != nil {
		return nil, err
	}
	client, err := discovery.NewClient(cfg)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	catalog, err := client.Read(ctx, names...)
	if err != nil {
		return nil, err
	}
	var found []kube.Resource
	for _, name := range names {
		match, err := catalog.Resolve(name)
		if err != nil {
			return nil, err
		}
		found = slices.Concat(found, match.Resources)
	}
	return discovery.Distinct(found), nil
}
