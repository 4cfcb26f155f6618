package kube

import (
	"path"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// irregularGroups has the folders of k8s.io/api whose API group is not the folder's name plus ".k8s.io".
var irregularGroups = map[string]string{
	"apiserverinternal": "internal.apiserver.k8s.io",
	"apps":              "apps",
	"autoscaling":       "autoscaling",
	"batch":             "batch",
	"core":              "",
	"extensions":        "extensions",
	"flowcontrol":       "flowcontrol.apiserver.k8s.io",
	"policy":            "policy",
	"rbac":              "rbac.authorization.k8s.io",
}

// ResourceOf returns the resource of a built-in type, as in ResourceOf(&appsv1.Deployment{}).
// The built-in types are those of the module k8s.io/api.
//
// For any other type it sets only Type, and a backend refuses that Resource before
// its first request. Write the Resource of a custom type by hand.
func ResourceOf(object runtime.Object) Resource {
	res := Resource{Type: object}
	if _, named := object.(metav1.Object); !named || reflect.TypeOf(object).Kind() != reflect.Pointer {
		return res
	}
	t := reflect.TypeOf(object).Elem()
	where, builtIn := strings.CutPrefix(t.PkgPath(), "k8s.io/api/")
	if !builtIn {
		return res
	}
	folder := path.Dir(where)
	group, irregular := irregularGroups[folder]
	if !irregular {
		group = folder + ".k8s.io"
	}
	// The guess is right for every built-in kind, which a test checks.
	plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: t.Name()})
	res.Group, res.Version, res.Name = group, path.Base(where), plural.Resource
	return res
}
