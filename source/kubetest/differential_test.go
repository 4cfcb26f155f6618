package kubetest_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

var writeSeeds = flag.Uint64("write-seeds", 1, "how many histories of writes to compare with the real server, for each kind")

type object = map[string]any

// A subject is a kind that the histories write to.
type subject struct {
	prefix, plural string
	fresh          string   // the JSON of a valid object, without its metadata
	content        []string // the path of a field outside the status, which may be set to a number
	status         []string // the same for the status
	asText         bool     // those numbers are strings
}

// container spells out what the real server defaults, so that equal images make equal specs.
func container(image any) object {
	return object{
		"name": "app", "image": image, "imagePullPolicy": "Always",
		"terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
	}
}

var containers = `"containers":[` + string(must.Get(json.Marshal(container("1")))) + `]`

var subjects = []subject{
	{"/api/v1", "configmaps", `{"apiVersion":"v1","kind":"ConfigMap"}`, []string{"data", "size"}, nil, true},
	{
		"/api/v1", "pods", `{"apiVersion":"v1","kind":"Pod","spec":{` + containers + `}}`,
		[]string{"spec", "containers"}, []string{"status", "message"}, true,
	},
	{
		"/apis/apps/v1", "deployments", `{"apiVersion":"apps/v1","kind":"Deployment","spec":{"replicas":1,"selector":{"matchLabels":{"a":"b"}},
			"template":{"metadata":{"labels":{"a":"b"}},"spec":{` + containers + `}}}}`,
		[]string{"spec", "replicas"}, []string{"status", "replicas"}, false,
	},
	{"/apis/example.com/v1", "gadgets", `{"apiVersion":"example.com/v1","kind":"Gadget"}`, []string{"spec", "size"}, []string{"status", "size"}, false},
	{"/apis/example.com/v1", "widgets", `{"apiVersion":"example.com/v1","kind":"Widget"}`, []string{"spec", "size"}, []string{"status", "size"}, false},
}

func TestSeededWritesGetTheRealServersAnswersAndEvents(t *testing.T) {
	compareHistories(t, subjects, (*history).step)
}

func compareHistories(t *testing.T, subjects []subject, step func(*history)) {
	cp := plane.Get(t)
	cp.InstallCRD(t, controlplane.CRD{Group: widgets.Group, Kind: widgets.Kind})
	cp.InstallCRD(t, controlplane.CRD{Group: widgets.Group, Kind: "Gadget", Status: true})
	fake := start(t, kubetest.Options{Resources: []kubetest.Resource{
		{Group: widgets.Group, Kind: widgets.Kind, NoStatusSubresource: true}, {Group: widgets.Group, Kind: "Gadget"},
	}})
	for i, subject := range subjects {
		for seed := range *writeSeeds {
			t.Run(fmt.Sprint(subject.plural, "/", seed), func(t *testing.T) {
				t.Parallel()
				ns := cp.Namespace(t)
				want := playHistory(t, cp.Config(), subject, ns, rand.NewPCG(seed, uint64(i)), step)
				got := playHistory(t, fake.Config(), subject, ns, rand.NewPCG(seed, uint64(i)), step)
				for line := range min(len(got), len(want)) {
					if got[line] != want[line] {
						t.Fatalf("after\n%s\n    real: %s\nkubetest: %s", strings.Join(want[max(0, line-4):line], "\n"), want[line], got[line])
					}
				}
				equal(t, len(got), len(want))
			})
		}
	}
}

// A history is a run of random writes to one server. Its log holds nothing that may
// differ between servers.
type history struct {
	subject
	*rand.Rand
	t      *testing.T
	client *http.Client
	url    string
	seen   map[string][]object // the states that writes have returned, by name
	alias  map[string]string   // UIDs and versions, numbered as they appear
	log    []string
}

func playHistory(t *testing.T, cfg *rest.Config, s subject, ns string, seed rand.Source, step func(*history)) []string {
	h := &history{
		subject: s, Rand: rand.New(seed), t: t, client: must.Get(rest.HTTPClientFor(cfg)),
		url: cfg.Host + s.prefix + "/namespaces/" + ns + "/" + s.plural, seen: map[string][]object{}, alias: map[string]string{},
	}
	h.send(http.MethodPost, "", "", h.named("first"))
	url := h.url + "?watch=1&timeoutSeconds=300&resourceVersion=" + text(h.seen["first"][0], "metadata", "resourceVersion")
	watch, err := h.client.Do(must.Get(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)))
	must.OK(t, err)
	defer watch.Body.Close()
	for range 200 {
		step(h)
	}
	h.send(http.MethodPost, "", "", h.named("last"))
	for decoder := json.NewDecoder(watch.Body); ; {
		var e struct {
			Type   string
			Object object
		}
		must.OK(t, decoder.Decode(&e))
		h.log = append(h.log, e.Type+" "+h.summary(e.Object))
		if text(e.Object, "metadata", "name") == "last" {
			return h.log
		}
	}
}

func pick[T any](h *history, choices ...T) T { return choices[h.IntN(len(choices))] }

func (h *history) oneIn(n int) bool { return h.IntN(n) == 0 }

func text(o object, path ...string) string {
	value, _, _ := unstructured.NestedFieldNoCopy(o, path...)
	if value == nil {
		return ""
	}
	return fmt.Sprint(value)
}

func (h *history) named(name string) object {
	var o object
	must.OK(h.t, json.Unmarshal([]byte(h.fresh), &o))
	o["metadata"] = object{"name": name}
	return o
}

// recall returns a copy of the last state seen, or now and then of an older one.
func (h *history) recall(name string) object {
	states := h.seen[name]
	if len(states) == 0 {
		o := h.named(name)
		o["metadata"] = object{"name": name, "resourceVersion": "1", "uid": "none"}
		return o
	}
	back := min(pick(h, 0, 0, 0, 0, 1, 5), len(states)-1)
	return (&unstructured.Unstructured{Object: states[len(states)-1-back]}).DeepCopy().Object
}

// change picks a field and a value from so few that many writes change nothing.
func (h *history) change() (path []string, value any) {
	n := 1 + h.IntN(2)
	if value = int64(n); h.asText {
		value = fmt.Sprint(n)
	}
	switch h.IntN(8) {
	case 0:
		return []string{"metadata", "labels"}, pick(h, object{}, object{"a": "1"}, object{"a": "2"}, object{"a": "not valid"})
	case 1:
		if h.oneIn(4) {
			return []string{"metadata", "generateName"}, "not/valid"
		}
		return []string{"metadata", "annotations"}, object{"note": fmt.Sprint(n)}
	case 2, 3, 4:
		return []string{"metadata", "finalizers"}, pick(h, []any{}, []any{}, []any{"example.com/a"}, []any{"example.com/a", "example.com/b"})
	case 5:
		if h.status != nil {
			return h.status, value
		}
	}
	if h.plural == "pods" {
		return h.content, []any{container(value)}
	}
	return h.content, value
}

func (h *history) edit(o object) object {
	for range h.IntN(3) {
		path, value := h.change()
		must.OK(h.t, unstructured.SetNestedField(o, value, path...))
	}
	return o
}

func (h *history) step() {
	name := pick(h, "a", "b")
	old := h.recall(name)
	meta, _ := old["metadata"].(object)
	query := pick(h, "", "", "", "", "", "", "", "", "", "?dryRun=All")
	target := "/" + name + pick(h, "", "", "/status") + query
	switch h.IntN(12) {
	case 0, 1:
		h.create(name, query)
	case 2, 3, 4:
		delete(meta, pick(h, "", "", "", "", "resourceVersion", "uid", "name"))
		h.send(http.MethodPut, target, "", h.edit(old))
	case 5, 6, 7:
		patch := object{"metadata": object{}}
		if guard := pick(h, "", "", "resourceVersion", "uid"); guard != "" {
			patch["metadata"] = object{guard: meta[guard]}
		}
		h.send(http.MethodPatch, target, pick(h, types.MergePatchType, types.StrategicMergePatchType), h.edit(patch))
	case 8:
		h.send(http.MethodPatch, target, types.JSONPatchType, []object{pick(h,
			object{"op": "test", "path": "/metadata/resourceVersion", "value": meta["resourceVersion"]},
			object{"op": "remove", "path": "/metadata/finalizers/0"},
			object{"op": "add", "path": "/metadata/labels", "value": object{"a": "3"}},
			object{"op": "add", "path": "/metadata/labels", "value": 3},
		)})
	case 9, 10:
		opts := pick(h, object{}, object{}, object{"gracePeriodSeconds": 0}, object{"gracePeriodSeconds": 1000}, object{"dryRun": []string{"All"}})
		if guard := pick(h, "", "", "resourceVersion", "uid"); guard != "" {
			opts["preconditions"] = object{guard: meta[guard]}
		}
		if h.plural == "pods" && h.oneIn(2) {
			h.send(http.MethodPost, "/"+name+"/eviction", "", object{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": object{"name": name}, "deleteOptions": opts})
		} else {
			h.send(http.MethodDelete, "/"+name, "", opts)
		}
	default:
		if h.oneIn(3) {
			h.send(http.MethodDelete, "?fieldSelector=metadata.name%3D"+name, "", object{})
		} else {
			h.send(http.MethodGet, "/"+name+pick(h, "", "/status"), "", nil)
		}
	}
}

func (h *history) create(name, query string) {
	o := h.named(name)
	o["metadata"] = pick(h, object{"name": name}, object{"name": name}, object{"name": name}, object{"name": name, "uid": "mine"},
		pick(h, object{"generateName": "generated-"}, object{}, object{"name": "Not valid"},
			object{"name": name, "resourceVersion": "99999999"}, object{"name": name, "namespace": "other"}))
	if spec, _ := o["spec"].(object); h.plural == "pods" && h.oneIn(2) {
		spec["nodeName"], spec["terminationGracePeriodSeconds"] = "node", 2000
	}
	h.send(http.MethodPost, query, "", h.edit(o))
	if h.plural == "gadgets" {
		// A write to /status that tries to edit the metadata changes the managed fields, and nothing else.
		// kubetest has none before an apply, so they are cleared, which stops the real server from keeping them.
		metadata := object{"managedFields": []object{{}}, "annotations": object{"cleared": fmt.Sprint(len(h.log))}}
		h.send(http.MethodPatch, "/"+name, types.MergePatchType, object{"metadata": metadata})
	}
}

func (h *history) send(method, path string, patchType types.PatchType, body any) {
	data := must.Get(json.Marshal(body))
	req := must.Get(http.NewRequestWithContext(h.t.Context(), method, h.url+path, bytes.NewReader(data)))
	req.Header.Set("Content-Type", cmp.Or(string(patchType), "application/json"))
	resp, err := h.client.Do(req)
	must.OK(h.t, err)
	defer resp.Body.Close()
	raw := must.Get(io.ReadAll(resp.Body))
	var answer object
	must.OK(h.t, json.Unmarshal(raw, &answer))
	request := ""
	if o, ok := body.(object); ok {
		request = h.summary(o)
	}
	h.log = append(h.log, fmt.Sprint(method, " ", path, " ", patchType, " ", request, " => ", resp.StatusCode, " ", h.summary(answer)))
	if name := text(answer, "metadata", "name"); name != "" && !strings.Contains(path+string(data), "dryRun") {
		h.seen[name] = append(h.seen[name], answer)
	}
}

var (
	generatedSuffix = regexp.MustCompile(`^(generated-)\w{5}$`)
	image           = regexp.MustCompile(`image:\w+`)
)

func (h *history) summary(o object) string {
	if o["kind"] == "Status" {
		return fmt.Sprint(o["status"], " ", o["reason"])
	}
	if items, ok := o["items"].([]any); ok {
		return fmt.Sprint(len(items), " items")
	}
	fields := []string{generatedSuffix.ReplaceAllString(text(o, "metadata", "name"), "$1*")}
	for _, name := range []string{"uid", "resourceVersion"} {
		value := text(o, "metadata", name)
		if _, known := h.alias[value]; !known && value != "" {
			h.alias[value] = fmt.Sprint("#", len(h.alias))
		}
		fields = append(fields, name+"="+h.alias[value])
	}
	for _, name := range []string{"generation", "labels", "annotations", "finalizers", "deletionGracePeriodSeconds"} {
		fields = append(fields, name+"="+text(o, "metadata", name))
	}
	content := text(o, h.content...)
	if h.plural == "pods" {
		content = image.FindString(content) + " " + text(o, "status", "phase")
	}
	fields = append(fields, "content="+content, fmt.Sprint("marked=", text(o, "metadata", "deletionTimestamp") != ""))
	if h.status != nil {
		fields = append(fields, "status="+text(o, h.status...))
	}
	return strings.Join(append(fields, appliedFields(o)...), " ")
}
