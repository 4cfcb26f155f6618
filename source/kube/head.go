package kube

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source"
)

// headOptions ask for a current version and, if possible, no object. The query's own
// selectors stay, since rights may be tied to them.
func (s *selection) headOptions() metav1.ListOptions {
	opts := s.listOptions(source.ListRequest{Limit: 1})
	if _, named := s.fields.RequiresExactMatch(metav1.ObjectNameField); !named {
		opts.FieldSelector = withName(s.fields, "kubestream-no-such-object").String()
	}
	return opts
}
