package informer_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/contrib/informer"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

// client-go forbids editing an object from a lister, but many programs do it, and a stock informer forgives them.

// If equal Secrets shared their data, the first edit would make the others seem done.
func TestAnOperatorThatEditsAndUpdatesReachesEveryTenant(t *testing.T) {
	simulate(t, func(r *rig) {
		for n := range 50 {
			must.Get(r.Put(&corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: fmt.Sprint("tenant-", n), Name: "registry"},
				Data:       map[string][]byte{"token": []byte("old")},
			}))
		}
		cfg := r.Config()
		cfg.QPS = -1
		client := kubernetes.NewForConfigOrDie(cfg)
		factory := informer.NewFactory(client, resync)
		lister := factory.Core().V1().Secrets().Lister()
		r.start(factory)
		time.Sleep(time.Second)

		for _, secret := range must.Get(lister.List(labels.Everything())) {
			if string(secret.Data["token"]) != "new" {
				secret.Data["token"] = []byte("new")
				must.Get(client.CoreV1().Secrets(secret.Namespace).Update(r.t.Context(), secret, metav1.UpdateOptions{}))
			}
		}
		written := 0
		for _, secret := range must.Get(client.CoreV1().Secrets("").List(r.t.Context(), metav1.ListOptions{})).Items {
			if string(secret.Data["token"]) == "new" {
				written++
			}
		}
		if written != 50 {
			r.t.Errorf("%d of 50 Secrets have the new token", written)
		}
	})
}

func webPod(name, state string) *corev1.Pod {
	p := pod(name, state)
	p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", UID: "web", Controller: new(true)}}
	p.Spec.Containers = []corev1.Container{{Name: "app", Image: "web:1", ReadinessProbe: &corev1.Probe{
		TimeoutSeconds: 5, ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/healthz/ready"}},
	}}}
	return p
}

func TestAnEditOfOneObjectStaysInThatObjectAndHeals(t *testing.T) {
	eachWay(t, func(r *rig, i *informer.Informer) {
		putAll := func(prefix, state string) {
			for n := range 50 {
				r.put(webPod(fmt.Sprint(prefix, n), state))
			}
		}
		edit := func() {
			stored, _, _ := i.GetStore().GetByKey("prod/web-9")
			stored.(*corev1.Pod).Spec.Containers[0].Image = "edited"
		}
		expect := func(when string, want int) {
			time.Sleep(2 * time.Minute)
			edited := 0
			for _, stored := range i.GetStore().List() {
				if stored.(*corev1.Pod).Spec.Containers[0].Image == "edited" {
					edited++
				}
			}
			if edited != want {
				r.t.Errorf("%s, %d pods have the edit", when, edited)
			}
		}
		putAll("web-", "1")
		r.run(i)
		expect("at first", 0)
		edit()
		putAll("new-", "1")
		expect("after the edit and new pods", 1)
		putAll("web-", "2")
		expect("after an update of each pod", 0)
		edit()
		r.Down()
		r.put(webPod("other", "1"))
		r.Expire()
		r.check(r.Up())
		expect("after a relist", 0)
	})
}

// This runs on the real clock, and needs -race to be sure to fail. The encoder writes to the object that it sends.
func TestNothingReadsAnObjectThatAWorkerEditsAndSends(t *testing.T) {
	server := must.Get(kubetest.NewServer(kubetest.Options{}))
	t.Cleanup(server.Close)
	must.Get(server.Put(webPod("web-0", "first")))
	cfg := server.Config()
	cfg.QPS = -1
	client := kubernetes.NewForConfigOrDie(cfg)
	factory := informer.NewFactory(client, 0)
	pods := factory.Core().V1().Pods()
	must.Get(pods.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{}))
	factory.Start(t.Context().Done())
	t.Cleanup(factory.Shutdown)
	factory.WaitForCacheSync(t.Context().Done())

	var worker sync.WaitGroup
	defer worker.Wait()
	worker.Go(func() {
		for range 100 {
			p := must.Get(pods.Lister().Pods("prod").Get("web-0"))
			for range 1000 {
				p.Labels["seen"] = "true"
			}
			_, _ = client.CoreV1().Pods("prod").UpdateStatus(t.Context(), p, metav1.UpdateOptions{}) // most are conflicts
		}
	})
	for n := range 100 {
		must.Get(server.Put(webPod("web-0", fmt.Sprint(n))))
		time.Sleep(time.Millisecond)
	}
}

func TestObjectsShareTheirPartsOnlyOnRequest(t *testing.T) {
	simulate(t, func(r *rig) {
		for n := range 10 {
			r.put(webPod(fmt.Sprint("web-", n), "1"))
		}
		for _, share := range []bool{false, true} {
			f := informer.NewFactory(r.clientset(), resync)
			lister := informer.Use(f.Core().V1().Pods(), informer.Options{Share: share}).Lister()
			r.start(f)
			time.Sleep(time.Second)
			probes := map[*corev1.Probe]bool{}
			for _, p := range must.Get(lister.List(labels.Everything())) {
				probes[p.Spec.Containers[0].ReadinessProbe] = true
			}
			if len(probes) == 0 || (len(probes) < 10) != share {
				r.t.Errorf("with Share %t, ten pods have %d probes among them", share, len(probes))
			}
		}
	})
}
