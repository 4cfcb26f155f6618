package e2e_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/dedup"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

// ConfigMaps are served from etcd itself, so that a compaction takes effect without a restart.
var plane = controlplane.Shared{Options: controlplane.Options{APIServerFlags: []string{"--watch-cache-sizes=configmaps#0"}}}

type withPlane struct{ *testing.M }

func (m withPlane) Run() int { return plane.Run(m.M) }

func TestMain(m *testing.M) { goleak.VerifyTestMain(withPlane{m}) }

// A cluster is a namespace of its own on the real API server.
type cluster struct {
	*controlplane.ControlPlane
	t          *testing.T
	query      kube.Query
	pods       corev1client.PodInterface
	configMaps corev1client.ConfigMapInterface
}

func realCluster(t *testing.T) *cluster {
	t.Helper()
	cp := plane.Get(t)
	namespace, core := cp.Namespace(t), corev1client.NewForConfigOrDie(cp.Config())
	return &cluster{cp, t, kube.Query{Namespace: namespace}, core.Pods(namespace), core.ConfigMaps(namespace)}
}

func (c *cluster) follow(cfg *rest.Config, options ...podOptions) *reader[pod.Summary] {
	return read(c.t, kubestream.ReadyPods(c.t.Context(), cfg, c.query, options...))
}

// run creates ready pods.
func (c *cluster) run(names ...string) {
	c.t.Helper()
	for _, name := range names {
		p := readyPod(name, "")
		p.Namespace = ""
		p.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}}
		_, err := c.pods.Create(c.t.Context(), p, metav1.CreateOptions{})
		must.OK(c.t, err)
		c.setStatus(name, readyPod(name, "10.0.0.1").Status)
	}
}

func (c *cluster) setStatus(name string, status corev1.PodStatus) {
	c.t.Helper()
	p, err := c.pods.Get(c.t.Context(), name, metav1.GetOptions{})
	must.OK(c.t, err)
	status.QOSClass = p.Status.QOSClass
	p.Status = status
	_, err = c.pods.UpdateStatus(c.t.Context(), p, metav1.UpdateOptions{})
	must.OK(c.t, err)
}

// move changes the address of a pod from 10.0.0.1 to 10.0.0.2.
func (c *cluster) move(name string) { c.setStatus(name, readyPod(name, "10.0.0.2").Status) }

func (c *cluster) annotate(name, note string) {
	c.t.Helper()
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"note":%q}}}`, note)
	_, err := c.pods.Patch(c.t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	must.OK(c.t, err)
}

func (c *cluster) remove(name string) {
	c.t.Helper()
	must.OK(c.t, c.pods.Delete(c.t.Context(), name, *metav1.NewDeleteOptions(0)))
}

func assemble[T any](b source.Backend[T], opts source.Options) stream.Pipeline[T] {
	return dedup.ByState(backoff.Reconnect(source.ListWatch(b, opts), backoff.Options{}))
}

// recordRequests returns a function that names the requests made under cfg so far.
func recordRequests(cfg *rest.Config) func() string {
	var (
		mu    sync.Mutex
		kinds []string
	)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			kind := "page"
			switch query := req.URL.Query(); {
			case query.Has("sendInitialEvents"):
				kind = "streaming list"
			case query.Has("watch"):
				kind = "watch"
			case query.Get("limit") == "1":
				kind = "head"
			}
			mu.Lock()
			kinds = append(kinds, kind)
			mu.Unlock()
			return next.RoundTrip(req)
		})
	})
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		return strings.Join(kinds, ", ")
	}
}

func TestRealPodsAreListedAddedChangedAndDeleted(t *testing.T) {
	for requests, opts := range map[string]source.Options{"streaming list": {}, "page, page, watch": {PagedLists: true, PageSize: 2}} {
		t.Run(requests, func(t *testing.T) {
			c := realCluster(t)
			c.run("b", "a", "unready")
			c.setStatus("unready", corev1.PodStatus{Phase: corev1.PodRunning})
			cfg := c.Config()
			made, open := recordRequests(cfg), countConnections(cfg)
			r := read(t, pod.Ready(assemble(kubestream.Pods(cfg, c.query), opts)).Start(t.Context()))
			first := r.expect("added a, added b, synced (listed)")[0].Object
			equal(t, "the summary", fmt.Sprint(first.AddrPorts("http"), first.Node), "[10.0.0.1:8080]n1")

			c.run("c")
			c.annotate("a", "no summary holds this")
			c.move("b")
			c.remove("c")
			events := r.expect("added c, modified b, deleted c (filtered)")
			equal(t, "the addresses", fmt.Sprint(events[1].Old.IPs, events[1].Object.IPs), "[10.0.0.1] [10.0.0.2]")
			equal(t, "requests", made(), requests+", head")
			r.Close()
			equal(t, "open connections", open.Load(), 0)
		})
	}
}

func TestARealTerminatingPodLeavesTheReadySetOnce(t *testing.T) {
	c := realCluster(t)
	c.run("a")
	r := c.follow(c.Config())
	r.expect("added a, synced (listed)")
	must.OK(t, c.pods.Delete(t.Context(), "a", *metav1.NewDeleteOptions(600)))
	final := r.expect("deleted a (filtered)")[0].Final
	equal(t, "terminating and still serving", final.Terminating && final.Serving, true)
	c.remove("a")
	c.run("b")
	r.expect("added b")
}

func TestARealEvictedPodsDeleteCarriesItsAddress(t *testing.T) {
	c := realCluster(t)
	c.run("a")
	r := c.follow(c.Config())
	r.expect("added a, synced (listed)")
	c.setStatus("a", corev1.PodStatus{Phase: corev1.PodFailed, Reason: "Evicted"})
	deleted := r.expect("deleted a (filtered)")[0]
	equal(t, "the announced and the final addresses", fmt.Sprint(deleted.Object.IPs, deleted.Final.IPs), "[10.0.0.1] []")
}

func TestRealRefusalsEndTheStreamAtOnce(t *testing.T) {
	c := realCluster(t)
	stranger := c.Config()
	stranger.BearerToken = "unknown"
	equal(t, "IsForbidden", apierrors.IsForbidden(c.follow(c.NobodyConfig()).failure("watch pods in "+c.query.Namespace, "forbidden")), true)
	equal(t, "IsUnauthorized", apierrors.IsUnauthorized(c.follow(stranger).failure("watch pods in ")), true)

	c.query.Fields = "spec.colour=red"
	equal(t, "IsBadRequest", apierrors.IsBadRequest(c.follow(c.Config()).failure("list pods in ", "spec.colour")), true)
	c.query.Fields, c.query.Labels = "", "app in (web"
	equal(t, "IsBadRequest", apierrors.IsBadRequest(c.follow(c.Config()).failure("label selector", "app in (web")), true)

	absent := kube.Resource{Group: "example.com", Version: "v1", Name: "absentees"}
	r := read(t, kubestream.Watch[widget](t.Context(), c.Config(), absent, kube.Query{}))
	equal(t, "IsNotFound", apierrors.IsNotFound(r.failure("absentees.example.com")), true)
}

func TestARealCustomResourceIsReadInEveryForm(t *testing.T) {
	c := realCluster(t)
	ctx, cfg := t.Context(), c.Config()
	gvr := c.InstallCRD(t, controlplane.CRD{Group: "example.com", Kind: "Widget"})
	widgets := dynamic.NewForConfigOrDie(cfg).Resource(gvr).Namespace(c.query.Namespace)
	patch := func(spec string) {
		must.Get(widgets.Patch(ctx, "a", types.MergePatchType, []byte(`{"spec":`+spec+`}`), metav1.PatchOptions{}))
	}
	must.Get(widgets.Create(ctx, newWidget("a", map[string]any{"size": int64(1)}), metav1.CreateOptions{}))

	sizes := read(t, kubestream.Watch[widget](ctx, cfg, widgetResource, c.query))
	equal(t, "the size", sizes.expect("added a, synced (listed)")[0].Object.Spec.Size, 1)
	whole := []*reader[*unstructured.Unstructured]{
		read(t, kubestream.Watch[*unstructured.Unstructured](ctx, cfg, widgetResource, c.query)),
		read(t, kubestream.Pipeline(kube.Typed[*unstructured.Unstructured](widgets, kube.Query{})).Start(ctx)),
	}
	for _, r := range whole {
		equal(t, "the kind", r.expect("added a, synced (listed)")[0].Object.GetKind(), "Widget")
	}

	patch(`{"colour":"red"}`)
	patch(`{"size":2}`)
	patch(`{"size":"large"}`)
	must.OK(t, widgets.Delete(ctx, "a", metav1.DeleteOptions{}))
	equal(t, "the last good size", sizes.expect("modified a, skipped a, deleted a (removed)")[2].Object.Spec.Size, 2)
	for _, r := range whole {
		last := r.expect("modified a, modified a, modified a, deleted a (removed)")[3].Object
		equal(t, "the spec", fmt.Sprint(last.Object["spec"]), "map[colour:red size:large]")
	}
}

func TestRealPodsAreReadWholeUnstructuredAndAsMetadata(t *testing.T) {
	c := realCluster(t)
	c.run("a")
	ctx, cfg, untyped := t.Context(), c.Config(), kube.Resource{Version: "v1", Name: "pods"}
	whole := read(t, kubestream.Watch[*corev1.Pod](ctx, cfg, untyped, c.query))
	loose := read(t, kubestream.Watch[*unstructured.Unstructured](ctx, cfg, untyped, c.query))
	metadata := read(t, kubestream.Watch[*metav1.PartialObjectMetadata](ctx, cfg, untyped, c.query))
	paged := read(t, assemble(kube.HTTP[*metav1.PartialObjectMetadata](cfg, untyped, c.query), source.Options{PagedLists: true}).Start(ctx))

	const listed = "added a, synced (listed)"
	equal(t, "the address", whole.expect(listed)[0].Object.Status.PodIP, "10.0.0.1")
	ip, _, _ := unstructured.NestedString(loose.expect(listed)[0].Object.Object, "status", "podIP")
	equal(t, "the unstructured address", ip, "10.0.0.1")
	metadata.expect(listed)
	paged.expect(listed)

	c.annotate("a", "hello")
	for _, changed := range []metav1.Object{
		whole.expect("modified a")[0].Object, loose.expect("modified a")[0].Object,
		metadata.expect("modified a")[0].Object, paged.expect("modified a")[0].Object,
	} {
		equal(t, fmt.Sprintf("the note of a %T", changed), changed.GetAnnotations()["note"], "hello")
	}
}

func TestOneRealNameIsFollowedBeforeItExists(t *testing.T) {
	c := realCluster(t)
	c.run("other")
	c.query.Name = "a"
	r := c.follow(c.Config())
	r.expect("synced (listed)")
	c.run("another", "a")
	c.remove("other")
	c.move("a")
	r.expect("added a, modified a")
}

func TestARealObjectThatLeavesASelectorIsDeleted(t *testing.T) {
	c := realCluster(t)
	c.run("a", "b")
	c.query.Labels, c.query.Fields = "!retired", "metadata.name!=b"
	r := c.follow(c.Config())
	r.expect("added a, synced (listed)")
	must.Get(c.pods.Patch(t.Context(), "a", types.MergePatchType, []byte(`{"metadata":{"labels":{"retired":"yes"}}}`), metav1.PatchOptions{}))
	r.expect("deleted a (removed)")
}

func TestARealResumeReplaysBeforeItSyncs(t *testing.T) {
	c := realCluster(t)
	c.run("untouched", "moved")
	proxy, cfg := c.proxied()
	shut, made := gate(cfg), recordRequests(cfg)
	r := c.follow(cfg)
	r.expect("added moved, added untouched, synced (listed)")

	shut.Store(true)
	proxy.Disconnect()
	r.expect("stale")
	c.move("moved")
	c.run("new")
	// With this write elsewhere, the watch never shows the server's version.
	must.Get(c.configMaps.Create(t.Context(), configMap("unrelated", "1"), metav1.CreateOptions{}))
	shut.Store(false)
	r.expect("modified moved, added new, synced (resumed)")
	equal(t, "lists", strings.Count(made(), "streaming list")+strings.Count(made(), "page"), 1)
}

func TestRealShardsAreDisjointAndTogetherHoldEveryPod(t *testing.T) {
	const pods, shards = 20, 3
	c := realCluster(t)
	for i := range pods {
		c.run(fmt.Sprint("p", i))
	}
	owners, largest := map[stream.Key]int{}, 0
	for i := range shards {
		c.query.Shard = kube.Shard{Index: i, Count: shards}
		held := c.follow(c.Config()).changesUntil(stream.Listed)
		largest = max(largest, len(held))
		for _, ev := range held {
			owners[ev.Key]++
			equal(t, "shards that hold "+ev.Key.Name, owners[ev.Key], 1)
		}
	}
	equal(t, "pods", len(owners), pods)
	equal(t, "one shard has all", largest == pods, false)
}

func TestALoadedConfigReachesTheRealServer(t *testing.T) {
	c := realCluster(t)
	c.run("a")
	cfg, _, err := kubestream.LoadConfig(kubestream.ConfigOptions{Kubeconfig: c.Kubeconfig()})
	must.OK(t, err)
	c.follow(cfg).expect("added a, synced (listed)")
}
