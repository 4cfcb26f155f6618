package kubetest_test

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"

	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestWorkloadsAndIngressesAreServedWhetherInstalledOrNot(t *testing.T) {
	web := metav1.ObjectMeta{Name: "web"}
	objects := []runtime.Object{
		&appsv1.Deployment{ObjectMeta: web}, &appsv1.StatefulSet{ObjectMeta: web}, &appsv1.DaemonSet{ObjectMeta: web},
		&appsv1.ReplicaSet{ObjectMeta: web}, &batchv1.Job{ObjectMeta: web}, &batchv1.CronJob{ObjectMeta: web},
		&networkingv1.Ingress{ObjectMeta: web},
	}
	byDefault, installed := start(t, kubetest.Options{}), start(t, kubetest.Options{})
	for _, object := range objects {
		res := kube.ResourceOf(object)
		own := kubetest.Resource{Group: res.Group, Type: object}
		must.OK(t, installed.Install(own))
		equal(t, installed.Install(own) != nil, true)
		for _, s := range []*kubetest.Server{byDefault, installed} {
			must.Get(s.Put(object))
			client := dynamic.NewForConfigOrDie(s.Config()).Resource(res.GroupVersionResource())
			equal(t, len(must.Get(client.List(t.Context(), metav1.ListOptions{})).Items), 1)
		}
		equal(t, byDefault.Install(own) != nil, true) // which would drop the object
	}
}
