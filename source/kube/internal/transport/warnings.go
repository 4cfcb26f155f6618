package transport

import (
	"context"
	"net/http"

	"go.uber.org/zap"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// warn passes each of the server's warnings on, once.
func (c *Client[S]) warn(ctx context.Context, header http.Header, log *zap.Logger) {
	const mostRemembered = 100
	warnings, _ := utilnet.ParseWarningHeaders(header["Warning"]) // like client-go, ignore those that are malformed
	for _, warning := range warnings {
		c.mu.Lock()
		isNew := !c.warnings[warning.Text] && len(c.warnings) < mostRemembered
		if isNew {
			if c.warnings == nil {
				c.warnings = map[string]bool{}
			}
			c.warnings[warning.Text] = true
		}
		c.mu.Unlock()
		switch cfg := c.config; {
		case !isNew:
		case cfg.WarningHandlerWithContext != nil:
			cfg.WarningHandlerWithContext.HandleWarningHeaderWithContext(ctx, warning.Code, warning.Agent, warning.Text)
		case cfg.WarningHandler != nil:
			cfg.WarningHandler.HandleWarningHeader(warning.Code, warning.Agent, warning.Text)
		default:
			log.Warn("the server sent a warning", zap.String("warning", warning.Text))
		}
	}
}
