// Package manager sets controller-runtime up for the benchmarks' server.
package manager

import (
	"net/http"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// A Kind is one that the server has.
type Kind struct {
	schema.GroupVersionKind
	Scope meta.RESTScope
}

// New returns a manager that knows only pods and the given kinds, logs nothing and listens on no port.
func New(cfg *rest.Config, opts ctrl.Options, kinds ...Kind) (ctrl.Manager, error) {
	ctrl.SetLogger(logr.Discard())
	opts.Logger, opts.Metrics = logr.Discard(), metrics.Options{BindAddress: "0"}
	opts.Controller = config.Controller{SkipNameValidation: new(true)}
	opts.MapperProvider = func(*rest.Config, *http.Client) (meta.RESTMapper, error) { // the server has no discovery
		mapper := meta.NewDefaultRESTMapper(nil)
		mapper.Add(corev1.SchemeGroupVersion.WithKind("Pod"), meta.RESTScopeNamespace)
		for _, kind := range kinds {
			mapper.Add(kind.GroupVersionKind, kind.Scope)
		}
		return mapper, nil
	}
	return ctrl.NewManager(cfg, opts)
}
