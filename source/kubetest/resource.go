package kubetest

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
)

// Resource describes a kind of object to serve.
type Resource struct {
	// Group is empty for the core group.
	Group string
	// Version defaults to "v1".
	Version string
	// Kind defaults to the name of Type.
	Kind string
	// Name is the plural name, as in URLs. It defaults to a guess from Kind.
	Name string
	// Type is a pointer to the Go type, such as &appsv1.Deployment{}. A type
	// generated for protobuf is served as a built-in resource. With any other
	// type, or none, this is a custom resource and is served as JSON.
	Type runtime.Object
	// ClusterScoped says that the objects have no namespace.
	ClusterScoped bool
	// NoStatusSubresource is for a CRD that lacks /status. Its status is then written
	// with the rest of the object, and counts toward the generation.
	NoStatusSubresource bool
	// ShortNames and Categories, such as "all", appear in discovery.
	ShortNames, Categories []string
	// SelectableFields are the paths, such as "spec.color", that field selectors
	// may use besides the name and the namespace.
	SelectableFields []string
}

var inAll = []string{"all"}

func defaultResources() []Resource {
	return append([]Resource{
		{Type: &corev1.Pod{}, ShortNames: []string{"po"}, Categories: inAll, SelectableFields: []string{
			"spec.nodeName", "spec.restartPolicy", "spec.schedulerName", "spec.serviceAccountName",
			"spec.hostNetwork", "status.phase", "status.podIP", "status.nominatedNodeName",
		}},
		{Type: &corev1.ConfigMap{}, ShortNames: []string{"cm"}},
		{Type: &corev1.Secret{}, SelectableFields: []string{"type"}},
		{Type: &corev1.Service{}, ShortNames: []string{"svc"}, Categories: inAll, SelectableFields: []string{"spec.clusterIP", "spec.type"}},
		{Type: &corev1.Namespace{}, ShortNames: []string{"ns"}, ClusterScoped: true, SelectableFields: []string{"status.phase"}},
		{Type: &corev1.Node{}, ShortNames: []string{"no"}, ClusterScoped: true, SelectableFields: []string{"spec.unschedulable"}},
		{Type: &discoveryv1.EndpointSlice{}, Group: discoveryv1.GroupName},
	}, replaceable...)
}

// replaceable has the default resources that a test may also install itself.
var replaceable = []Resource{
	{Type: &appsv1.Deployment{}, Group: appsv1.GroupName, ShortNames: []string{"deploy"}, Categories: inAll},
	{Type: &appsv1.StatefulSet{}, Group: appsv1.GroupName, ShortNames: []string{"sts"}, Categories: inAll},
	{Type: &appsv1.DaemonSet{}, Group: appsv1.GroupName, ShortNames: []string{"ds"}, Categories: inAll},
	{Type: &appsv1.ReplicaSet{}, Group: appsv1.GroupName, ShortNames: []string{"rs"}, Categories: inAll},
	{Type: &batchv1.Job{}, Group: batchv1.GroupName, Categories: inAll},
	{Type: &batchv1.CronJob{}, Group: batchv1.GroupName, ShortNames: []string{"cj"}, Categories: inAll},
	{Type: &networkingv1.Ingress{}, Group: networkingv1.GroupName, ShortNames: []string{"ing"}},
}

// builtIn is what the types of k8s.io/api have in common.
type builtIn interface {
	runtime.Object
	metav1.Object
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// kind is a checked Resource with its defaults filled in. It never changes.
type kind struct {
	Resource
	gvk        schema.GroupVersionKind
	builtIn    bool
	selectable []fieldPath
	schema     func() typed.ParseableType // for server-side apply; made on first use
}

func newKind(r Resource) (*kind, error) {
	k := &kind{Resource: r}
	k.schema = sync.OnceValue(k.mergeSchema)
	k.ShortNames, k.SelectableFields = slices.Clone(r.ShortNames), slices.Clone(r.SelectableFields)
	k.Categories = slices.Clone(r.Categories)
	if r.Type != nil {
		t := reflect.TypeOf(r.Type)
		if t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct {
			return nil, fmt.Errorf("the type %s is not a pointer to a struct", t)
		}
		if _, untyped := r.Type.(runtime.Unstructured); untyped {
			k.Type = nil
		} else if k.Kind == "" {
			k.Kind = t.Elem().Name()
		}
		_, k.builtIn = r.Type.(builtIn)
	}
	if k.Kind == "" {
		return nil, errors.New("the Resource needs a Kind or a Type")
	}
	if k.Version == "" {
		k.Version = "v1"
	}
	k.gvk = schema.GroupVersionKind{Group: k.Group, Version: k.Version, Kind: k.Kind}
	if k.Name == "" {
		plural, _ := meta.UnsafeGuessKindToResource(k.gvk)
		k.Name = plural.Resource
	}
	if strings.Contains(k.Group+k.Version+k.Name, "/") {
		return nil, errors.New("the group, version and name of a Resource may not contain a slash")
	}
	for _, name := range k.SelectableFields {
		path, err := k.resolve(name)
		if err != nil {
			return nil, err
		}
		k.selectable = append(k.selectable, path)
	}
	return k, nil
}

func (k *kind) groupVersionResource() schema.GroupVersionResource {
	return k.gvk.GroupVersion().WithResource(k.Name)
}

// newBuiltIn returns an empty object of a built-in kind.
func (k *kind) newBuiltIn() builtIn {
	obj, _ := reflect.TypeAssert[builtIn](reflect.New(reflect.TypeOf(k.Type).Elem()))
	return obj
}

// Install starts serving a resource, as when a CRD is created. The default workload
// kinds and Ingresses may be installed too, as long as they have no objects: the
// new definition then replaces the default one.
func (s *Server) Install(r Resource) error {
	k, err := newKind(r)
	if err != nil {
		return fmt.Errorf("kubetest: install a resource: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var replaced []*table
	for _, t := range s.tables {
		sameType := k.Type != nil && reflect.TypeOf(k.Type) == reflect.TypeOf(t.Type)
		if !sameType && t.gvk != k.gvk && t.groupVersionResource() != k.groupVersionResource() {
			continue
		}
		isDefault := slices.ContainsFunc(replaceable, func(r Resource) bool { return r.Type == t.Type })
		if !isDefault || len(t.store.snapshot(s.version)) > 0 {
			return fmt.Errorf("kubetest: install %s: already installed", k.Name)
		}
		replaced = append(replaced, t)
	}
	for _, t := range replaced {
		s.stopServing(t)
	}
	s.tables = append(s.tables, &table{kind: k})
	return nil
}

// Uninstall stops serving a resource, as when a CRD is deleted: its objects are
// deleted, its watches end, and further requests get 404.
func (s *Server) Uninstall(r Resource) error {
	k, err := newKind(r)
	if err != nil {
		return fmt.Errorf("kubetest: uninstall a resource: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tableAt(k.groupVersionResource())
	if t == nil {
		return fmt.Errorf("kubetest: uninstall %s: not installed", k.Name)
	}
	for _, o := range t.store.snapshot(s.version) {
		s.commit(t, o.key, nil)
	}
	s.stopServing(t)
	return nil
}

// stopServing ends the watches of t. The caller holds s.mu.
func (s *Server) stopServing(t *table) {
	s.tables = slices.DeleteFunc(s.tables, func(other *table) bool { return other == t })
	t.removed = true
	s.wakeAll()
}

// tableAt returns nil if the resource is not installed. The caller holds s.mu.
func (s *Server) tableAt(gvr schema.GroupVersionResource) *table {
	for _, t := range s.tables {
		if t.groupVersionResource() == gvr {
			return t
		}
	}
	return nil
}

// tableOf finds the resource of obj, by its Go type or else by its apiVersion
// and kind. The caller holds s.mu.
func (s *Server) tableOf(obj runtime.Object) (*table, error) {
	if v := reflect.ValueOf(obj); v.Kind() != reflect.Pointer || v.IsNil() {
		return nil, errors.New("the object is nil or not a pointer")
	}
	gvk := obj.GetObjectKind().GroupVersionKind()
	for _, t := range s.tables {
		if reflect.TypeOf(obj) == reflect.TypeOf(t.Type) || t.gvk == gvk {
			return t, nil
		}
	}
	return nil, fmt.Errorf("no resource is installed for %T with apiVersion %q and kind %q", obj, gvk.GroupVersion(), gvk.Kind)
}
