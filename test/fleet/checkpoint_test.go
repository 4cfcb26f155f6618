package fleet_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
)

func TestACheckpointGoesOnWithoutAForbiddenMemberAndForgetsOneThatHasLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := serve(t, tenant("good"), tenant("bad"), tenant("left"), configMap("good", "c"), configMap("bad", "c"), configMap("left", "c"))
		file := checkpoint.File(filepath.Join(t.TempDir(), "state"))
		run := func() string {
			var changes []string
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
			defer cancel()
			saved := checkpoint.New(file, checkpoint.Options[name]{ChangesOnly: true})
			err := saved.Run(ctx, inNamespaces(server.Config(), tenants, &corev1.ConfigMap{}, kubestream.Options[name]{Checkpoint: saved}), func(ev stream.Event[name]) error {
				if ev.Type.IsChange() {
					changes = append(changes, fmt.Sprint(ev.Type, " ", ev.Key))
				}
				return nil
			})
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Fatal(err)
			}
			slices.Sort(changes)
			return strings.Join(changes, ", ")
		}
		run()
		allow := server.Inject(kubetest.Fault{Code: 403, Namespace: "bad"})
		put(t, server, configMap("good", "new"), configMap("bad", "new"), &corev1.Namespace{ObjectMeta: named("", "left")})
		if got := run(); got != "added good:good/new, deleted left:left/c" {
			t.Errorf("with a forbidden member, got %q", got)
		}
		allow()
		if got := run(); got != "added bad:bad/new" {
			t.Errorf("after its return, got %q", got)
		}
	})
}

func TestACheckpointKeepsItsMembersWhileTheirListIsStillLoading(t *testing.T) {
	// The longer delay is beyond the stall timeout.
	for _, delay := range []time.Duration{time.Second, 3 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			server := serve(t, configMap("a", "c"), configMap("b", "c"))
			file := checkpoint.File(filepath.Join(t.TempDir(), "state"))
			run := func(members ...string) string {
				var memberList memory.Collection[string]
				loaded := memberList.Loading()
				time.AfterFunc(delay, func() {
					for _, member := range members {
						memberList.Put("", member, member)
						time.Sleep(time.Second)
					}
					loaded()
				})
				saved := checkpoint.New(file, checkpoint.Options[name]{ChangesOnly: true})
				fleet := stream.MergeEachOf(kubestream.Pipeline(memberList.Backend(nil)), func(_ stream.Key, namespace string) stream.Pipeline[name] {
					return namesOf(server.Config(), &corev1.ConfigMap{}, kube.Query{Namespace: namespace}, kubestream.Options[name]{Checkpoint: saved})
				})
				return changesOfOneRun(t, saved, fleet, 5*time.Minute)
			}
			for _, c := range []struct{ members, want string }{{"a b", "added a:a/c, added b:b/c"}, {"a b", ""}, {"a", "deleted b:b/c"}} {
				if got := run(strings.Fields(c.members)...); got != c.want {
					t.Errorf("with the members %s after %v, got %q, want %q", c.members, delay, got, c.want)
				}
			}
		})
	}
}
