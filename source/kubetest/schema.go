package kubetest

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	smd "sigs.k8s.io/structured-merge-diff/v6/schema"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
)

// Server-side apply needs a schema that says how each list and map is merged. The one in client-go would bring
// every API group into a program. So this file derives it from the Go type, whose patch tags say most of it.
// The three tables have what only the comments of the API types say. A test compares the result with client-go's schema.

// listKeys has the lists that differ from their patch tags. A list with no keys is a set, and a nil one is atomic.
var listKeys = map[string][]string{
	"batch.JobStatus.conditions":                              nil,
	"batch.PodFailurePolicyOnExitCodesRequirement.values":     {},
	"batch.UncountedTerminatedPods.failed":                    {},
	"batch.UncountedTerminatedPods.succeeded":                 {},
	"certificates.CertificateSigningRequestStatus.conditions": {"type"},
	"core.Container.ports":                                    {"containerPort", "protocol"},
	"core.ContainerRestartRuleOnExitCodes.values":             {},
	"core.EphemeralContainerCommon.ports":                     {"containerPort", "protocol"},
	"core.NodeAllocatableResourceClaimStatus.containers":      {},
	"core.NodePodPreemptionPolicy.disableResizePreemption":    {},
	"core.PodSpec.topologySpreadConstraints":                  {"topologyKey", "whenUnsatisfiable"},
	"core.PodStatus.hostIPs":                                  nil,
	"core.PodStatus.volumeHealth":                             {"name"},
	"core.PodVolumeHealth.healthConditions":                   {"status", "reason"},
	"core.ResourceRequirements.claims":                        {"name"},
	"core.ResourceStatus.resources":                           {"resourceID"},
	"core.ServiceSpec.ports":                                  {"port", "protocol"},
	"core.VolumeHealthStatus.healthConditions":                {"status", "reason"},
	"core.VolumeMount.bindMountOptions":                       {},
	"discovery.Endpoint.addresses":                            {},
	"storage.CSIDriverSpec.volumeLifecycleModes":              {},
}

// atomicMaps are the maps that have one owner as a whole.
var atomicMaps = []string{
	"core.PodSpec.nodeSelector", "core.ReplicationControllerSpec.selector", "core.ServiceSpec.selector", "node.Scheduling.nodeSelector",
}

// atomicStructs are the structs that have one owner as a whole.
var atomicStructs = []string{
	"admissionregistration.MatchResources", "admissionregistration.NamedRuleWithOperations", "admissionregistration.ParamKind",
	"admissionregistration.ParamRef", "admissionregistration.Variable",
	"core.ConfigMapKeySelector", "core.EndpointAddress", "core.EndpointPort", "core.EvictionResponder", "core.FileKeySelector",
	"core.LocalObjectReference", "core.NodeSelector", "core.NodeSelectorTerm", "core.ObjectFieldSelector", "core.ObjectReference",
	"core.ResourceFieldSelector", "core.ScopeSelector", "core.SecretKeySelector", "core.SecretReference", "core.TopologySelectorTerm",
	"core.TypedLocalObjectReference", "discovery.EndpointPort", "meta.LabelSelector", "meta.OwnerReference",
	"networking.ServiceBackendPort", "rbac.RoleRef", "rbac.Subject",
}

// tableName returns a name such as "core.PodSpec", or "" for a type that is not one of Kubernetes.
func tableName(t reflect.Type) string {
	path := strings.Split(t.PkgPath(), "/")
	if len(path) < 3 || path[0] != "k8s.io" {
		return ""
	}
	return path[len(path)-2] + "." + t.Name()
}

// mergeSchema returns the schema of a kind. In a custom resource without a Go type, all lists are atomic.
func (k *kind) mergeSchema() typed.ParseableType {
	deduced := typed.DeducedParseableType
	b := &schemaBuilder{types: slices.Clone(deduced.Schema.Types), unknown: deduced.TypeRef, named: map[reflect.Type]smd.TypeRef{}}
	root := reflect.TypeFor[metav1.PartialObjectMetadata]()
	if k.Type != nil {
		root = reflect.TypeOf(k.Type).Elem()
	}
	object := &smd.Map{Fields: b.fields(root)}
	if !k.builtIn {
		object.ElementType = b.unknown
	}
	return typed.ParseableType{Schema: &smd.Schema{Types: b.types}, TypeRef: inlined(smd.Atom{Map: object})}
}

type schemaBuilder struct {
	types   []smd.TypeDef
	named   map[reflect.Type]smd.TypeRef
	unknown smd.TypeRef // for a value that may be anything
}

func inlined(atom smd.Atom) smd.TypeRef { return smd.TypeRef{Inlined: atom} }

func scalar(s smd.Scalar) smd.TypeRef { return inlined(smd.Atom{Scalar: &s}) }

func (b *schemaBuilder) typeRef(t reflect.Type) smd.TypeRef {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return b.typeRef(t.Elem())
	case kind == reflect.Interface || reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]()):
		return b.unknown
	case kind == reflect.String || kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return scalar(smd.String)
	case kind == reflect.Bool:
		return scalar(smd.Boolean)
	case kind == reflect.Slice || kind == reflect.Array:
		return inlined(smd.Atom{List: &smd.List{ElementType: b.typeRef(t.Elem()), ElementRelationship: smd.Atomic}})
	case kind == reflect.Map:
		return inlined(smd.Atom{Map: &smd.Map{ElementType: b.typeRef(t.Elem())}})
	case kind == reflect.Struct:
		return b.structRef(t)
	default:
		return scalar(smd.Numeric)
	}
}

// structRef gives each struct a name, since it may contain itself.
func (b *schemaBuilder) structRef(t reflect.Type) smd.TypeRef {
	if ref, known := b.named[t]; known {
		return ref
	}
	name := t.PkgPath() + "." + t.String()
	b.named[t] = smd.TypeRef{NamedType: &name}
	object := &smd.Map{Fields: b.fields(t)}
	if slices.Contains(atomicStructs, tableName(t)) {
		object.ElementRelationship = smd.Atomic
	}
	b.types = append(b.types, smd.TypeDef{Name: name, Atom: smd.Atom{Map: object}})
	return b.named[t]
}

func (b *schemaBuilder) fields(t reflect.Type) (fields []smd.StructField) {
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case name == "" && f.Anonymous && f.Type.Kind() == reflect.Struct:
			fields = append(fields, b.fields(f.Type)...)
		case name == "" && f.IsExported():
			fields = append(fields, b.field(t, f, f.Name))
		case name != "-" && f.IsExported():
			fields = append(fields, b.field(t, f, name))
		}
	}
	return fields
}

func (b *schemaBuilder) field(owner reflect.Type, f reflect.StructField, name string) smd.StructField {
	field := smd.StructField{Name: name, Type: b.typeRef(f.Type)}
	path := tableName(owner) + "." + name
	if list := field.Type.Inlined.List; list != nil {
		keys, listed := listKeys[path]
		if !listed && strings.Contains(f.Tag.Get("patchStrategy"), "merge") {
			keys = append([]string{}, strings.Fields(f.Tag.Get("patchMergeKey"))...)
		}
		if keys != nil {
			list.ElementRelationship, list.Keys = smd.Associative, keys
		}
	}
	if slices.Contains(atomicMaps, path) {
		field.Type.Inlined.Map.ElementRelationship = smd.Atomic
	}
	if path == "core.PersistentVolumeSpec.claimRef" {
		field.Type.ElementRelationship = new(smd.Separable) // unlike any other ObjectReference
	}
	if path == "core.ContainerPort.protocol" || path == "core.ServicePort.protocol" {
		field.Default = "TCP" // it is a key, but may be left out
	}
	return field
}

// A typeConverter lets the field manager work on unstructured objects of one kind.
type typeConverter struct{ schema typed.ParseableType }

func (c typeConverter) ObjectToTyped(obj runtime.Object, opts ...typed.ValidationOptions) (*typed.TypedValue, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		return nil, err
	}
	return c.schema.FromUnstructured(content, opts...)
}

func (typeConverter) TypedToObject(value *typed.TypedValue) (runtime.Object, error) {
	content, _ := value.AsValue().Unstructured().(map[string]any)
	return &unstructured.Unstructured{Object: content}, nil
}
