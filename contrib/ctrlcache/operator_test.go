package ctrlcache_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/kubestream/kubestream/contrib/ctrlcache"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

// A widget asks for a number of pods. Its status has the number that the operator sees.
type widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              podCount `json:"spec"`
	Status            podCount `json:"status"`
}

type podCount struct {
	Pods int `json:"pods"`
}

type widgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []widget `json:"items"`
}

func (w *widget) DeepCopyObject() runtime.Object {
	copied := *w
	w.DeepCopyInto(&copied.ObjectMeta)
	return &copied
}

func (l *widgetList) DeepCopyObject() runtime.Object {
	copied := *l
	copied.Items = nil
	for i := range l.Items {
		copied.Items = append(copied.Items, *l.Items[i].DeepCopyObject().(*widget))
	}
	return &copied
}

func widgetScheme(t *testing.T) *runtime.Scheme {
	scheme, version := runtime.NewScheme(), schema.GroupVersion{Group: "example.com", Version: "v1"}
	must.OK(t, corev1.AddToScheme(scheme))
	scheme.AddKnownTypeWithName(version.WithKind("Widget"), &widget{})
	scheme.AddKnownTypeWithName(version.WithKind("WidgetList"), &widgetList{})
	metav1.AddToGroupVersion(scheme, version)
	return scheme
}

// An operator is written as it would be for the stock cache.
type operator struct{ client.Client }

func (o operator) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var (
		w    widget
		pods corev1.PodList
	)
	if err := o.Get(ctx, req.NamespacedName, &w); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if err := o.List(ctx, &pods, client.InNamespace(w.Namespace), client.MatchingFields{"owner": w.Name}); err != nil {
		return ctrl.Result{}, err
	}
	var err error
	for n := range w.Spec.Pods {
		pod := newPod(w.Namespace, fmt.Sprint(w.Name, "-", n), w.Name)
		if i := slices.IndexFunc(pods.Items, func(p corev1.Pod) bool { return p.Name == pod.Name }); i < 0 {
			err = errors.Join(err, ctrl.SetControllerReference(&w, pod, o.Scheme()), client.IgnoreAlreadyExists(o.Create(ctx, pod)))
		}
	}
	if w.Status.Pods != len(pods.Items) {
		w.Status.Pods = len(pods.Items)
		err = errors.Join(err, o.Update(ctx, &w))
	}
	return ctrl.Result{}, err
}

func startOperator(t *testing.T, cfg *rest.Config, namespace string) (ready func() error, stop func()) {
	mgr := must.Get(ctrl.NewManager(cfg, ctrlcache.Configure(ctrl.Options{
		Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
		Scheme:     widgetScheme(t),
		Metrics:    metrics.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
	}, ctrlcache.Options{Only: map[client.Object][]string{&corev1.Pod{}: {"status.phase"}}})))
	must.OK(t, mgr.GetFieldIndexer().IndexField(t.Context(), &corev1.Pod{}, "owner", func(pod client.Object) []string {
		if owner := metav1.GetControllerOf(pod); owner != nil {
			return []string{owner.Name}
		}
		return nil
	}))
	must.OK(t, ctrl.NewControllerManagedBy(mgr).For(&widget{}).Owns(&corev1.Pod{}).Complete(operator{mgr.GetClient()}))
	readiness := ctrlcache.Ready(mgr.GetCache(), 0)
	return func() error { return readiness(nil) }, start(t, mgr)
}

func TestAnOperatorWorksThroughRestartsOfTheServerAndOfItself(t *testing.T) {
	cp := plane.Get(t)
	cp.InstallCRD(t, controlplane.CRD{Group: "example.com", Kind: "Widget"})
	ctx, namespace := t.Context(), cp.Namespace(t)
	user := must.Get(client.New(cp.Config(), client.Options{Scheme: widgetScheme(t)}))
	w := &widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "web"}, Spec: podCount{2}}
	expectPods := func(want int) {
		t.Helper()
		eventually(t, func() error {
			var pods corev1.PodList
			err := errors.Join(user.Get(ctx, client.ObjectKeyFromObject(w), w), user.List(ctx, &pods, client.InNamespace(namespace)))
			if err == nil && (len(pods.Items) != want || w.Status.Pods != want) {
				err = fmt.Errorf("there are %d pods and the status says %d, want %d", len(pods.Items), w.Status.Pods, want)
			}
			return err
		})
	}
	scale := func(pods int) {
		t.Helper()
		patch := client.MergeFrom(w.DeepCopyObject().(*widget))
		w.Spec.Pods = pods
		eventually(t, func() error { return user.Patch(ctx, w, patch) })
	}
	deletePod := func(name string) {
		t.Helper()
		eventually(t, func() error { return user.Delete(ctx, newPod(namespace, name, "")) })
	}

	ready, stop := startOperator(t, cp.Config(), namespace)
	must.OK(t, user.Create(ctx, w))
	expectPods(2)
	eventually(t, ready)

	cp.KillAPIServer()
	eventually(t, func() error {
		if ready() == nil {
			return errors.New("the cache is ready though the server is down")
		}
		return nil
	})
	cp.StartAPIServer(t)
	deletePod("web-0") // only the watch of owned pods can bring it back
	expectPods(2)
	scale(3)
	expectPods(3)
	eventually(t, ready)

	stop()
	deletePod("web-1")
	scale(4)
	startOperator(t, cp.Config(), namespace)
	expectPods(4)
}
