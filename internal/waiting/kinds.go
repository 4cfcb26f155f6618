package waiting

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/internal/discovery"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream/readiness"
)

const (
	// installTime is how long a name without a group may be unknown. Its CRD may have been applied just now.
	installTime = 5 * time.Second
	// slipTime is how long a kind may be unknown while the server has one of nearly that name.
	// The two may belong to one set of CRDs, which is being installed.
	slipTime = 30 * time.Second
)

// discoveryPace is how often the server is asked for a kind that it lacks.
var discoveryPace = backoff.Policy{Initial: discovery.DocumentAge, Max: 2 * time.Second}

// A target is a reference to one kind.
type target struct {
	readiness.Ref

	// resource is set if it is known already.
	resource kube.Resource

	// choice is the same, and not zero, for the kinds of one selection, as in "deploy,sts" or "all".
	// It is enough if one of them has an object.
	choice int
}

// expand returns a target for each kind that a reference stands for.
func (w *wait) expand(ctx context.Context, refs []readiness.Ref) (targets []target, _ error) {
	for i, ref := range refs {
		if ref.APIVersion != "" {
			targets = append(targets, target{Ref: ref})
			continue
		}
		names, err := discovery.Split(ref.Kind)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			match, err := w.resolve(ctx, ref.Cluster, name)
			if err != nil {
				return nil, inCluster(ref.Cluster, err)
			}
			t := target{Ref: ref}
			if len(match.Resources) == 0 {
				t.Kind = name // its watch waits until it is installed
				targets = append(targets, t)
			}
			if match.IsSet || ref.Name == "" {
				t.choice = i + 1
			}
			for _, t.resource = range match.Resources {
				t.APIVersion, t.Kind = apiVersionOf(t.resource), t.resource.Kind
				targets = append(targets, t)
			}
		}
	}
	return targets, nil
}

// resolve rides out an outage. It returns an empty match for one kind that may be installed later.
func (w *wait) resolve(ctx context.Context, cluster, name string) (discovery.Match, error) {
	for attempt := 0; ; attempt++ {
		match, err := lookUp(ctx, w.clusters[cluster], name)
		unknown, isUnknown := errors.AsType[*discovery.UnknownError](err)
		switch class := source.ClassOf(err); {
		case err == nil, ctx.Err() != nil, class == source.Fatal, class == source.Refused && !w.KeepTrying:
			return match, err
		case isUnknown && unknown.Installable && !w.Gone && !strings.HasPrefix(name, "*"):
			return discovery.Match{}, nil
		case isUnknown && !w.KeepTrying && (w.Once || w.Gone || time.Since(w.started) >= installTime):
			return match, err // a misspelt kind must not count as deleted
		}
		w.showLine("waiting for the server: " + err.Error())
		if cause := pipe.Sleep(ctx, discoveryPace.Delay(attempt)); cause != nil {
			return match, fmt.Errorf("%w: %w", cause, err)
		}
	}
}

func lookUp(ctx context.Context, client *discovery.Client, name string) (discovery.Match, error) {
	catalog, err := client.Read(ctx, name)
	if err != nil {
		return discovery.Match{}, err
	}
	return catalog.Resolve(name)
}

func apiVersionOf(resource kube.Resource) string {
	return resource.GroupVersionResource().GroupVersion().String()
}

func inCluster(cluster string, err error) error {
	if cluster == "" {
		return err
	}
	return fmt.Errorf("%s: %w", cluster, err)
}
