package kube_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
)

func ExampleResourceOf() {
	res := kube.ResourceOf(&appsv1.Deployment{})
	fmt.Println(res.Group, res.Version, res.Name)
	// Output: apps v1 deployments
}

func TestResourceOfAgreesWithTheSchemeOnEveryKind(t *testing.T) {
	// The scheme has no plurals. The clientset's methods are named after them, as in CoreV1().Pods.
	plurals := map[reflect.Type]string{}
	for group := range reflect.TypeFor[kubernetes.Interface]().Methods() {
		for resource := range group.Type.Out(0).Methods() {
			if client := resource.Type.Out(0); client.Kind() == reflect.Interface {
				if _, watchable := client.MethodByName("Watch"); watchable {
					get, _ := client.MethodByName("Get")
					plurals[get.Type.Out(0).Elem()] = strings.ToLower(resource.Name)
				}
			}
		}
	}
	if len(plurals) < 100 {
		t.Fatalf("found only %d resources in the clientset", len(plurals))
	}
	for gvk, goType := range scheme.Scheme.AllKnownTypes() {
		object := reflect.New(goType).Interface().(runtime.Object)
		if _, named := object.(metav1.Object); !named {
			continue
		}
		got := kube.ResourceOf(object)
		plural, watchable := plurals[goType]
		if got.Group != gvk.Group || got.Version != gvk.Version || got.Type != object || (watchable && got.Name != plural) {
			t.Errorf("%v: got %v, want the plural %q", gvk, got.GroupVersionResource(), plural)
		}
		delete(plurals, goType)
	}
	if len(plurals) > 0 {
		t.Errorf("not checked: %v", plurals)
	}
}

func TestTheResourceOfAnotherTypeIsRefusedBeforeAnyRequest(t *testing.T) {
	type embedding struct{ corev1.Pod }
	for _, object := range []runtime.Object{nil, &corev1.PodList{}, &unstructured.Unstructured{}, &metav1.PartialObjectMetadata{}, &embedding{}} {
		backend := kube.HTTP[struct{}](&rest.Config{Host: "127.0.0.1:0"}, kube.ResourceOf(object), kube.Query{})
		if _, err := backend.List(t.Context(), source.ListRequest{}, nil); source.ClassOf(err) != source.Fatal {
			t.Errorf("%T: got %v, want a fatal error", object, err)
		}
	}
}
