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
	"github.com/kubestream/kubestream/source/kubetest"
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
