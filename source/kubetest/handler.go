package kubetest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const readyPath = "/readyz"

// route is a parsed URL path. Discovery paths have no resource.
type route struct {
	schema.GroupVersionResource
	namespace, name, subresource string
}

func parseRoute(path string) route {
	var r route
	parts := strings.Split(strings.Trim(path, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		r.Version, parts = parts[1], parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		r.Group, r.Version, parts = parts[1], parts[2], parts[3:]
	default:
		return r
	}
	if parts[0] == "namespaces" && len(parts) > 2 && parts[2] != statusSubresource && parts[2] != "finalize" {
		r.namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	r.Resource, r.name, r.subresource = parts[0], parts[1], parts[2]
	return r
}

func describe(r *http.Request, route route) Request {
	req := Request{
		Time: time.Now(), Verb: Get, Resource: route.Resource, Namespace: route.namespace,
		Name: route.name, Subresource: route.subresource,
		Path: r.URL.Path, Query: r.URL.Query(), Accept: r.Header.Get("Accept"),
	}
	switch {
	case r.Method == http.MethodPost:
		req.Verb = Create
	case r.Method == http.MethodPut:
		req.Verb = Update
	case r.Method == http.MethodDelete && route.name == "":
		req.Verb = DeleteCollection
	case r.Method != http.MethodGet:
		req.Verb = Verb(strings.ToLower(r.Method))
	case route.Resource != "" && route.name == "":
		values, watch := req.Query["watch"], false
		_ = runtime.Convert_Slice_string_To_bool(&values, &watch, nil) // never fails
		req.Verb = List
		if watch {
			req.Verb = Watch
		}
	}
	return req
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	route := parseRoute(r.URL.Path)
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	x := &exchange{
		Request: describe(r, route), s: s, w: w, r: r.WithContext(ctx), cancel: cancel, conn: connOf(r), wakeup: make(chan struct{}, 1),
	}
	if !s.enter(x) {
		panic(http.ErrAbortHandler)
	}
	defer s.leave(x)
	err := x.admit()
	if err == nil {
		err = x.dispatch(route)
	}
	x.locked(func() { x.ending = true })
	switch {
	case errors.Is(context.Cause(ctx), errProxyCut):
		panic(http.ErrAbortHandler)
	case err != nil && !errors.Is(err, errCut):
		x.fail(err)
	case x.body == nil:
		// Returning would send an empty 200.
		panic(http.ErrAbortHandler)
	}
	x.endGzipMember()
}

func (s *Server) enter(x *exchange) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	s.attachFaults(x)
	s.active.Add(1)
	x.logIndex = len(s.requests)
	s.requests = append(s.requests, x.Request)
	s.open = append(s.open, x)
	return true
}

func (s *Server) leave(x *exchange) {
	defer s.active.Done()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open = slices.DeleteFunc(s.open, func(other *exchange) bool { return other == x })
	for _, timer := range x.timers {
		timer.Stop()
	}
}

// admit applies what comes before routing: hanging, authentication and refusal.
func (x *exchange) admit() error {
	var token string
	var refusal *injected
	for {
		var hangs bool
		x.locked(func() { hangs, token, refusal = x.under(Hang) != nil, x.s.token, x.hitBy(Refuse, Boot) })
		if !hangs {
			break
		}
		if err := x.sleep(nil); err != nil {
			return err
		}
	}
	if token != "" && x.r.Header.Get("Authorization") != "Bearer "+token {
		return apierrors.NewUnauthorized("Unauthorized")
	}
	switch {
	case refusal == nil:
		return nil
	case refusal.Effect == Boot && x.Resource == "":
		return newStatus(http.StatusForbidden, fmt.Sprintf("forbidden: User %q cannot get path %q", "kubetest", x.Path))
	default:
		return x.injectedStatus(refusal)
	}
}

func (x *exchange) dispatch(route route) error {
	if x.Verb.writes() && route.Resource == "" {
		return newStatus(http.StatusMethodNotAllowed, "only resources can be written")
	}
	if x.Path == readyPath {
		x.writeHeader(http.StatusOK, "text/plain; charset=utf-8")
		x.write([]byte("ok"))
		return nil
	}
	if route.Resource == "" {
		return x.discover()
	}
	var builtInGroup bool
	x.locked(func() {
		x.table = x.s.tableAt(route.GroupVersionResource)
		builtInGroup = slices.ContainsFunc(x.s.tables, func(t *table) bool { return t.builtIn && t.Group == route.Group })
	})
	t := x.table
	if t == nil || (t.ClusterScoped && route.namespace != "") ||
		(!t.ClusterScoped && route.namespace == "" && route.name != "") {
		if builtInGroup || (t != nil && route.subresource != "") {
			return newStatus(http.StatusNotFound, "the server could not find the requested resource")
		}
		return x.pageNotFound()
	}
	if err := x.checkSubresource(); err != nil {
		return err
	}
	if err := x.negotiate(); err != nil {
		return err
	}
	if x.Verb.writes() {
		return x.serveWrite()
	}
	if x.Verb != List && (x.Query.Get("resourceVersion") == "" || x.Query.Has("sendInitialEvents")) {
		if err := x.awaitStore(); err != nil {
			return err
		}
	}
	if x.Verb == Get {
		return x.get(route.name)
	}
	q, err := x.parseQuery()
	if err != nil {
		return err
	}
	if x.Verb == Watch {
		return x.watch(q)
	}
	return x.list(q)
}

func (x *exchange) pageNotFound() error {
	x.writeHeader(http.StatusNotFound, "text/plain; charset=utf-8")
	x.write([]byte("404 page not found\n"))
	return nil
}
