package informer_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/kubestream/kubestream/contrib/informer"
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
