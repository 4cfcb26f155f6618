package fleet_test

import (
	"context"
	"errors"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	rbacv1client "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/store"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
	"github.com/kubestream/kubestream/test/rig/netproxy"
)

var quickly = kubestream.Options[name]{Lost: backoff.Policy{Initial: 100 * time.Millisecond, Max: time.Second}, Busy: backoff.Policy{Initial: 100 * time.Millisecond, Max: time.Second}}

// A cluster is a real API server, with its administrator's clients.
type cluster struct {
	*controlplane.ControlPlane
	t    *testing.T
	core corev1client.CoreV1Interface
	rbac rbacv1client.RbacV1Interface
}

func clusterOf(t *testing.T, cp *controlplane.ControlPlane) cluster {
	return cluster{cp, t, corev1client.NewForConfigOrDie(cp.Config()), rbacv1client.NewForConfigOrDie(cp.Config())}
}

func (c cluster) done(_ any, err error) {
	c.t.Helper()
	must.OK(c.t, err)
}

// label sets a label of a namespace to a JSON value.
func (c cluster) label(namespace, key, value string) {
	patch := `{"metadata":{"labels":{"` + key + `":` + value + `}}}`
	c.done(c.core.Namespaces().Patch(c.t.Context(), namespace, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
}

func (c cluster) create(cm *corev1.ConfigMap) {
	c.done(c.core.ConfigMaps(cm.Namespace).Create(c.t.Context(), cm, metav1.CreateOptions{}))
}

var nobody = []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: controlplane.Nobody}}

// letNobodyReadNamespaces returns once the server has taken the change in.
func (c cluster) letNobodyReadNamespaces() {
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{GenerateName: "namespaces-"}, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: []string{"list", "watch"}},
	}}
	role, err := c.rbac.ClusterRoles().Create(c.t.Context(), role, metav1.CreateOptions{})
	must.OK(c.t, err)
	c.done(c.rbac.ClusterRoleBindings().Create(c.t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: named("", role.Name), Subjects: nobody, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name},
	}, metav1.CreateOptions{}))
	c.eventually("nobody may list namespaces", func() bool {
		_, err := corev1client.NewForConfigOrDie(c.NobodyConfig()).Namespaces().List(c.t.Context(), metav1.ListOptions{})
		return err == nil
	})
}

// allow gives or takes the rights of the user nobody in a namespace, and returns once the server has taken the change in.
func (c cluster) allow(namespace string, allowed bool) {
	if bindings := c.rbac.RoleBindings(namespace); allowed {
		c.done(bindings.Create(c.t.Context(), &rbacv1.RoleBinding{
			ObjectMeta: named(namespace, "reader"), Subjects: nobody, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		}, metav1.CreateOptions{}))
	} else {
		must.OK(c.t, bindings.Delete(c.t.Context(), "reader", metav1.DeleteOptions{}))
	}
	c.eventually("the rights have changed", func() bool {
		_, err := corev1client.NewForConfigOrDie(c.NobodyConfig()).ConfigMaps(namespace).List(c.t.Context(), metav1.ListOptions{})
		return (err == nil) == allowed
	})
}

func (c cluster) eventually(what string, holds func() bool) {
	c.t.Helper()
	err := wait.PollUntilContextTimeout(c.t.Context(), 20*time.Millisecond, 2*time.Minute, true, func(context.Context) (bool, error) { return holds(), nil })
	if err != nil {
		c.t.Fatalf("waiting until %s: %v", what, err)
	}
}

// finds returns the condition that Find gives this error.
func finds(s *store.Store[name], key stream.Key, want error) func() bool {
	return func() bool {
		_, err := s.Snapshot().Find(key)
		return errors.Is(err, want)
	}
}

func TestRealNamespacesAreForbiddenAllowedRelabelledAndDeleted(t *testing.T) {
	c := clusterOf(t, plane.Get(t))
	a, b := c.Namespace(t), c.Namespace(t)
	for _, namespace := range []string{a, b} {
		c.label(namespace, "tenant", `"yes"`)
		c.create(configMap(namespace, "c"))
	}
	c.letNobodyReadNamespaces()
	c.allow(a, true)
	proxy, err := netproxy.Start(c.Addr())
	must.OK(t, err)
	t.Cleanup(proxy.Close)
	cfg := c.NobodyConfig()
	cfg.Host = "https://" + proxy.Addr()
	var monitor stream.Monitor
	s := storeOf(t, stream.Observe(sourcetest.Check(inNamespaces(cfg, tenants, &corev1.ConfigMap{}, quickly)), &monitor))
	in := func(namespace, name string) stream.Key { return stream.Key{Namespace: namespace, Name: name} }

	c.eventually("a has listed", finds(s, in(a, "c"), nil))
	c.eventually("b is forbidden", func() bool { return apierrors.IsForbidden(s.Snapshot().OriginHealth(b).Err) })
	c.allow(b, true)
	c.eventually("b has listed", finds(s, in(b, "c"), nil))

	c.allow(a, false)
	proxy.Disconnect() // the server checks rights only when a watch starts
	c.eventually("a is forbidden", func() bool { return apierrors.IsForbidden(s.Snapshot().OriginHealth(a).Err) })
	c.create(configMap(a, "new"))
	c.create(configMap(b, "new"))
	c.eventually("b goes on", finds(s, in(b, "new"), nil))
	c.eventually("the new object of a is unknown", finds(s, in(a, "new"), store.ErrUnknown))
	c.allow(a, true)
	c.eventually("a has caught up", finds(s, in(a, "new"), nil))

	c.label(a, "tenant", "null")
	c.eventually("a has left", finds(s, in(a, "c"), store.ErrNotFound))
	must.OK(t, c.core.Namespaces().Delete(t.Context(), b, metav1.DeleteOptions{}))
	terminating, err := c.core.Namespaces().Get(t.Context(), b, metav1.GetOptions{})
	must.OK(t, err)
	terminating.Spec.Finalizers = nil // as the namespace controller would
	c.done(c.core.Namespaces().Finalize(t.Context(), terminating, metav1.UpdateOptions{}))
	c.eventually("b has left", func() bool { return s.Snapshot().Len() == 0 && s.Snapshot().Health().OK() })

	if stats := monitor.Stats(); stats.Added != 4 || stats.Deleted != 4 {
		t.Errorf("4 objects were added %d times and deleted %d times", stats.Added, stats.Deleted)
	}
	for origin := range s.Snapshot().Health().Members() {
		t.Errorf("%s is still a member", origin)
	}
}

func TestTheMirrorServesTheRealNamespacesThatItMayRead(t *testing.T) {
	c := clusterOf(t, plane.Get(t))
	allowed, forbidden := c.Namespace(t), c.Namespace(t)
	c.label(allowed, "mirror", `"yes"`)
	c.label(forbidden, "mirror", `"yes"`)
	c.letNobodyReadNamespaces()
	c.allow("default", true)
	c.allow(allowed, true)
	original := configMap("default", "settings")
	original.Data = map[string]string{"colour": "red"}
	c.create(original)
	background(t, func(ctx context.Context) error { return mirror(ctx, c.NobodyConfig(), c.core) })

	mirrored := func(namespace string) func() bool {
		return func() bool {
			got, err := c.core.ConfigMaps(namespace).Get(t.Context(), "settings", metav1.GetOptions{})
			return err == nil && maps.Equal(got.Data, original.Data)
		}
	}
	c.eventually("the copy is made", mirrored(allowed))
	original.Data["colour"] = "blue"
	c.done(c.core.ConfigMaps("default").Update(t.Context(), original, metav1.UpdateOptions{}))
	c.eventually("the copy has changed", mirrored(allowed))
	if _, err := c.core.ConfigMaps(forbidden).Get(t.Context(), "settings", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("the mirror took an unknown copy for a missing one: %v", err)
	}
	c.allow(forbidden, true)
	c.eventually("the other copy is made", mirrored(forbidden))
}

func TestOneOfTwoRealClustersIsKilled(t *testing.T) {
	east, west := clusterOf(t, plane.Get(t)), clusterOf(t, controlplane.Start(t, controlplane.Options{}))
	run := func(c cluster, name, image string) {
		p := &corev1.Pod{ObjectMeta: named("default", name), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: image}}}}
		c.done(c.core.Pods("default").Create(t.Context(), p, metav1.CreateOptions{}))
	}
	run(east, "web", "web:1")
	run(west, "web", "web:2")
	clusters := map[string]*rest.Config{"east": east.Config(), "west": west.Config()}
	s := storeOf(t, sourcetest.Check(kubestream.InClusters(clusters, func(cfg *rest.Config) stream.Pipeline[name] {
		return namesOf(cfg, &corev1.Pod{}, kube.Query{}, quickly)
	})))
	must.OK(t, store.UntilSynced(t.Context(), s))
	expectImages := func(want map[string]int) {
		t.Helper()
		if got, err := imagesInUse(t.Context(), clusters); err != nil || !maps.Equal(got, want) {
			t.Errorf("the images are %v, %v; want %v", got, err, want)
		}
	}
	expectImages(map[string]int{"web:1": 1, "web:2": 1})

	west.KillAPIServer()
	run(east, "db", "db:1")
	pod := func(origin, name string) stream.Key {
		return stream.Key{Origin: origin, Namespace: "default", Name: name}
	}
	east.eventually("east goes on", finds(s, pod("east", "db"), nil))
	east.eventually("west is unknown", finds(s, pod("west", "db"), store.ErrUnknown))
	east.eventually("west keeps its pod", finds(s, pod("west", "web"), nil))
	expectImages(map[string]int{"web:1": 1, "db:1": 1})
}
