package kubestream_test

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

// everythingInProd follows what "kubectl get all,cm -n prod" lists.
func everythingInProd(cfg *rest.Config) stream.Pipeline[*unstructured.Unstructured] {
	kinds := kubestream.Kinds{Names: []string{"all", "cm"}}
	return kubestream.OfKinds(cfg, kinds, func(kind kube.Resource) stream.Pipeline[*unstructured.Unstructured] {
		return kubestream.Pipeline(kube.HTTP[*unstructured.Unstructured](cfg, kind, kube.Query{Namespace: "prod"}))
	})
}

func ExampleOfKinds() {
	server := must.Get(kubetest.NewServer(kubetest.Options{}))
	defer server.Close()
	must.Get(server.Put(webPod("web-0", "10.0.0.1")))

	s := everythingInProd(server.Config()).Start(context.Background())
	defer s.Close()
	for ev := range s.Events() {
		if ev.Type.IsChange() {
			fmt.Println(ev.Type, ev.Key.Origin, ev.Key.Name)
		}
		if ev.Health.OK() {
			break
		}
	}
	// Output: added pods web-0
}
