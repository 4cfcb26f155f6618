package kubetest

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/version"
)

var servedVerbs = metav1.Verbs{
	string(Create), string(Delete), string(DeleteCollection), string(Get), string(List), string(Patch), string(Update), string(Watch),
}

// discover serves the paths that name no resource. It uses the unaggregated form
// of discovery, which every client understands.
func (x *exchange) discover() error {
	var document any
	x.locked(func() { document = x.s.discovery(strings.Trim(x.Path, "/")) })
	if document == nil {
		return x.pageNotFound()
	}
	data, err := json.Marshal(document)
	if err != nil {
		return err
	}
	x.writeHeader(http.StatusOK, runtime.ContentTypeJSON)
	return x.send(data, true)
}

func (s *Server) discovery(path string) any {
	typeMeta := func(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "v1", Kind: kind} }
	switch path {
	case "version":
		return version.Info{Major: "1", Minor: "34", GitVersion: "v1.34.0+kubetest"}
	case "api":
		return metav1.APIVersions{TypeMeta: metav1.TypeMeta{Kind: "APIVersions"}, Versions: []string{"v1"}}
	case "apis":
		return metav1.APIGroupList{TypeMeta: typeMeta("APIGroupList"), Groups: s.groups()}
	}
	for _, g := range s.groups() {
		if path == "apis/"+g.Name {
			g.TypeMeta = typeMeta("APIGroup")
			return g
		}
	}
	list := metav1.APIResourceList{TypeMeta: typeMeta("APIResourceList")}
	for _, t := range s.tables {
		prefix := "apis/"
		if t.Group == "" {
			prefix = "api/"
		}
		if gv := t.gvk.GroupVersion().String(); path == prefix+gv {
			list.GroupVersion = gv
			list.APIResources = append(list.APIResources, metav1.APIResource{
				Name: t.Name, SingularName: strings.ToLower(t.Kind), Kind: t.Kind, ShortNames: t.ShortNames,
				Namespaced: !t.ClusterScoped, Verbs: servedVerbs, Categories: t.Categories,
			})
			if t.isPod() { // a drainer evicts only if it finds this
				list.APIResources = append(list.APIResources, metav1.APIResource{
					Name: t.Name + "/" + evictionSubresource, Group: "policy", Version: "v1", Kind: "Eviction", Namespaced: true, Verbs: metav1.Verbs{string(Create)},
				})
			}
		}
	}
	if list.GroupVersion == "" {
		return nil
	}
	return list
}

// groups lists the named groups. Each prefers the version installed first.
func (s *Server) groups() []metav1.APIGroup {
	groups := []metav1.APIGroup{}
	for _, t := range s.tables {
		if t.Group == "" {
			continue
		}
		v := metav1.GroupVersionForDiscovery{GroupVersion: t.gvk.GroupVersion().String(), Version: t.Version}
		i := slices.IndexFunc(groups, func(g metav1.APIGroup) bool { return g.Name == t.Group })
		if i < 0 {
			i, groups = len(groups), append(groups, metav1.APIGroup{Name: t.Group, PreferredVersion: v})
		}
		if !slices.Contains(groups[i].Versions, v) {
			groups[i].Versions = append(groups[i].Versions, v)
		}
	}
	return groups
}
