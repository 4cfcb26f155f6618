package main

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
)

// A referee stands between the controller and the server. It checks the ordering and
// storage rules at every write, against the server and not the controller's view.
type referee struct {
	rig *rig

	// intercept, if set before the start, sends each write, which is named as in "create pods".
	intercept func(kind string, send func() (*http.Response, error)) (*http.Response, error)

	// While one of these is set, the controller's view of that resource stands still.
	podsFrozen, setsFrozen atomic.Pointer[chan struct{}]

	setReads atomic.Int32

	mu     sync.Mutex
	writes []string // of pods, that the server has accepted or found needless
}

var verbs = map[string]string{http.MethodPost: "create", http.MethodPatch: "patch", http.MethodDelete: "delete"}

func (f *referee) roundTrip(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	_, target, _ := strings.Cut(req.URL.Path, f.rig.Namespace+"/")
	resource, _, _ := strings.Cut(target, "/")
	if req.Method == http.MethodGet {
		resp, err := next.RoundTrip(req)
		switch {
		case target == "orderedsets/web":
			f.setReads.Add(1)
		case err == nil && target == "pods":
			resp.Body = gatedBody{resp.Body, req.Context(), &f.podsFrozen}
		case err == nil && target == "orderedsets":
			resp.Body = gatedBody{resp.Body, req.Context(), &f.setsFrozen}
		}
		return resp, err
	}

	verb := verbs[req.Method]
	send := func() (*http.Response, error) {
		if resource == "pods" {
			return f.writePod(verb, req, next)
		}
		return next.RoundTrip(req)
	}
	if f.intercept != nil {
		return f.intercept(verb+" "+resource, send)
	}
	return send()
}

func (f *referee) writePod(verb string, req *http.Request, next http.RoundTripper) (*http.Response, error) {
	name := path.Base(req.URL.Path)
	if verb == "create" {
		body, err := io.ReadAll(req.Body)
		if err != nil {
			return nil, err
		}
		var p corev1.Pod
		if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, &p); err != nil {
			return nil, err
		}
		name, req.Body = p.Name, io.NopCloser(bytes.NewReader(body))
	}
	before, err := f.rig.Pods.List(req.Context(), metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	claims, err := f.rig.claims.List(req.Context(), metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	resp, err := next.RoundTrip(req)
	// A second create, though refused, is recorded: it shows a view older than the first.
	if err != nil || resp.StatusCode >= http.StatusBadRequest && (verb != "create" || resp.StatusCode != http.StatusConflict) {
		return resp, err
	}

	f.checkOrder(verb, name, before.Items)
	if after, err := f.rig.Pods.List(req.Context(), metav1.ListOptions{}); err == nil {
		f.checkStorage(after.Items, claims.Items)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.writes = append(f.writes, verb+" "+name)
	return resp, nil
}

func indexOf(name string) int {
	index, err := strconv.Atoi(strings.TrimPrefix(name, "web-"))
	if err != nil {
		return -1
	}
	return index
}

func isReady(p *corev1.Pod) bool {
	return p.DeletionTimestamp == nil && p.Status.Phase == corev1.PodRunning &&
		slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == "Ready" && c.Status == "True" })
}

func (f *referee) checkOrder(verb, name string, before []corev1.Pod) {
	t, index := f.rig.T, indexOf(name)
	pods := map[int]*corev1.Pod{}
	for i := range before {
		pods[indexOf(before[i].Name)] = &before[i]
	}
	switch {
	case verb == "create":
		for lower := range index {
			if p := pods[lower]; p == nil || !isReady(p) || p.Annotations[holdAnnotation] == "true" {
				t.Errorf("%s was created while web-%d was missing, unready or held", name, lower)
			}
		}
	case verb == "delete" && pods[index] != nil && pods[index].Status.Phase != corev1.PodFailed:
		for other, p := range pods {
			if other > index || p.DeletionTimestamp != nil {
				t.Errorf("%s was deleted before %s had gone", name, p.Name)
			}
		}
	}
}

// checkStorage checks that each pod of the controller's has its identity, and a claim that was there before the write.
func (f *referee) checkStorage(pods []corev1.Pod, claims []corev1.PersistentVolumeClaim) {
	for _, p := range pods {
		if p.Annotations[madeByTest] != "" {
			continue
		}
		claim := "data-" + p.Name
		mounted := slices.ContainsFunc(p.Spec.Volumes, func(v corev1.Volume) bool {
			return v.Name == "data" && v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim
		})
		exists := slices.ContainsFunc(claims, func(c corev1.PersistentVolumeClaim) bool { return c.Name == claim && c.DeletionTimestamp == nil })
		if !mounted || !exists || p.Spec.Hostname != p.Name || p.Spec.Subdomain != "web" {
			f.rig.T.Errorf("%s: claim mounted %t, exists %t; host %s.%s", p.Name, mounted, exists, p.Spec.Hostname, p.Spec.Subdomain)
		}
	}
}

func (f *referee) writesSoFar() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.writes)
}

func (f *referee) takeWrites() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	writes := f.writes
	f.writes = nil
	return writes
}

// freeze holds back what a watch receives from now on, and keeps it looking healthy.
func freeze(gate *atomic.Pointer[chan struct{}]) (thaw func()) {
	open := make(chan struct{})
	gate.Store(&open)
	return func() { close(open) }
}

type gatedBody struct {
	io.ReadCloser
	ctx  context.Context
	gate *atomic.Pointer[chan struct{}]
}

func (b gatedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if open := b.gate.Load(); open != nil {
		select {
		case <-*open:
		case <-b.ctx.Done():
		}
	}
	return n, err
}
