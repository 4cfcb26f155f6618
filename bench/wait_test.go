//go:build unix

package bench_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"sigs.k8s.io/cli-utils/pkg/kstatus/polling/event"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/cli-utils/pkg/kstatus/watcher"
	"sigs.k8s.io/cli-utils/pkg/object"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream/readiness"
	"github.com/kubestream/kubestream/test/rig/must"
)

var waitObjects = flag.Int("objects", 500, "the number of objects in BenchmarkWait")

// A waiter returns once all objects are ready. It calls listed when it has judged each of them once.
type waiter func(ctx context.Context, cfg *rest.Config, refs []readiness.Ref, listed func()) error

// BenchmarkWait waits for Deployments, Services and ConfigMaps in equal shares. In the job "ready"
// they are ready from the start. In "rollout", the Deployments become ready once the client has seen
// them. The time runs from the call to the verdict. The CPU time includes that of the
// server, which is in the same process. Neither client has a rate limit.
func BenchmarkWait(b *testing.B) {
	waiters := map[string]waiter{"kstatus": waitWithKstatus, "kubestream": waitWithKubestream}
	for _, job := range []string{"ready", "rollout"} {
		b.Run("job="+job, func(b *testing.B) {
			compare(b, []contestant{{name: "kstatus"}, {name: "kubestream"}}, func(tb testing.TB, c contestant) figures {
				return measureWait(tb, waiters[c.name], job == "rollout")
			})
		})
	}
}

func measureWait(tb testing.TB, wait waiter, rollsOut bool) figures {
	server, err := kubetest.NewServer(kubetest.Options{})
	must.OK(tb, err)
	defer server.Close()
	put := func(o runtime.Object) {
		_, err := server.Put(o)
		must.OK(tb, err)
	}
	var (
		refs        []readiness.Ref
		deployments []*appsv1.Deployment
	)
	for i := range *waitObjects {
		meta := metav1.ObjectMeta{Namespace: "prod", Name: fmt.Sprint("app-", i)}
		ref := readiness.Ref{APIVersion: "v1", Kind: []string{"Deployment", "Service", "ConfigMap"}[i%3], Namespace: meta.Namespace, Name: meta.Name}
		switch ref.Kind {
		case "Deployment":
			ref.APIVersion = "apps/v1"
			d := &appsv1.Deployment{ObjectMeta: meta}
			d.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": meta.Name}}
			put(d)
			deployments = append(deployments, d)
		case "Service":
			put(&corev1.Service{ObjectMeta: meta})
		default:
			put(&corev1.ConfigMap{ObjectMeta: meta})
		}
		refs = append(refs, ref)
	}
	rollOut := func() {
		for _, d := range deployments {
			d.Status = appsv1.DeploymentStatus{
				ObservedGeneration: 1, Replicas: 1, UpdatedReplicas: 1, ReadyReplicas: 1, AvailableReplicas: 1,
				Conditions: []appsv1.DeploymentCondition{{Type: appsv1.DeploymentAvailable, Status: corev1.ConditionTrue}},
			}
			put(d)
		}
		deployments = nil
	}
	if !rollsOut {
		rollOut()
	}

	var requests, watches atomic.Int64
	cfg := server.Config()
	cfg.QPS = -1
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return requestCounter{next, &requests, &watches} })
	ctx, cancel := context.WithTimeout(tb.Context(), 5*time.Minute)
	defer cancel()
	begun := time.Now()
	spent := cost(tb, len(refs), func() { must.OK(tb, wait(ctx, cfg, refs, rollOut)) })
	return figures{
		"cpu-ns/object": spent[cpuUnit], "time-ms": time.Since(begun).Seconds() * 1000,
		"requests": float64(requests.Load()), "watches": float64(watches.Load()),
	}
}

type requestCounter struct {
	next              http.RoundTripper
	requests, watches *atomic.Int64
}

func (c requestCounter) RoundTrip(req *http.Request) (*http.Response, error) {
	if c.requests.Add(1); req.URL.Query().Get("watch") == "true" {
		c.watches.Add(1)
	}
	return c.next.RoundTrip(req)
}

func waitWithKubestream(ctx context.Context, cfg *rest.Config, refs []readiness.Ref, listed func()) error {
	_, err := kubestream.Wait(ctx, cfg, refs, kubestream.WaitOptions{Progress: func(string) { listed() }})
	return err
}

// waitWithKstatus uses the status watcher with its defaults.
func waitWithKstatus(ctx context.Context, cfg *rest.Config, refs []readiness.Ref, listed func()) error {
	var ids object.ObjMetadataSet
	for _, ref := range refs {
		ids = append(ids, object.ObjMetadata{Namespace: ref.Namespace, Name: ref.Name, GroupKind: schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()})
	}
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(discovery.NewDiscoveryClientForConfigOrDie(cfg)))
	events := watcher.NewDefaultStatusWatcher(dynamic.NewForConfigOrDie(cfg), mapper).Watch(ctx, ids, watcher.Options{})
	defer func() { // it stops only if its channel is read to the end, which the caller need not wait for
		go func() {
			for range events { //nolint:revive // the events are dropped
			}
		}()
	}()

	seen, ready := map[object.ObjMetadata]bool{}, map[object.ObjMetadata]bool{}
	for ev := range events {
		switch ev.Type {
		case event.ErrorEvent:
			return ev.Error
		case event.ResourceUpdateEvent:
			id := ev.Resource.Identifier
			if seen[id] = true; len(seen) == len(ids) {
				listed()
			}
			if delete(ready, id); ev.Resource.Status == status.CurrentStatus {
				ready[id] = true
			}
			if len(ready) == len(ids) {
				return nil
			}
		}
	}
	return errors.New("the watcher has ended")
}
