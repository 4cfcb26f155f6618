package kube

import (
	"fmt"
	"path"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// A Resource names a collection of the API, such as pods. [ResourceOf] gives that of a built-in kind.
type Resource struct {
	// Group is empty for the core group.
	Group   string
	Version string

	// Name is the plural in lower case, as in "pods".
	Name string

	// Kind is as in "Pod". It is optional, and only for your own use. Discovery sets it.
	Kind string

	// ClusterScoped says that the objects have no namespace. [HTTP] then ignores the namespace of
	// its query, as kubectl does, so one query serves many kinds. It is optional. Discovery sets it.
	ClusterScoped bool

	// Type is the resource's Go type, as in &corev1.Pod{}. The struct that you read into, or the
	// paths of [Query.Only], are checked against it before any request. A built-in resource
	// is read from protobuf, which is several times cheaper than JSON. Those of the groups core,
	// apps, batch, coordination, discovery and networking need no Type, since theirs is known.
	//
	// &metav1.PartialObjectMetadata{} asks the server to send only metadata.
	// &unstructured.Unstructured{} turns the check off, for fields that are newer than your k8s.io/api.
	//
	// A struct may have a pointer only where the API has one. Protobuf sends any other field even when it
	// is empty and JSON does not, so the pointer would be nil in one format only.
	//
	// If the T of [HTTP] is an interface, Type is required, and the objects have this type.
	Type runtime.Object
}

// String spells the resource as kubectl does, as in "deployments.apps".
func (r Resource) String() string { return strings.TrimSuffix(r.Name+"."+r.Group, ".") }

// GroupVersionResource returns the resource in the form that the dynamic client takes.
func (r Resource) GroupVersionResource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: r.Group, Version: r.Version, Resource: r.Name}
}

func (r Resource) path(namespace string) string {
	prefix := "apis"
	if r.Group == "" {
		prefix = "api"
	}
	if namespace != "" {
		namespace = "namespaces/" + namespace
	}
	return path.Join(prefix, r.Group, r.Version, namespace, r.Name)
}

func (r Resource) validate() error {
	if r.Type != nil && r.Version == "" && r.Name == "" {
		return fmt.Errorf("the Resource for %T has no Version and Name: set them and the Group, or use ResourceOf for a built-in kind", r.Type)
	}
	if r.Version == "" || r.Name == "" {
		return fmt.Errorf("a Resource needs a Version and a Name, but its Version is %q and its Name is %q", r.Version, r.Name)
	}
	for _, part := range []string{r.Group, r.Version, r.Name} {
		if err := checkSegment("the resource", part); err != nil {
			return err
		}
	}
	return nil
}

// checkType catches the built-in type of another version or group. It has the same
// kind, but its protobuf fields are numbered differently.
func (r Resource) checkType(api reflect.Type) error {
	if api == nil {
		return nil
	}
	where, builtIn := strings.CutPrefix(api.PkgPath(), "k8s.io/api/")
	group, version := path.Split(where)
	if builtIn && (version != r.Version || (group == "core/") != (r.Group == "")) {
		return fmt.Errorf("the Go type %s is from %s, but the resource is in %s", api.Name(), where, path.Join(r.Group, r.Version))
	}
	return nil
}

// checkSegment keeps a name from changing the meaning of a URL.
func checkSegment(what, name string) error {
	if problems := rest.IsValidPathSegmentName(name); len(problems) > 0 {
		return fmt.Errorf("%q in %s %s", name, what, problems[0])
	}
	return nil
}
