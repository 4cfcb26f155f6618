package kubetest

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// apply serves a server-side apply. It creates the object if there is none.
func (x *exchange) apply(r registry, patch []byte, opts *metav1.PatchOptions) (reply, error) {
	applied := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(patch, &applied.Object); err != nil {
		return nil, apierrors.NewBadRequest("error decoding YAML: " + err.Error())
	}
	old, err := r.load(x.Namespace, x.Name)
	creates := apierrors.IsNotFound(err) && x.Subresource == ""
	if creates {
		old, err = r.emptyDraft()
	}
	if err != nil {
		return nil, err
	}
	d, err := r.applied(old, applied, x.Subresource, opts)
	if err != nil {
		return nil, err
	}
	if err := x.place(d); err != nil {
		return nil, err
	}
	if !creates {
		o, err := r.update(d, old, x.Subresource != "")
		return x.replyWith(http.StatusOK, o), err
	}
	if d.UID != "" {
		return nil, r.conflict(x.Name, fmt.Errorf("uid mismatch: the provided object specified UID %s, and no existing object was found", d.UID))
	}
	if !r.dryRun {
		d.ResourceVersion = "" // unlike a create, an apply may have one
	}
	o, err := r.create(d)
	return x.replyWith(http.StatusCreated, o), err
}

// applied returns what the field manager makes of old and an applied object.
func (k *kind) applied(old *draft, applied *unstructured.Unstructured, subresource string, opts *metav1.PatchOptions) (*draft, error) {
	manager, err := k.fieldManager(subresource)
	if err != nil {
		return nil, err
	}
	live, err := k.unstructuredOf(old)
	if err != nil {
		return nil, err
	}
	merged, err := manager.Apply(live.DeepCopy(), applied, opts.FieldManager, opts.Force != nil && *opts.Force)
	if err != nil {
		return nil, err
	}
	data, err := runtime.Encode(unstructured.UnstructuredJSONScheme, merged)
	if err != nil {
		return nil, err
	}
	return k.draftOfJSON(data)
}

// trackOwners gives d the managed fields that follow from an update or a patch by this request.
// As on a real server, an object that has none stays without them until it is applied.
func (x *exchange) trackOwners(d, old *draft) error {
	if len(d.ManagedFields)+len(old.ManagedFields) == 0 {
		return nil
	}
	k := x.table.kind
	manager, err := k.fieldManager(x.Subresource)
	if err != nil {
		return err
	}
	live, err := k.unstructuredOf(old)
	if err != nil {
		return err
	}
	next, err := k.unstructuredOf(d)
	if err != nil {
		return err
	}
	program, _, _ := strings.Cut(x.r.UserAgent(), "/")
	tracked, err := manager.Update(live, next, cmp.Or(x.Query.Get("fieldManager"), program))
	d.ManagedFields = old.ManagedFields // the real server does not let this fail a write either
	if object, ok := tracked.(metav1.Object); ok && err == nil {
		d.ManagedFields = object.GetManagedFields()
	}
	return nil
}

// sameOwners compares managed fields without their times, which alone never make a write count as a change.
func sameOwners(a, b []metav1.ManagedFieldsEntry) bool {
	return slices.EqualFunc(a, b, func(a, b metav1.ManagedFieldsEntry) bool {
		a.Time, b.Time = nil, nil
		return equality.Semantic.DeepEqual(a, b)
	})
}

func (k *kind) fieldManager(subresource string) (*managedfields.FieldManager, error) {
	version := k.gvk.GroupVersion()
	ignored := map[fieldpath.APIVersion]fieldpath.Filter{
		fieldpath.APIVersion(version.String()): fieldpath.NewExcludeSetFilter(k.resetFields(subresource)),
	}
	one := singleVersion{k}
	return managedfields.NewDefaultFieldManager(typeConverter{k.schema()}, one, one, one, k.gvk, version, subresource, ignored)
}

// resetFields are those that a write cannot change, so that nobody comes to own them by it.
func (k *kind) resetFields(subresource string) *fieldpath.Set {
	fields := fieldpath.NewSet()
	if subresource == "" {
		if k.hasStatus() {
			fields.Insert(fieldpath.MakePathOrDie("status"))
		}
		return fields
	}
	fields.Insert(fieldpath.MakePathOrDie("spec"))
	switch k.Type.(type) {
	case *corev1.Pod:
		fields.Insert(fieldpath.MakePathOrDie("metadata", "deletionTimestamp"))
		fields.Insert(fieldpath.MakePathOrDie("metadata", "ownerReferences"))
	case *appsv1.Deployment:
		fields.Insert(fieldpath.MakePathOrDie("metadata", "labels"))
	}
	return fields
}

func (k *kind) emptyDraft() (*draft, error) {
	if k.builtIn {
		return k.draftOfProtobuf(nil)
	}
	return &draft{content: map[string]any{}}, nil
}

// singleVersion is the field manager's scheme for a kind that has one version, and no defaults.
type singleVersion struct{ kind *kind }

func (v singleVersion) New(schema.GroupVersionKind) (runtime.Object, error) {
	empty, err := v.kind.emptyDraft()
	if err != nil {
		return nil, err
	}
	return v.kind.unstructuredOf(empty)
}

func (singleVersion) Default(runtime.Object) {}

func (singleVersion) ConvertToVersion(in runtime.Object, _ runtime.GroupVersioner) (runtime.Object, error) {
	return in, nil
}

func (singleVersion) Convert(_, _, _ any) error { return errors.ErrUnsupported }

func (singleVersion) ConvertFieldLabel(_ schema.GroupVersionKind, label, value string) (string, string, error) {
	return label, value, nil
}
