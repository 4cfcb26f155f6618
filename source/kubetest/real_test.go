package kubetest_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

const (
	asProtobuf = "application/vnd.kubernetes.protobuf"
	partial    = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	partials   = ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	streamed   = "watch=1&allowWatchBookmarks=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan"
)

// rawRequests are paths, each with an Accept header after a space if it has one.
// CM, WG and NS stand for collections and their namespace, FIRST for the version
// of the first of three config maps, NEXT for a continue token.
var rawRequests = []string{
	"CM", "CM/a", "CM/absent", "CM/a/status", "CM/a?watch=1", "CM/a?resourceVersion=0", "CM/a?resourceVersion=x",
	"/api/v1/configmaps/a", "/api/v1/namespaces/absent/configmaps", "/api/v1/namespaces/NS/nodes",
	"/api/v1/nothing", "/apis/nothing.example.com/v1/things", "/apis/example.com/v1/things", "/apis/nothing.example.com/v1",

	"CM?labelSelector=name%3Db", "CM?labelSelector=name+in+(a,c)", "CM?labelSelector=!name", "CM?labelSelector=a+b+c",
	"CM?fieldSelector=metadata.name%3Db", "CM?fieldSelector=metadata.name!%3Db", "CM?fieldSelector=nonsense",
	"CM?fieldSelector=spec.nodeName%3Dx", "/api/v1/configmaps?fieldSelector=metadata.namespace%3DNS",
	"/api/v1/namespaces/NS/pods?fieldSelector=spec.nodeName%3Dx,status.phase%3DRunning",
	"/api/v1/nodes?fieldSelector=metadata.namespace%3Dx", "WG?fieldSelector=spec.size%3D1",

	"CM?limit=2", "CM?limit=3", "CM?limit=-1", "CM?limit=x", "CM?limit=1&labelSelector=name%3Db", "CM?limit=1&resourceVersion=0",
	"CM?continue=NEXT", "CM?continue=NEXT&limit=1", "CM?continue=garbage", "CM?continue=NEXT&resourceVersion=FIRST",
	"CM?continue=NEXT&resourceVersion=0", "CM?continue=NEXT&resourceVersion=FIRST&resourceVersionMatch=Exact",

	"CM?resourceVersion=x", "CM?resourceVersion=FIRST", "CM?resourceVersion=FIRST&limit=5",
	"CM?resourceVersion=FIRST&resourceVersionMatch=Exact", "CM?resourceVersion=FIRST&resourceVersionMatch=NotOlderThan",
	"CM?resourceVersion=0&resourceVersionMatch=Exact", "CM?resourceVersionMatch=Exact", "CM?resourceVersion=1&resourceVersionMatch=x",
	"CM?resourceVersion=99999999&resourceVersionMatch=NotOlderThan", "CM?resourceVersion=99999999&resourceVersionMatch=Exact",
	"CM?sendInitialEvents=true", "CM?timeoutSeconds=x", "CM?watch=false",

	"CM?watch=1", "CM?watch=1&resourceVersion=0", "CM?watch=1&resourceVersion=FIRST", "WG?watch=1&resourceVersion=1",
	"CM?watch=1&resourceVersion=99999999", "CM?watch=1&resourceVersion=x", "CM?watch=1&fieldSelector=x%3Dy",
	"CM?watch=1&sendInitialEvents=true", "CM?watch=1&resourceVersion=FIRST&resourceVersionMatch=NotOlderThan",
	"CM?watch=1&sendInitialEvents=false&resourceVersionMatch=NotOlderThan",
	"CM?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan", "CM?watch=1&allowWatchBookmarks=true",
	"CM?" + streamed, "CM?" + streamed + "&resourceVersion=FIRST", "CM?" + streamed + "&resourceVersion=99999999",

	"CM " + asProtobuf, "CM/absent " + asProtobuf, "CM?watch=1 " + asProtobuf, "CM text/html", "CM */*",
	"CM application/json" + partials, "CM application/json" + partial, "CM/a application/json" + partial,
	"CM/a application/json" + partials, "CM " + asProtobuf + partials,
	"CM?watch=1 application/json" + partial, "CM?watch=1 application/json" + partials,
	"WG", "WG/a", "WG?" + streamed, "WG " + asProtobuf, "WG " + asProtobuf + ",application/json", "WG " + asProtobuf + partials,
	"WG application/json" + partials,
}

// document has the fields of objects, lists, statuses and events that must agree.
type document struct {
	Kind, Type, Reason string
	Code               int
	Metadata           struct {
		Name, Continue     string
		RemainingItemCount *int
		Annotations        map[string]string
	}
	Items  []document
	Object *document
}

func (d document) String() string {
	if d.Object != nil {
		return d.Type + ":" + d.Object.String()
	}
	m := d.Metadata
	return fmt.Sprint(d.Kind, "(", m.Name, d.Code, d.Reason, d.Items, m.Continue != "", m.RemainingItemCount != nil,
		m.Annotations[metav1.InitialEventsAnnotationKey], ")")
}

// answer sums up a response.
func answer(ctx context.Context, cfg *rest.Config, request string) string {
	path, accept, _ := strings.Cut(request, " ")
	req := must.Get(http.NewRequestWithContext(ctx, http.MethodGet, cfg.Host+path, nil))
	if strings.Contains(path, "watch=1") {
		req.URL.RawQuery += "&timeoutSeconds=2"
	}
	req.Header.Set("Accept", accept)
	resp, err := must.Get(rest.HTTPClientFor(cfg)).Do(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	summary := fmt.Sprint(resp.StatusCode, " ", resp.Header.Get("Content-Type"), " gzip=", resp.Uncompressed)
	for decoder := json.NewDecoder(bufio.NewReader(resp.Body)); ; {
		var d document
		if decoder.Decode(&d) != nil {
			return summary
		}
		// Ordinary bookmarks come when they like.
		if d.Type != "BOOKMARK" || len(d.Object.Metadata.Annotations) > 0 {
			summary += " " + d.String()
		}
	}
}

func TestRawRequestsGetTheRealServersAnswers(t *testing.T) {
	cp := plane.Get(t)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	ns, bigNS := cp.Namespace(t), cp.Namespace(t)
	gvr := cp.InstallCRD(t, controlplane.CRD{Group: widgets.Group, Kind: widgets.Kind})
	var release version.Info
	must.OK(t, json.Unmarshal(must.Get(corev1client.NewForConfigOrDie(cp.Config()).RESTClient().Get().AbsPath("/version").DoRaw(ctx)), &release))
	fake := start(t, kubetest.Options{Resources: []kubetest.Resource{widgets}, GzipStreamingLists: number(release.Minor) >= 37})
	fake.Expire()

	must.Get(dynamic.NewForConfigOrDie(cp.Config()).Resource(gvr).Namespace(ns).Create(ctx, widget(ns), metav1.CreateOptions{}))
	must.Get(fake.Put(widget(ns)))
	create := func(namespace, name string, size int) (realVersion, fakeVersion string) {
		cm := &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"name": name}},
			Data:       map[string]string{"padding": strings.Repeat("x", size)},
		}
		created := must.Get(corev1client.NewForConfigOrDie(cp.Config()).ConfigMaps(namespace).Create(ctx, cm, metav1.CreateOptions{}))
		return created.ResourceVersion, must.Get(fake.Put(cm))
	}
	create(bigNS, "big", 200<<10)
	realFirst, fakeFirst := create(ns, "a", 1)
	create(ns, "b", 1)
	create(ns, "c", 1)

	big := "/api/v1/namespaces/" + bigNS + "/configmaps"
	requests := append([]string{big, big + " " + asProtobuf, big + "/big"}, rawRequests...)
	ask := func(cfg *rest.Config, first string) []chan string {
		// This consistent list also waits for the real server's cache to catch up.
		next := must.Get(corev1client.NewForConfigOrDie(cfg).ConfigMaps(ns).List(ctx, metav1.ListOptions{Limit: 1})).Continue
		expand := strings.NewReplacer("CM", "/api/v1/namespaces/"+ns+"/configmaps",
			"WG", "/apis/example.com/v1/namespaces/"+ns+"/widgets", "NS", ns, "FIRST", first, "NEXT", next)
		answers := make([]chan string, len(requests))
		for i, request := range requests {
			answers[i] = make(chan string, 1)
			go func() { answers[i] <- answer(ctx, cfg, expand.Replace(request)) }()
		}
		return answers
	}
	want, got := ask(cp.Config(), realFirst), ask(fake.Config(), fakeFirst)
	for i, request := range requests {
		if want, got := <-want[i], <-got[i]; got != want {
			t.Errorf("%s\n    real: %s\nkubetest: %s", request, want, got)
		}
	}
}
