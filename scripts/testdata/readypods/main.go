// Command readypods is a new user's first program, built by install.sh outside the checkout.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
)

func main() {
	server, err := kubetest.NewServer(kubetest.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer server.Close()
	put := func(name, ip string, ready corev1.ConditionStatus) {
		if _, err := server.Put(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: name},
			Status: corev1.PodStatus{
				Phase: corev1.PodRunning, PodIP: ip,
				Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}},
			},
		}); err != nil {
			log.Panic(err)
		}
	}
	put("web-0", "127.0.0.10", corev1.ConditionTrue)
	put("web-1", "127.0.0.11", corev1.ConditionFalse)

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	s := kubestream.ReadyPods(ctx, server.Config(), kube.Query{Namespace: "prod"})
	defer s.Close()
	for ev := range s.Events() {
		fmt.Println(ev.Type, ev.Object.IPs)
		switch ev.Type {
		case stream.Synced:
			put("web-1", "127.0.0.11", corev1.ConditionTrue)
			put("web-0", "127.0.0.10", corev1.ConditionFalse)
		case stream.Deleted:
			return
		}
	}
	log.Panic(s.Err())
}
