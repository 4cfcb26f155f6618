package kubestream

import (
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/internal/partial"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream/readiness"
)

// Readiness returns a backend with the verdict of rule on each object that q selects: in progress,
// ready or failed. It decodes only the fields that rule reads, so it ignores q.Only.
func Readiness(cfg *rest.Config, res kube.Resource, q kube.Query, rule readiness.Rule) source.Backend[readiness.Verdict] {
	if rule.Judge == nil {
		return source.Invalid[readiness.Verdict](errors.New("the readiness rule has no Judge function; use readiness.Rollout or readiness.Condition"))
	}
	q.Only = strings.Join(rule.Fields, ",")
	res.Type = &unstructured.Unstructured{} // a rule is for any kind, so this one may lack some of its fields
	return source.Project(kube.HTTP[*unstructured.Unstructured](cfg, res, q), func(object *unstructured.Unstructured) readiness.Verdict {
		return rule.Judge(partial.Unmark(object))
	})
}
