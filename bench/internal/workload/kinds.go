package workload

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubestream/kubestream/test/rig/must"
)

// An Object is an API object of any kind.
type Object interface {
	metav1.Object
	runtime.Object
}

// A Kind is a collection of one kind of object, with the updates that such objects get in a cluster.
type Kind struct {
	Name string
	GVK  schema.GroupVersionKind

	objects, updates int // beside a cluster of 1,000 pods
	create           func(i, n int) Object
	update           func(Object, change)
}

// A change has what an update needs to differ from all others.
type change struct {
	*rand.Rand
	now metav1.Time
}

// Kinds are served by a [Spec] that names one. Their sizes give each about the same running time.
var Kinds = []Kind{
	newKind("pods", corev1.SchemeGroupVersion.WithKind("Pod"), 1000, 3000, similarPod, updatePod),
	newKind("distinct-pods", corev1.SchemeGroupVersion.WithKind("Pod"), 1000, 3000, distinctPod, updatePod),
	newKind("nodes", corev1.SchemeGroupVersion.WithKind("Node"), 1000, 3000, node, heartbeat),
	newKind("endpointslices", discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"), 1000, 3000, endpointSlice, flipEndpoint),
	newKind("leases", coordinationv1.SchemeGroupVersion.WithKind("Lease"), 5000, 15_000, lease, renew),
	newKind("events", corev1.SchemeGroupVersion.WithKind("Event"), 5000, 15_000, event, repeatEvent),
	newKind("small-configmaps", corev1.SchemeGroupVersion.WithKind("ConfigMap"), 5000, 15_000, rootCA, annotate),
	newKind("large-configmaps", corev1.SchemeGroupVersion.WithKind("ConfigMap"), 100, 300, dashboards, editDashboard),
	newKind("large-secrets", corev1.SchemeGroupVersion.WithKind("Secret"), 100, 300, release, supersede),
	newKind("deployments", appsv1.SchemeGroupVersion.WithKind("Deployment"), 1000, 3000, deployment, scale),
	newKind("services", corev1.SchemeGroupVersion.WithKind("Service"), 3000, 9000, service, annotate),
	newKind("certificates", Custom.GroupVersion().WithKind("Certificate"), 1000, 3000, certificate, reissue),
}

// These have the EndpointSlices of one Service.
var (
	OneService       = newKind("one-service", discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"), 3, 3000, sliceOfOneService, flipEndpoint)
	DualStackService = newKind("dual-stack-service", OneService.GVK, 3, 3000, sliceOfDualStackService, flipEndpoint)
)

func newKind[T Object](name string, gvk schema.GroupVersionKind, objects, updates int, create func(i, n int) T, update func(T, change)) Kind {
	return Kind{
		Name: name, GVK: gvk, objects: objects, updates: updates,
		create: func(i, n int) Object { return create(i, n) },
		update: func(object Object, c change) { update(object.(T), c) },
	}
}

// KindNamed returns one of [Kinds], [OneService] or [DualStackService].
func KindNamed(name string) Kind {
	all := append([]Kind{OneService, DualStackService}, Kinds...)
	return all[slices.IndexFunc(all, func(k Kind) bool { return k.Name == name })]
}

// Spec returns what to serve of this kind, in a cluster of so many pods.
func (k Kind) Spec(pods int) Spec {
	return Spec{Kind: k.Name, Pods: max(k.objects*pods/1000, 2), Updates: max(k.updates*pods/1000, 2), Custom: k.IsCustom()}
}

// IsCustom reports whether the kind is a custom resource, and so comes as JSON.
func (k Kind) IsCustom() bool { return k.GVK.Group == Custom.Group }

// Namespaced reports whether the objects are in namespaces.
func (k Kind) Namespaced() bool { return k.Object(0, 1).GetNamespace() != "" }

// Resource returns the kind's resource.
func (k Kind) Resource() schema.GroupVersionResource {
	plural, _ := meta.UnsafeGuessKindToResource(k.GVK)
	return plural
}

// Object returns the first version of object i of n.
func (k Kind) Object(i, n int) Object {
	object := k.create(i, n)
	object.SetResourceVersion(strconv.Itoa(i + 1))
	return object
}

// History calls visit with each of n objects, and then with each update. It edits the objects in place.
func (k Kind) History(n, updates int, visit func(object Object, isUpdate bool)) {
	objects := make([]Object, n)
	for i := range objects {
		objects[i] = k.Object(i, n)
		visit(objects[i], false)
	}
	random := rand.New(rand.NewPCG(5, 0))
	for u := 1; u <= updates; u++ {
		object := objects[random.IntN(n)]
		now := metav1.NewTime(founded.Add(60*24*time.Hour + time.Duration(u)*time.Second))
		k.update(object, change{random, now})
		writers := object.GetManagedFields()
		writers[len(writers)-1].Time = &now
		object.SetResourceVersion(strconv.Itoa(n + u))
		visit(object, true)
	}
}

// Version is an object's part of the digest of a [Kind], which is the sum of its objects' versions.
// Versions only grow, so the sum is right only once the reader has the last of each.
func Version(object metav1.Object) uint64 {
	return must.Get(strconv.ParseUint(object.GetResourceVersion(), 10, 64))
}

// Number returns the i that an object was made with. Every name ends in it.
func Number(name string) int {
	return int(must.Get(strconv.ParseUint(name[len(name)-5:], 16, 32)))
}

// founded is when the first object was created.
var founded = time.Date(2026, time.January, 5, 0, 0, 0, 0, time.UTC)

// metadata returns that of object i, which one manager has written, and a source for its other random parts.
func metadata(namespace, prefix string, i int, manager, fields string) (metav1.ObjectMeta, *rand.Rand) {
	own := rand.New(rand.NewPCG(6, uint64(i)))
	created := metav1.NewTime(founded.Add(time.Duration(own.IntN(30*24*3600)) * time.Second))
	return metav1.ObjectMeta{
		Namespace: namespace, Name: fmt.Sprintf("%s%05x", prefix, i), UID: uid(own), CreationTimestamp: created,
		ManagedFields: []metav1.ManagedFieldsEntry{writer(manager, fields, created)},
	}, own
}

func writer(manager, fields string, at metav1.Time) metav1.ManagedFieldsEntry {
	set := new(metav1.FieldsV1)
	set.SetRawString(fields)
	return metav1.ManagedFieldsEntry{
		Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "v1", Time: &at, FieldsType: "FieldsV1", FieldsV1: set,
	}
}

// fieldSet returns the members of a set of managed fields that has these leaves.
func fieldSet(names ...string) string {
	text := `".":{}`
	for _, name := range names {
		text += `,"f:` + name + `":{}`
	}
	return text
}

func project(i int) string { return fmt.Sprint("team-", i/ownersPerProject) }

func annotate[T Object](object T, c change) {
	object.GetAnnotations()["example.com/synced-at"] = c.now.Format(time.RFC3339)
}
