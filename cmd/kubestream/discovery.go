package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

const (
	serverTimeout = 10 * time.Second
	// groupTimeout is how long a broken aggregated API can delay the groups after it.
	groupTimeout    = 5 * time.Second
	parallelGroups  = 16
	maxDiscoveryDoc = 16 << 20
)

var errUnreachable = errors.New("cannot reach the API server")

// A directory reads a server's discovery documents. client-go's would bring every API type into the program.
type directory struct {
	transport http.RoundTripper
	server    *url.URL
}

func newDirectory(config *rest.Config) (*directory, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, errors.New("the cluster's server is not a URL; mend it in your kubeconfig") // which may hold a password
	}
	config = rest.CopyConfig(config)
	config.UserAgent = rest.DefaultKubernetesUserAgent()
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, fmt.Errorf("%w; check the certificates and credentials in your kubeconfig", err)
	}
	return &directory{transport: transport, server: server}, nil
}

// findResource resolves a name as kubectl does: the first match wins, with the core
// group first and then the server's order. It is also the proof that the server is there.
func findResource(ctx context.Context, config *rest.Config, spelled string) (metav1.APIResource, error) {
	var none metav1.APIResource
	d, err := newDirectory(config)
	if err != nil {
		return none, err
	}
	core, err := d.resources(ctx, schema.GroupVersion{Version: "v1"}, serverTimeout)
	if isPods(spelled) && !errors.Is(err, errUnreachable) {
		// If the server has a complaint, the watch will hear it too, and knows whether to retry.
		return metav1.APIResource{Version: "v1", Name: "pods", Namespaced: true}, nil
	}
	if err != nil {
		return none, err
	}

	name, qualifier, _ := strings.Cut(strings.ToLower(spelled), ".")
	matches := func(r metav1.APIResource) bool {
		return name == r.Name || name == r.SingularName || name == strings.ToLower(r.Kind) || slices.Contains(r.ShortNames, name)
	}
	if i := slices.IndexFunc(core, matches); i >= 0 && slices.Contains([]string{"", "v1", "v1."}, qualifier) {
		return watchable(core[i])
	}

	versions, err := d.groupVersions(ctx)
	if err != nil {
		return none, err
	}
	versions = slices.DeleteFunc(versions, func(gv schema.GroupVersion) bool {
		// The start of a group will do, as in storageclasses.storage.
		return qualifier != "" && !strings.HasPrefix(gv.Group+".", qualifier+".") && qualifier != gv.Version+"."+gv.Group
	})
	if slices.ContainsFunc(versions, func(gv schema.GroupVersion) bool { return gv.Group == qualifier }) {
		versions = slices.DeleteFunc(versions, func(gv schema.GroupVersion) bool { return gv.Group != qualifier })
	}
	var broken []string
	for gv, resources := range d.each(ctx, versions) {
		if i := slices.IndexFunc(resources, matches); i >= 0 {
			return watchable(resources[i])
		}
		if resources == nil {
			broken = append(broken, gv.String())
		}
	}
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	aside := ""
	if broken != nil {
		aside = " (" + strings.Join(broken, ", ") + " did not answer)"
	}
	return none, fmt.Errorf("the server has no resource %q%s; 'kubectl api-resources' lists those that it has", spelled, aside)
}

func watchable(r metav1.APIResource) (metav1.APIResource, error) {
	if !slices.Contains(r.Verbs, "watch") {
		return r, fmt.Errorf("the server cannot watch %s; 'kubectl api-resources --verbs=watch' lists what it can", r.Name)
	}
	return r, nil
}

// resourceNames is for shell completion, which has no use for errors.
func resourceNames(ctx context.Context, config *rest.Config) (names []string) {
	d, err := newDirectory(config)
	if err != nil {
		return nil
	}
	versions, _ := d.groupVersions(ctx)
	for _, resources := range d.each(ctx, append(versions, schema.GroupVersion{Version: "v1"})) {
		for _, r := range resources {
			if slices.Contains(r.Verbs, "watch") {
				names = append(names, schema.GroupResource{Group: r.Group, Resource: r.Name}.String())
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// groupVersions lists the named groups in the server's order, each with its preferred version first.
func (d *directory) groupVersions(ctx context.Context) (versions []schema.GroupVersion, err error) {
	var list metav1.APIGroupList
	err = d.get(ctx, "apis", serverTimeout, &list)
	for _, group := range list.Groups {
		for i, v := range append([]metav1.GroupVersionForDiscovery{group.PreferredVersion}, group.Versions...) {
			if v.Version != "" && (i == 0 || v.Version != group.PreferredVersion.Version) {
				versions = append(versions, schema.GroupVersion{Group: group.Name, Version: v.Version})
			}
		}
	}
	return versions, err
}

// each asks for the versions in parallel and yields them in order, with nil for one that fails.
func (d *directory) each(ctx context.Context, versions []schema.GroupVersion) iter.Seq2[schema.GroupVersion, []metav1.APIResource] {
	return func(yield func(schema.GroupVersion, []metav1.APIResource) bool) {
		var workers sync.WaitGroup
		defer workers.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()

		answers := make([]chan []metav1.APIResource, len(versions))
		jobs := make(chan int, len(versions))
		for i := range versions {
			answers[i] = make(chan []metav1.APIResource, 1)
			jobs <- i
		}
		close(jobs)
		for range parallelGroups {
			workers.Go(func() {
				for i := range jobs {
					resources, _ := d.resources(ctx, versions[i], groupTimeout)
					answers[i] <- resources
				}
			})
		}
		for i, gv := range versions {
			if !yield(gv, <-answers[i]) {
				return
			}
		}
	}
}

func (d *directory) resources(ctx context.Context, gv schema.GroupVersion, timeout time.Duration) ([]metav1.APIResource, error) {
	path := "apis/" + gv.String()
	if gv.Group == "" {
		path = "api/" + gv.Version
	}
	var list metav1.APIResourceList
	if err := d.get(ctx, path, timeout, &list); err != nil {
		return nil, err
	}
	resources := []metav1.APIResource{}
	for _, r := range list.APIResources {
		if !strings.Contains(r.Name, "/") { // a subresource
			r.Group, r.Version = gv.Group, gv.Version
			resources = append(resources, r)
		}
	}
	return resources, nil
}

// get follows no redirect, since the transport would take the credentials along.
func (d *directory) get(ctx context.Context, path string, timeout time.Duration, into any) error {
	limited, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer in %v", timeout))
	defer cancel()
	req, err := http.NewRequestWithContext(limited, http.MethodGet, d.server.JoinPath(path).String(), nil)
	if err != nil {
		return err
	}
	req.Header.Set("Accept", "application/json")
	resp, err := d.transport.RoundTrip(req)
	if err != nil {
		return fmt.Errorf("%w at %s: %w", errUnreachable, d.server.Host, cmp.Or(context.Cause(limited), err))
	}
	defer resp.Body.Close()

	answer := fmt.Sprintf("%s answered %d %s for /%s", d.server.Host, resp.StatusCode, http.StatusText(resp.StatusCode), path)
	switch {
	case resp.StatusCode == http.StatusUnauthorized:
		return apierrors.NewUnauthorized(answer)
	case resp.StatusCode == http.StatusForbidden:
		return fmt.Errorf("%s; log in, or ask for the role system:discovery", answer)
	case resp.StatusCode != http.StatusOK:
		return fmt.Errorf("%s; try again, or check the server's address in your kubeconfig", answer)
	case json.NewDecoder(io.LimitReader(resp.Body, maxDiscoveryDoc)).Decode(into) != nil:
		return cmp.Or(context.Cause(ctx), fmt.Errorf("%s, but not as an API server; check its address in your kubeconfig", answer))
	}
	return nil
}
