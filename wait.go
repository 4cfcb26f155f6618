package kubestream

import (
	"context"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/internal/option"
	"github.com/kubestream/kubestream/internal/waiting"
	"github.com/kubestream/kubestream/stream/readiness"
)

// WaitOptions change what [Wait] waits for. By default, that is for every object to be ready.
type WaitOptions struct {
	// Rule judges each object. The default is [readiness.Default], or with Gone [readiness.Exists].
	Rule readiness.Rule

	// Gone waits until no object is left. A named object is also gone when another has taken
	// its name. Rule then only decides whether an object has failed.
	Gone bool

	// Count, if set, waits until at least this many objects are ready, or, if it is 0, until
	// none is. An object that fails then does not end the wait.
	Count *int

	// Once judges the objects as soon as they are listed, and waits for no change.
	Once bool

	// KeepTrying retries a refusal at the start, such as a 403, which otherwise ends the wait.
	KeepTrying bool

	// FailFast, if set, fails a workload or a pod once a container has been unable to start for this long,
	// as with an image that cannot be pulled, or has kept crashing. Only the pods of the newest revision count.
	// It needs the rights to list and watch pods. Without them, or with Count, it has no effect.
	FailFast time.Duration

	// Exclude leaves out the objects for which it returns true. It also gets each kind of a selection, as a
	// reference without a Name. It may be called concurrently.
	Exclude func(readiness.Ref) bool

	// Progress gets a line for each change, as in "7 of 9 ready; waiting for …". It is called
	// on the goroutine of Wait. The line can hold text from the cluster.
	Progress func(line string)

	// Clusters has the config for each Cluster that a reference names.
	Clusters map[string]*rest.Config
}

// Wait waits until all the objects are ready at the same moment, on a healthy view. It returns the
// status of each, in the order of refs, whether or not it succeeds. The options may be left out.
//
// It ends with [readiness.ErrFailed] as soon as an object has failed. That includes a named object that is
// deleted, if no other takes its name within five seconds. A Job that has finished keeps its outcome when it is
// removed. An object or a kind that does not exist yet is waited for, and so is a server that is down.
// So give ctx a deadline. The error then wraps the cause of ctx, and says what was not ready.
//
// A kind that seems to be misspelt is an error, unless KeepTrying is set. That is a name without a group that the
// server does not know, or a kind that is one letter away from one that the server has.
//
// Wait takes one watch for each kind and namespace, and needs the rights to list and watch there. If an object is
// not ready, it also watches the Warning Events and the pods of that namespace, to say why. It can do without them.
// For a pending claim it watches the StorageClasses, to learn whether the claim only waits for its first consumer.
func Wait(ctx context.Context, cfg *rest.Config, refs []readiness.Ref, options ...WaitOptions) ([]readiness.Status, error) {
	opts, err := option.One(options)
	if err != nil {
		return nil, err
	}
	return waiting.Run(ctx, cfg, refs, waiting.Options(opts))
}
