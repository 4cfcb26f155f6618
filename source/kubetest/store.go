package kubetest

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// object is one state of an object. It never changes once stored.
type object struct {
	key             string
	namespace, name string
	uid             types.UID
	created         metav1.Time
	version         uint64
	labels          labels.Set
	fields          []string // the values of the kind's selectable fields
	data            []byte   // protobuf for a built-in kind, else JSON
	corrupt         *fieldPath
}

// keyOf sorts as etcd's keys do, which is the order of a list.
func keyOf(namespace, name string) string { return namespace + "/" + name }

// nthUID is the same in every run, but looks random, so that sharding spreads the objects.
func nthUID(n uint64) types.UID {
	h := sha256.Sum256(strconv.AppendUint(nil, n, 10))
	h[6], h[8] = h[6]&0x0f|0x40, h[8]&0x3f|0x80 // the version and variant of a random UUID
	return types.UID(fmt.Sprintf("%x-%x-%x-%x-%x", h[:4], h[4:6], h[6:8], h[8:10], h[10:16]))
}

// editable is an object whose metadata the server may set.
type editable interface {
	runtime.Object
	metav1.Object
}

// Put creates or replaces an object, status included, and returns its new
// version. Every call is a write, even if nothing differs.
//
// obj is of a resource's Go type, or carries its apiVersion and kind. It is not
// changed, and its resourceVersion is ignored. Without a namespace it goes to
// "default". Without a UID it keeps the stored object's or gets a new one; with
// another UID than the stored object's, that object is deleted first.
func (s *Server) Put(obj runtime.Object) (version string, err error) {
	version, err = s.put(obj, nil)
	if err != nil {
		return "", fmt.Errorf("kubetest: put: %w", err)
	}
	return version, nil
}

// PutCorrupt is like [Server.Put], but until the next write the field, a path
// such as "status.phase", is served with the wrong type in both JSON and
// protobuf. The metadata stays readable, and selectors see the values in obj.
func (s *Server) PutCorrupt(obj runtime.Object, field string) (version string, err error) {
	version, err = s.put(obj, &field)
	if err != nil {
		return "", fmt.Errorf("kubetest: put corrupt: %w", err)
	}
	return version, nil
}

// Delete removes the object that has the kind, namespace and name of obj, and
// returns the version of the deletion. Finalizers and grace periods do not apply.
func (s *Server) Delete(obj runtime.Object) (version string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, o, err := s.identify(obj)
	if err != nil {
		return "", fmt.Errorf("kubetest: delete: %w", err)
	}
	if t.store.objects[o.key] == nil {
		return "", fmt.Errorf("kubetest: delete: %w", t.notFound(o.name))
	}
	s.commit(t, o.key, nil)
	return formatVersion(s.version), nil
}

// identify returns the table of obj, and an object that has only its identity.
func (s *Server) identify(obj runtime.Object) (*table, *object, error) {
	t, err := s.tableOf(obj)
	if err != nil {
		return nil, nil, err
	}
	m, err := meta.Accessor(obj)
	if err != nil {
		return nil, nil, err
	}
	o := &object{name: m.GetName(), uid: m.GetUID(), created: m.GetCreationTimestamp()}
	if !t.ClusterScoped {
		o.namespace = cmp.Or(m.GetNamespace(), metav1.NamespaceDefault)
	}
	if o.name == "" {
		return nil, nil, fmt.Errorf("the %s has no name", t.Kind)
	}
	if strings.Contains(o.namespace+o.name, "/") {
		return nil, nil, fmt.Errorf("the namespace %q or the name %q contains a slash", o.namespace, o.name)
	}
	o.key = keyOf(o.namespace, o.name)
	return t, o, nil
}

func (s *Server) put(obj runtime.Object, corruptField *string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, o, err := s.identify(obj)
	if err != nil {
		return "", err
	}
	old := t.store.objects[o.key]
	replaces := old != nil && o.uid != "" && o.uid != old.uid
	o.version = s.version + 1
	switch {
	case replaces:
		o.version++
	case old != nil:
		o.uid, o.created = old.uid, old.created
	case o.uid == "":
		s.uids++
		o.uid = nthUID(s.uids)
	}
	if o.created.IsZero() {
		o.created = metav1.NewTime(time.Now())
	}
	if err := t.fill(o, obj); err != nil {
		return "", err
	}
	if corruptField != nil {
		if err := t.corrupt(o, *corruptField); err != nil {
			return "", err
		}
	}
	if replaces {
		s.commit(t, o.key, nil)
	}
	s.commit(t, o.key, o)
	return formatVersion(s.version), nil
}

// fill gives o the content of obj.
func (k *kind) fill(o *object, obj runtime.Object) error {
	c, err := k.editableCopy(obj)
	if err != nil {
		return err
	}
	c.SetNamespace(o.namespace)
	c.SetUID(o.uid)
	c.SetCreationTimestamp(o.created)
	// Only the result of a dry run has no version.
	if o.version != 0 {
		c.SetResourceVersion(formatVersion(o.version))
	}
	o.labels = maps.Clone(c.GetLabels())
	for _, path := range k.selectable {
		o.fields = append(o.fields, path.text(c))
	}
	if typed, ok := c.(builtIn); ok {
		o.data, err = typed.Marshal()
		return err
	}
	c.GetObjectKind().SetGroupVersionKind(k.gvk)
	o.data, err = json.Marshal(c)
	return err
}

func (k *kind) editableCopy(obj runtime.Object) (editable, error) {
	if k.builtIn && reflect.TypeOf(obj) == reflect.TypeOf(k.Type) {
		// A shallow copy is enough, since only plain fields of the metadata are set.
		c := k.newBuiltIn()
		reflect.ValueOf(c).Elem().Set(reflect.ValueOf(obj).Elem())
		return c, nil
	}
	data, err := json.Marshal(obj)
	if err != nil {
		return nil, err
	}
	if k.builtIn {
		c := k.newBuiltIn()
		return c, utiljson.Unmarshal(data, c)
	}
	// The real server checks the metadata of custom resources too.
	if err := utiljson.Unmarshal(data, &metav1.PartialObjectMetadata{}); err != nil {
		return nil, err
	}
	c := &unstructured.Unstructured{}
	return c, utiljson.Unmarshal(data, &c.Object)
}

func (k *kind) corrupt(o *object, field string) error {
	path, err := k.resolve(field)
	if err != nil {
		return err
	}
	if slices.Contains([]string{"metadata", "kind", "apiVersion"}, path.names[0]) {
		return errors.New("the field must lie outside metadata, kind and apiVersion")
	}
	o.corrupt = &path
	// A path that JSON cannot follow should fail now, not when it is served.
	_, err = codec{kind: k}.body(o, o.version, true)
	return err
}

// commit stores o, or deletes key if o is nil, at the next version. The caller holds s.mu.
func (s *Server) commit(t *table, key string, o *object) {
	s.version++
	t.store.record(s.version, key, o)
	missed := s.version <= s.cacheAhead || slices.ContainsFunc(s.faults, func(f *injected) bool { return f.keepsFromCache(t, key) })
	s.cacheWrong = s.cacheWrong || missed
	var c change
	if !missed {
		c = t.cache.record(s.version, key, o)
	}
	for _, x := range s.open {
		if x.watcher != nil && x.table == t && !missed {
			x.offer(c)
		} else if x.awaitsVersion {
			x.wake()
		}
	}
}

func formatVersion(v uint64) string { return strconv.FormatUint(v, 10) }
