package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/source/kube"
)

// This file has all that the package knows of the insides of client-go and its generated code.
// Factories and clients have no getters for their settings, so these are read by reflection, by name and
// type. Nothing of the program's is written. If anything is not as expected, the informer stays a stock one.

// privateField returns a field of the struct that owner points to, if it is of type T or can be converted to it.
func privateField[T any](owner any, name string) (reflect.Value, error) {
	var field reflect.Value
	if v := reflect.ValueOf(owner); v.Kind() == reflect.Pointer && v.Elem().Kind() == reflect.Struct {
		if found, ok := v.Elem().Type().FieldByName(name); ok {
			field, _ = v.Elem().FieldByIndexErr(found.Index)
		}
	}
	if want := reflect.TypeFor[T](); !field.IsValid() || !field.Type().ConvertibleTo(want) {
		return field, fmt.Errorf("%T has no field %q of type %s", owner, name, want)
	}
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem(), nil
}

// private reads a field of the struct that owner points to.
func private[T any](owner any, name string) (value T, err error) {
	field, err := privateField[T](owner, name)
	if err == nil {
		reflect.ValueOf(&value).Elem().Set(field.Convert(reflect.TypeFor[T]()))
	}
	return value, err
}

// A scope is the options of a factory that select objects.
type scope struct {
	namespace string
	tweak     func(*metav1.ListOptions)
}

// scopeOf takes a factory, or what it returns for a group or a kind. A kind that has no namespaces lacks that field.
func scopeOf(generated any, namespaced bool) (in scope, err error) {
	in.tweak, err = private[func(*metav1.ListOptions)](generated, "tweakListOptions")
	if err == nil && namespaced {
		in.namespace, err = private[string](generated, "namespace")
	}
	return in, err
}

// sourceOfClient returns a Source whose requests go where those of client go, and in the same way.
func sourceOfClient(client rest.Interface) (Source, error) {
	concrete, _ := client.(*rest.RESTClient)
	if concrete == nil {
		return Source{}, fmt.Errorf("%T is not client-go's own REST client", client)
	}
	server := concrete.Get().AbsPath().URL()
	server.RawQuery = ""
	warnings, err := private[rest.WarningHandlerWithContext](concrete, "warningHandler")
	return Source{
		Config:     &rest.Config{Host: server.String(), WarningHandlerWithContext: warnings},
		HTTPClient: cmp.Or(concrete.Client, http.DefaultClient),
	}, err
}

// sourceOfKind returns the Source for one kind of a generated clientset. It ignores the namespace if the kind has none.
func sourceOfKind(clientset any, example runtime.Object, namespace string) (Source, error) {
	typed, err := typedClient(clientset, reflect.TypeOf(example), namespace)
	if err != nil {
		return Source{}, err
	}
	return sourceOfResource(typed, example)
}

// sourceOfResource returns the Source for the client of one resource, such as clientset.CoreV1().Pods("prod").
func sourceOfResource(client any, example runtime.Object) (s Source, err error) {
	t := reflect.TypeOf(client)
	if t == nil || t.Kind() != reflect.Pointer || example == nil {
		return s, fmt.Errorf("%T is not a generated client", client)
	}
	var address resourceAddress
	generic, isGentype := client.(gentypeClient)
	switch home := t.Elem().PkgPath(); {
	case strings.HasSuffix(home, "/fake"):
		err = errFake
	case home == reflect.TypeFor[dynamic.DynamicClient]().PkgPath(), home == reflect.TypeFor[metadata.Client]().PkgPath():
		address, err = addressOfDynamic(client)
	case isGentype:
		address, err = addressOfGentype(generic)
	case isOldClient(t.Elem()):
		address, err = addressOfOldClient(client)
	default:
		err = fmt.Errorf("%T is not a generated client", client)
	}
	if err != nil {
		return s, err
	}
	s, err = sourceOfClient(address.client)
	s.Resource = kube.Resource{Group: address.resource.Group, Version: address.resource.Version, Name: address.resource.Resource, Type: example}
	s.Query.Namespace = address.namespace
	return s, err
}

// isOldClient is true of a struct that has a REST client, perhaps a namespace, and nothing else.
func isOldClient(t reflect.Type) bool {
	if t.Kind() != reflect.Struct || t.NumField() == 0 || t.Field(0).Name != "client" || t.Field(0).Type != reflect.TypeFor[rest.Interface]() {
		return false
	}
	return t.NumField() == 1 || t.NumField() == 2 && t.Field(1).Name == "ns"
}

// A resourceAddress says what the client of one resource asks for.
type resourceAddress struct {
	client    rest.Interface
	resource  schema.GroupVersionResource
	namespace string
}

// addressOfDynamic takes the result of the Resource method of the dynamic or the metadata client.
func addressOfDynamic(client any) (resourceAddress, error) {
	parent, parentErr := private[any](client, "client")
	inner, innerErr := private[rest.Interface](parent, "client")
	resource, resourceErr := private[schema.GroupVersionResource](client, "resource")
	namespace, namespaceErr := private[string](client, "namespace")
	return resourceAddress{inner, resource, namespace}, cmp.Or(parentErr, innerErr, resourceErr, namespaceErr)
}

// A gentypeClient is a client from client-gen v0.31 or later.
type gentypeClient interface {
	GetClient() rest.Interface
	GetNamespace() string
}

func addressOfGentype(client gentypeClient) (resourceAddress, error) {
	resource, err := private[string](client, "resource")
	if err == nil {
		err = checkPlain[rest.RESTClient](client.GetClient())
	}
	if err != nil {
		return resourceAddress{}, err
	}
	return resourceAddress{client.GetClient(), client.GetClient().APIVersion().WithResource(resource), client.GetNamespace()}, nil
}

// addressOfOldClient is for a client from an older client-gen, such as Istio's. Only its code has
// the name of the resource. So a copy of the client is given a recording REST client, and is asked to watch.
func addressOfOldClient(client any) (resourceAddress, error) {
	inner, err := private[rest.Interface](client, "client")
	if err == nil {
		err = checkPlain[rest.RESTClient](inner)
	}
	if err != nil {
		return resourceAddress{}, err
	}
	original := reflect.ValueOf(client).Elem()
	requests := &recorder{}
	content := rest.ClientContentConfig{GroupVersion: inner.APIVersion(), Negotiator: runtime.NewClientNegotiator(scheme.Codecs, inner.APIVersion())}
	recording, err := rest.NewRESTClient(inner.Get().AbsPath().URL(), "", content, nil, &http.Client{Transport: requests})
	if err != nil {
		return resourceAddress{}, err
	}
	clone := reflect.New(original.Type())
	clone.Elem().Set(original)
	cloned, _ := privateField[rest.Interface](clone.Interface(), "client") // the original has it
	cloned.Set(reflect.ValueOf(recording))

	w, err := clone.Interface().(watcher).Watch(context.Background(), metav1.ListOptions{})
	if err != nil {
		return resourceAddress{}, err
	}
	w.Stop()
	target := requests.only()
	if target == nil {
		return resourceAddress{}, fmt.Errorf("%T is not a generated client", client)
	}
	resource, namespace := parsePath(target.Path)
	return resourceAddress{inner, inner.APIVersion().WithResource(resource.Resource), namespace}, nil
}

type watcher interface {
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// parsePath reads the path of a collection from its end. The group and the version are right only for a path from the server's root.
func parsePath(path string) (resource schema.GroupVersionResource, namespace string) {
	parts := strings.Split(strings.Trim(path, "/"), "/")
	resource.Resource, parts = parts[len(parts)-1], parts[:len(parts)-1]
	if n := len(parts); n >= 2 && parts[n-2] == "namespaces" {
		namespace, parts = parts[n-1], parts[:n-2]
	}
	switch {
	case len(parts) == 2 && parts[0] == "api":
		resource.Version = parts[1]
	case len(parts) == 3 && parts[0] == "apis":
		resource.Group, resource.Version = parts[1], parts[2]
	}
	return resource, namespace
}

// typedClient finds a clientset's client for one type, as in clientset.CoreV1().Pods(namespace).
func typedClient(clientset any, objects reflect.Type, namespace string) (any, error) {
	if clientset == nil {
		return nil, errors.New("the client is nil")
	}
	for _, group := range reflect.ValueOf(clientset).Methods() {
		if group.Type().NumIn() != 0 || group.Type().NumOut() != 1 || group.Type().Out(0).Kind() != reflect.Interface {
			continue
		}
		for kind := range group.Type().Out(0).Methods() {
			declared := firstResult(kind.Type)
			if resultOf(declared, "Get") != objects || !declared.Implements(reflect.TypeFor[watcher]()) {
				continue
			}
			var args []reflect.Value
			if kind.Type.NumIn() == 1 {
				args = append(args, reflect.ValueOf(namespace))
			}
			return group.Call(nil)[0].MethodByName(kind.Name).Call(args)[0].Interface(), nil
		}
	}
	return nil, fmt.Errorf("%T cannot watch %s", clientset, objects)
}

// resultOf returns the type of the first result of a method of t, or nil.
func resultOf(t reflect.Type, method string) reflect.Type {
	if t == nil {
		return nil
	}
	found, _ := t.MethodByName(method)
	return firstResult(found.Type)
}

func firstResult(function reflect.Type) reflect.Type {
	if function == nil || function.NumOut() == 0 {
		return nil
	}
	return function.Out(0)
}

// itemOfList returns an empty item of a type such as *corev1.PodList, or nil if it is no list.
func itemOfList(list reflect.Type) runtime.Object {
	if list.Kind() != reflect.Pointer || list.Elem().Kind() != reflect.Struct {
		return nil
	}
	items, _ := list.Elem().FieldByName("Items")
	return elementOf(items.Type)
}

// elementOf returns an empty element of a slice of objects or of pointers to objects, or nil for any other type.
func elementOf(slice reflect.Type) runtime.Object {
	if slice == nil || slice.Kind() != reflect.Slice {
		return nil
	}
	element := slice.Elem()
	if element.Kind() == reflect.Pointer {
		element = element.Elem()
	}
	object, _ := reflect.TypeAssert[runtime.Object](reflect.New(element))
	return object
}

// nameMetrics does what WithInformerName asks for. Older releases of client-go have no such option.
func nameMetrics(options *cache.SharedIndexInformerOptions, factory any, res kube.Resource) {
	name := reflect.ValueOf(factory).MethodByName("InformerName")
	if identifier := reflect.ValueOf(options).Elem().FieldByName("Identifier"); identifier.IsValid() && name.IsValid() {
		resource := []reflect.Value{reflect.ValueOf(res.GroupVersionResource())}
		identifier.Set(name.Call(nil)[0].MethodByName("WithResource").Call(resource)[0])
	}
}
