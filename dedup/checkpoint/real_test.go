package checkpoint_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	typedrbacv1 "k8s.io/client-go/kubernetes/typed/rbac/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/store"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/eventtest"
	"github.com/kubestream/kubestream/test/rig/must"
)

// Merges and stores meet the real API server here too, so that one control plane serves all three.
var plane controlplane.Shared

func TestMain(m *testing.M) {
	if spec := os.Getenv(childVariable); spec != "" {
		log.Fatal(runChild(spec))
	}
	os.Exit(plane.Run(m))
}

// realNamespace writes ConfigMaps to a namespace of its own.
type realNamespace struct {
	t      *testing.T
	name   string
	client typedcorev1.ConfigMapInterface
}

func newNamespace(t *testing.T, cp *controlplane.ControlPlane) realNamespace {
	name := cp.Namespace(t)
	return realNamespace{t, name, typedcorev1.NewForConfigOrDie(cp.Config()).ConfigMaps(name)}
}

func (n realNamespace) create(name, value string) {
	must.Get(n.client.Create(n.t.Context(), configMap(n.name, name, value), metav1.CreateOptions{}))
}

func (n realNamespace) update(name, value string) (version string) {
	return must.Get(n.client.Update(n.t.Context(), configMap(n.name, name, value), metav1.UpdateOptions{})).ResourceVersion
}

func (n realNamespace) delete(name string) {
	if err := n.client.Delete(n.t.Context(), name, metav1.DeleteOptions{}); err != nil {
		n.t.Fatal(err)
	}
}

// grant lets the user without rights read the namespace.
func (n realNamespace) grant(cp *controlplane.ControlPlane) {
	rbac, meta := typedrbacv1.NewForConfigOrDie(cp.Config()), metav1.ObjectMeta{Name: "reader"}
	must.Get(rbac.Roles(n.name).Create(n.t.Context(), &rbacv1.Role{
		ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"list", "watch"}}},
	}, metav1.CreateOptions{}))
	must.Get(rbac.RoleBindings(n.name).Create(n.t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: controlplane.Nobody}},
	}, metav1.CreateOptions{}))

	nobody := typedcorev1.NewForConfigOrDie(cp.NobodyConfig()).ConfigMaps(n.name)
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if _, err := nobody.List(n.t.Context(), metav1.ListOptions{}); err == nil {
			return
		} else if time.Now().After(deadline) {
			n.t.Fatal(err)
		}
	}
}

func TestRealMergeGoesOnWhileOneNamespaceIsForbidden(t *testing.T) {
	cp := plane.Get(t)
	open, closed := newNamespace(t, cp), newNamespace(t, cp)
	open.grant(cp)
	open.create("a", "1")
	closed.create("a", "2")
	asNobody := func(namespace string) stream.Pipeline[setting] {
		return kubestream.Pipeline(settings(cp.NobodyConfig(), namespace))
	}

	label := func(n realNamespace, team string) {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: n.name, Labels: map[string]string{"team": team}}}
		must.Get(typedcorev1.NewForConfigOrDie(cp.Config()).Namespaces().Update(t.Context(), namespace, metav1.UpdateOptions{}))
	}
	label(open, open.name)
	memberList := kube.HTTP[struct{}](cp.Config(), kube.Resource{Version: "v1", Name: "namespaces"}, kube.Query{Labels: "team=" + open.name})
	r := eventtest.Start(t, stream.MergeEach(kubestream.Pipeline(memberList), func(key stream.Key) stream.Pipeline[setting] { return asNobody(key.Name) }))
	r.UntilOK()
	label(closed, open.name)
	if got := r.Expect("progress", "stale "+closed.name+":"); !apierrors.IsForbidden(got[1].Err) {
		t.Errorf("the reason is %v", got[1].Err)
	}
	open.update("a", "3")
	r.Expect(fmt.Sprintf("modified %s:%[1]s/a", open.name))
	closed.grant(cp)
	r.UntilOK()
	label(open, "another")
	r.Expect(fmt.Sprintf("deleted %s:%[1]s/a (detached) +", open.name), "progress "+open.name+": (detached)")
	if got, want := fmt.Sprint(r.View), fmt.Sprintf("map[%s:%[1]s/a:{map[value:2]}]", closed.name); got != want {
		t.Errorf("the view is %s, want %s", got, want)
	}
}

func TestRealStoreShowsEachWriteOnceItHasBeenSeen(t *testing.T) {
	cp := plane.Get(t)
	n := newNamespace(t, cp)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var (
		s      store.Store[setting]
		runner sync.WaitGroup
	)
	byValue := store.NewIndex(&s, func(s setting) []string { return []string{s.Data["value"]} })
	runner.Go(func() { _ = s.Run(ctx, kubestream.Pipeline(settings(cp.Config(), n.name))) })
	t.Cleanup(runner.Wait)

	n.create("a", "")
	for i := range 20 {
		now := must.Get(s.UntilSeen(ctx, "", n.update("a", strconv.Itoa(i)), kube.CompareCursors))
		if found := maps.Collect(byValue.Lookup(now, strconv.Itoa(i))); len(found) != 1 {
			t.Fatalf("after write %d the view is %v", i, maps.Collect(now.All()))
		}
	}
	n.delete("a")
	must.Get(s.Until(ctx, func(now *store.Snapshot[setting]) bool { return now.Len() == 0 }))
}

// runUntil runs a program until it has had n changes, and so many origins have synced.
func runUntil(t *testing.T, file checkpoint.File, r recipe[setting], n, origins int) (changes []string, causes map[string]stream.Cause) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	causes = map[string]stream.Cause{}
	c := checkpoint.New(file, checkpoint.Options[setting]{ChangesOnly: true})
	err := c.Run(ctx, r(c), func(ev stream.Event[setting]) error {
		if ev.Type.IsChange() {
			ev.Key.Namespace = ""
			changes = append(changes, ev.String())
		} else if ev.Type == stream.Synced {
			causes[ev.Key.Origin] = ev.Cause
		}
		if !ev.Continues && len(changes) >= n && len(causes) >= origins {
			cancel()
		}
		return nil
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("after %q Run returned %v", changes, err)
	}
	slices.Sort(changes)
	return changes, causes
}

func TestRealCheckpointResumesOneNamespaceAndListsTheOneThatExpired(t *testing.T) {
	cp := plane.Get(t)
	east, west := newNamespace(t, cp), newNamespace(t, cp)
	file := checkpoint.File(filepath.Join(t.TempDir(), "state"))
	both := merged(map[string]source.Backend[setting]{"east": settings(cp.Config(), east.name), "west": settings(cp.Config(), west.name)})
	expect := func(r recipe[setting], wantCauses string, want ...string) {
		t.Helper()
		if got, causes := runUntil(t, file, r, len(want), strings.Count(wantCauses, ":")); !slices.Equal(got, want) || fmt.Sprint(causes) != wantCauses {
			t.Fatalf("\n got %q, %v\nwant %q, %s", got, causes, want, wantCauses)
		}
	}
	for _, n := range []realNamespace{east, west} {
		n.create("a", "1")
		n.create("b", "1")
	}
	expect(both, "map[east:listed west:listed]", "added east:a", "added east:b", "added west:a", "added west:b")

	east.delete("a")
	west.update("b", "2")
	expect(both, "map[east:resumed west:resumed]", "deleted east:a (removed)", "modified west:b")

	// A restart empties the server's history. East then gets a new cursor, while west is out of reach.
	west.delete("a")
	east.create("c", "1")
	cp.Compact(t)
	cp.KillAPIServer()
	cp.StartAPIServer(t)
	expect(func(c *checkpoint.Checkpoint[setting]) stream.Pipeline[setting] {
		return stream.Merge(map[string]stream.Pipeline[setting]{"east": from(settings(cp.Config(), east.name))(c), "west": eventtest.Script[setting](nil)})
	}, "map[east:listed]", "added east:c")

	east.update("c", "2")
	expect(both, "map[east:resumed west:listed]", "deleted west:a (missed)", "modified east:c")
}
