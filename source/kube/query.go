package kube

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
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
	if s.labels, err = labels.Parse(q.Labels); err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the label selector %q is not valid: %v", q.Labels, err))
	}
	if s.fields, err = fields.ParseSelector(q.Fields); err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the field selector %q is not valid: %v", q.Fields, err))
	}
	if q.Name != "" {
		s.fields = withName(s.fields, q.Name)
	}
	if s.shard, err = q.Shard.hashRange(); err != nil {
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

// encode does by hand what the parameter codec would need a scheme for.
func (s *selection) encode(opts metav1.ListOptions) string {
	values := url.Values{}
	set := func(name string, value any) {
		if text := fmt.Sprint(value); !slices.Contains([]any{"", false, int64(0)}, value) {
			values.Set(name, text)
		}
	}
	set("labelSelector", opts.LabelSelector)
	set("fieldSelector", opts.FieldSelector)
	set("shardSelector", s.shard.selector())
	set("resourceVersion", opts.ResourceVersion)
	set("resourceVersionMatch", string(opts.ResourceVersionMatch))
	set("limit", opts.Limit)
	set("continue", opts.Continue)
	set("watch", opts.Watch)
	set("allowWatchBookmarks", opts.AllowWatchBookmarks)
	set("sendInitialEvents", *cmp.Or(opts.SendInitialEvents, new(false)))
	set("timeoutSeconds", *cmp.Or(opts.TimeoutSeconds, new(int64)))
	return values.Encode()
}
