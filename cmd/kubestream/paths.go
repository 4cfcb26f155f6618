package main

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"path"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/stream/diff"
)

const maxOpenAPISize = 64 << 20

// checkPaths refuses a value of --on that none of the kinds can have. It would match no change, and the watch would stay silent.
// The server's own schemas decide, since they cover custom resources and fields that are newer than this program.
func (t *target) checkPaths(ctx context.Context, paths []string) error {
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	documents := map[schema.GroupVersion][]byte{}
	for _, text := range paths {
		filter, _ := diff.NewFilter([]string{text}, nil) // the view has checked the syntax
		var mistake error
		for _, kind := range t.kinds {
			version := kind.GroupVersionResource().GroupVersion()
			if _, isRead := documents[version]; !isRead {
				documents[version] = readOpenAPI(ctx, t.answering.config, version)
			}
			err := filter.Check(documents[version], version.WithKind(kind.Kind))
			if err == nil {
				mistake = nil
				break
			}
			mistake = cmp.Or(mistake, err)
		}
		if mistake != nil && !t.lacksKinds {
			return usagef("--on %s: %w", text, mistake)
		}
	}
	return nil
}

// readOpenAPI returns nil if the server does not give the document. The watch can do without it.
func readOpenAPI(ctx context.Context, config *rest.Config, version schema.GroupVersion) []byte {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil
	}
	transport, err := rest.TransportFor(config) // not a client, which would follow a redirect with the credentials
	if err != nil {
		return nil
	}
	group := path.Join("apis", version.Group)
	if version.Group == "" {
		group = "api"
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.JoinPath("openapi/v3", group, version.Version).String(), nil)
	if err != nil {
		return nil
	}
	req.Header.Set("Accept", "application/json")
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil
	}
	defer resp.Body.Close()
	document, _ := io.ReadAll(io.LimitReader(resp.Body, maxOpenAPISize)) // an error page or half a document describes nothing
	return document
}
