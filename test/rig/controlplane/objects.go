package controlplane

import (
	"errors"
	"net/http"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubestream/kubestream/test/rig/must"
)

const crdPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

type object = map[string]any

// Namespace creates a namespace that no other test uses, and returns its name.
func (cp *ControlPlane) Namespace(tb testing.TB) string {
	tb.Helper()
	var created metav1.PartialObjectMetadata
	must.OK(tb, cp.call(http.MethodPost, "/api/v1/namespaces", object{"metadata": object{"generateName": "test-"}}, &created))
	return created.Name
}

// CRD describes a custom resource, served as v1, that accepts any fields.
type CRD struct {
	Group, Kind   string
	ShortNames    []string
	Categories    []string
	ClusterScoped bool
	Status        bool // it has the subresource
}

// Resource returns the resource, whose name is the plural of the kind.
func (c CRD) Resource() schema.GroupVersionResource {
	plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Group: c.Group, Version: "v1", Kind: c.Kind})
	return plural
}

func (c CRD) name() string { return c.Resource().GroupResource().String() }

// InstallCRD installs a CRD unless it is there, and waits until it is served. It
// stays after the test.
func (cp *ControlPlane) InstallCRD(tb testing.TB, crd CRD) schema.GroupVersionResource {
	tb.Helper()
	gvr, scope := crd.Resource(), "Namespaced"
	if crd.ClusterScoped {
		scope = "Cluster"
	}
	subresources := object{}
	if crd.Status {
		subresources["status"] = object{}
	}
	err := cp.call(http.MethodPost, crdPath, object{
		"metadata": object{"name": crd.name()},
		"spec": object{
			"group": crd.Group, "scope": scope,
			"names": object{"kind": crd.Kind, "plural": gvr.Resource, "shortNames": crd.ShortNames, "categories": crd.Categories},
			"versions": []object{{
				"name": gvr.Version, "served": true, "storage": true, "subresources": subresources,
				"schema": object{"openAPIV3Schema": object{"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
			}},
		},
	}, nil)
	if !hasStatus(err, http.StatusConflict) {
		must.OK(tb, err)
	}
	prefix := "/apis/" + gvr.GroupVersion().String()
	must.OK(tb, poll(nil, func() error {
		var discovered metav1.APIResourceList
		if err := cp.call(http.MethodGet, prefix, nil, &discovered); err != nil {
			return err
		}
		for _, r := range discovered.APIResources {
			if r.Name == gvr.Resource {
				// Until its cache is filled, the server answers this with 429.
				return cp.call(http.MethodGet, prefix+"/"+gvr.Resource+"?resourceVersion=0", nil, nil)
			}
		}
		return errors.New("the CRD is not in discovery")
	}))
	return gvr
}

// RemoveCRD deletes a CRD and its objects, and waits until it is no longer served.
func (cp *ControlPlane) RemoveCRD(tb testing.TB, crd CRD) {
	tb.Helper()
	gvr := crd.Resource()
	must.OK(tb, cp.call(http.MethodDelete, crdPath+"/"+crd.name(), nil, nil))
	for _, path := range []string{crdPath + "/" + crd.name(), "/apis/" + gvr.GroupVersion().String() + "/" + gvr.Resource} {
		must.OK(tb, poll(nil, func() error {
			if err := cp.call(http.MethodGet, path, nil, nil); !hasStatus(err, http.StatusNotFound) {
				return errors.Join(errors.New("the CRD is still there"), err)
			}
			return nil
		}))
	}
}
