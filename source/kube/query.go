package kube

import (
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubestream/kubestream/source"
)

// A Query selects objects. The zero Query selects all, in every namespace.
type Query struct {
	// Namespace is empty for all namespaces, and for a resource that has none.
	Namespace string

	// Name selects one object. It need not exist yet.
	Name string

	// Labels and Fields are selectors, as in "app=web,tier!=cache" and "spec.nodeName=n1".
	// They choose objects. To choose the fields of each object, use Only.
	Labels, Fields string

	// Shard selects this process's share of the objects.
	Shard Shard

	// OmitManagedFields leaves metadata.managedFields out of whole objects. That field
	// is often half of an object, and [HTTP] then does not decode it.
	OmitManagedFields bool

	// Only lists the fields to keep, as in "metadata.labels,spec.containers.image". All other
	// fields stay empty, and [HTTP] does not decode them. See [ParsePaths] for the syntax.
	//
	// The small metadata is always kept: the name, namespace, UID, resource version and
	// generation, the times of creation and deletion, the owners and the finalizers.
	//
	// It is for API types, such as *corev1.Pod, and for unstructured objects. A path that the
	// type lacks is an error before any request. Change such an object with a patch. It carries a
	// mark that makes the server refuse it in an Update, and a custom resource keeps its whole status: see [IsPartial].
	Only string

	// Unshared gives every object its own copy of all its parts. By default objects share the parts that
	// are equal, with each other and with their earlier versions, which saves CPU and memory. The
	// function of a [source.Project] always gets an unshared object.
	Unshared bool
}

// selection is a Query that has been checked.
type selection struct {
	Query
	labels labels.Selector
	fields fields.Selector // with Name
	shard  *hashRange      // nil for all objects
}

func (q Query) parse() (*selection, error) {
	s := &selection{Query: q}
	var err error
	s.labels, err = labels.Parse(q.Labels)
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the label selector %q is not valid: %v", q.Labels, err))
	}
	s.fields, err = fields.ParseSelector(q.Fields)
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the field selector %q is not valid: %v", q.Fields, err))
	}
	if q.Name != "" {
		s.fields = withName(s.fields, q.Name)
	}
	s.shard, err = q.Shard.hashRange()
	if err != nil {
		return nil, err
	}
	return s, checkSegment("the namespace", q.Namespace)
}

func withName(selector fields.Selector, name string) fields.Selector {
	byName := fields.OneTermEqualSelector(metav1.ObjectNameField, name)
	if selector.Empty() {
		return byName
	}
	return fields.AndSelectors(selector, byName)
}

func (s *selection) options() metav1.ListOptions {
	opts := metav1.ListOptions{LabelSelector: s.Labels, FieldSelector: s.fields.String()}
	s.shard.askServer(&opts)
	return opts
}

// named narrows the options to one name, unless the query has a name of its own.
func (s *selection) named(name string) metav1.ListOptions {
	opts := s.options()
	if _, has := s.fields.RequiresExactMatch(metav1.ObjectNameField); !has {
		opts.FieldSelector = withName(s.fields, name).String()
	}
	return opts
}

func (s *selection) watchOptions(cursor string, timeout time.Duration) metav1.ListOptions {
	opts := s.options()
	opts.Watch, opts.AllowWatchBookmarks, opts.ResourceVersion = true, true, cursor
	if timeout > 0 {
		opts.TimeoutSeconds = new(max(1, int64(timeout/time.Second)))
	}
	return opts
}

// watchOfNothing watches an object that should not exist, for one second.
func (s *selection) watchOfNothing() metav1.ListOptions {
	opts := s.named(absent)
	opts.Watch, opts.ResourceVersion, opts.TimeoutSeconds = true, fromCache.version, new(int64(1))
	return opts
}

// describe names the objects of a resource that q selects.
func (q Query) describe(resource, version string) source.Description {
	name := resource
	if q.Name != "" {
		name += "/" + q.Name
	}
	if q.Namespace != "" {
		name += " in " + q.Namespace
	}
	// A checkpoint resumes only with the same text. It has every field, so that none can be forgotten.
	q.Only = sortedPaths(q.Only)
	return source.Description{Name: name, Query: fmt.Sprintf("%s %s %#v", resource, version, q), Secret: resource == "secrets"}
}

// encode returns the query string of a request. Older releases of apimachinery have no option for the shard.
func (s *selection) encode(opts metav1.ListOptions) (string, error) {
	values, err := metav1.ParameterCodec.EncodeParameters(&opts, metav1.SchemeGroupVersion)
	if err != nil {
		return "", err
	}
	if s.shard != nil {
		values.Set("shardSelector", s.shard.selector())
	}
	return values.Encode(), nil
}
