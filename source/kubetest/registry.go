package kubetest

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

var (
	errModified  = errors.New("the object has been modified; please apply your changes to the latest version and try again")
	metadataPath = field.NewPath("metadata")
)

// registry applies a client's write to one resource, by the rules that all kinds
// share. Its user holds s.mu.
type registry struct {
	*table
	s      *Server
	dryRun bool
}

// now is the time as the store keeps it, in whole seconds.
func now() metav1.Time { return metav1.Now().Rfc3339Copy() }

func (r registry) conflict(name string, cause error) error {
	return apierrors.NewConflict(r.groupVersionResource().GroupResource(), name, cause)
}

func (r registry) invalid(name string, errs ...*field.Error) error {
	return apierrors.NewInvalid(r.gvk.GroupKind(), name, errs)
}

func (r registry) load(namespace, name string) (*draft, error) {
	o := r.store.objects[keyOf(namespace, name)]
	if o == nil {
		return nil, r.notFound(name)
	}
	return r.draftOf(o)
}

// encode returns d as an object at the version that d has.
func (r registry) encode(d *draft) (*object, error) {
	u, err := r.unstructuredOf(d)
	if err != nil {
		return nil, err
	}
	o := &object{key: keyOf(d.Namespace, d.Name), namespace: d.Namespace, name: d.Name, uid: d.UID, created: d.CreationTimestamp}
	o.version, err = parseVersion(d.ResourceVersion)
	if err != nil {
		return nil, err
	}
	return o, r.fill(o, u)
}

// save stores d at the next version, unless it equals old, which may be nil.
func (r registry) save(d, old *draft) (*object, error) {
	if r.dryRun || (old != nil && d.equal(old)) {
		return r.encode(d)
	}
	d.ResourceVersion = formatVersion(r.s.version + 1)
	o, err := r.encode(d)
	if err == nil {
		r.s.commit(r.table, o.key, o)
	}
	return o, err
}

func (r registry) remove(d *draft) {
	if !r.dryRun {
		r.s.commit(r.table, keyOf(d.Namespace, d.Name), nil)
	}
}

func (r registry) create(d *draft) (*object, error) {
	if d.Name == "" && d.GenerateName != "" {
		d.Name = r.unusedName(d.Namespace, d.GenerateName)
	}
	r.s.uids++
	d.UID, d.CreationTimestamp = nthUID(r.s.uids), now()
	d.DeletionTimestamp, d.DeletionGracePeriodSeconds = nil, nil
	r.prepareCreate(d)
	if errs := validation.ValidateObjectMeta(&d.ObjectMeta, !r.ClusterScoped, r.nameRule(), metadataPath); len(errs) > 0 {
		return nil, r.invalid(d.Name, errs...)
	}
	if version, err := parseVersion(d.ResourceVersion); err == nil && version != 0 && !r.dryRun {
		return nil, errors.New("resourceVersion should not be set on objects to be created")
	}
	if r.store.objects[keyOf(d.Namespace, d.Name)] != nil {
		return nil, apierrors.NewAlreadyExists(r.groupVersionResource().GroupResource(), d.Name)
	}
	return r.save(d, nil)
}

func (r registry) unusedName(namespace, prefix string) string {
	const longest, random = 63, 5
	for {
		name := prefix[:min(len(prefix), longest-random)] + rand.String(random)
		if r.store.objects[keyOf(namespace, name)] == nil {
			return name
		}
	}
}

// update replaces old with d, or only its status.
func (r registry) update(d, old *draft, status bool) (*object, error) {
	switch version, err := parseVersion(d.ResourceVersion); {
	case err != nil:
		return nil, err
	case version == 0 && r.needsVersion():
		return nil, r.invalid(d.Name, field.Invalid(metadataPath.Child("resourceVersion"), version, "must be specified for an update"))
	case version != 0 && formatVersion(version) != old.ResourceVersion:
		return nil, r.conflict(d.Name, errModified)
	}
	d.ResourceVersion, d.Generation = old.ResourceVersion, old.Generation
	if status {
		r.prepareStatusUpdate(d, old)
	} else {
		r.prepareUpdate(d, old)
	}
	d.UID, d.CreationTimestamp = cmp.Or(d.UID, old.UID), old.CreationTimestamp
	d.DeletionTimestamp = cmp.Or(old.DeletionTimestamp, d.DeletionTimestamp)
	d.DeletionGracePeriodSeconds = cmp.Or(d.DeletionGracePeriodSeconds, old.DeletionGracePeriodSeconds)
	if sameOwners(d.ManagedFields, old.ManagedFields) && d.equalApartFromOwners(old) {
		d.ManagedFields = old.ManagedFields
	}
	errs := validation.ValidateObjectMeta(&d.ObjectMeta, !r.ClusterScoped, anyPathSegment, metadataPath)
	errs = append(errs, validation.ValidateObjectMetaUpdate(&d.ObjectMeta, &old.ObjectMeta, metadataPath)...)
	if len(errs) > 0 {
		return nil, r.invalid(d.Name, errs...)
	}
	// The write that removes the last finalizer is not stored: watches see only the deletion.
	if old.DeletionTimestamp != nil && len(d.Finalizers) == 0 && graceLeft(old) == 0 {
		r.remove(old)
		return r.encode(d)
	}
	return r.save(d, old)
}

func graceLeft(d *draft) int64 { return *cmp.Or(d.DeletionGracePeriodSeconds, new(int64)) }

// check fails unless old is the object that a write was meant for.
func (r registry) check(old *draft, p metav1.Preconditions) error {
	const format = "the %[1]s in the precondition (%[2]s) does not match the %[1]s in record (%[3]s)"
	if p.UID != nil && *p.UID != old.UID {
		return r.conflict(old.Name, fmt.Errorf(format, "UID", *p.UID, old.UID))
	}
	if p.ResourceVersion != nil && *p.ResourceVersion != old.ResourceVersion {
		return r.conflict(old.Name, fmt.Errorf(format, "ResourceVersion", *p.ResourceVersion, old.ResourceVersion))
	}
	return nil
}

// delete removes old, or marks it if it has finalizers or a grace period. It returns
// the object's last state.
func (r registry) delete(old *draft, opts *metav1.DeleteOptions) (last *object, gone bool, err error) {
	if err := r.check(old, *cmp.Or(opts.Preconditions, &metav1.Preconditions{})); err != nil {
		return nil, false, err
	}
	d, asked := old.clone(), opts.GracePeriodSeconds
	if asked != nil && *asked < 0 {
		asked = new(int64(1))
	}
	switch {
	case old.DeletionTimestamp == nil && r.isPod():
		mark(d, now().Time, podGracePeriod(d, asked))
	case old.DeletionTimestamp == nil && len(old.Finalizers) > 0:
		mark(d, now().Time, 0)
	case old.DeletionTimestamp != nil && asked != nil && *asked < graceLeft(old):
		mark(d, old.DeletionTimestamp.Add(-time.Duration(graceLeft(old))*time.Second), *asked)
	}
	last, err = r.save(d, old)
	if err != nil || len(d.Finalizers) > 0 || graceLeft(d) > 0 {
		return last, false, err
	}
	r.remove(d)
	if !r.dryRun {
		d.ResourceVersion = formatVersion(r.s.version)
	}
	last, err = r.encode(d)
	return last, true, err
}

// mark gives d a number of seconds to live, counted from when its deletion began.
func mark(d *draft, began time.Time, seconds int64) {
	if d.DeletionTimestamp == nil && d.Generation > 0 {
		d.Generation++
	}
	end := metav1.NewTime(began.Add(time.Duration(seconds) * time.Second))
	if present := now(); end.Before(&present) {
		end, seconds = present, min(seconds, 1)
	}
	d.DeletionTimestamp, d.DeletionGracePeriodSeconds = &end, &seconds
}
