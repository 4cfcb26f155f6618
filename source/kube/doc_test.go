package kube_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

// docs/query.md and docs/backends.md quote this file.

type Node struct {
	Spec struct {
		Unschedulable bool           `json:"unschedulable"`
		Taints        []corev1.Taint `json:"taints"`
	} `json:"spec"`
}

func printUsableNodes(ctx context.Context, cfg *rest.Config) error {
	nodes := kube.HTTP[Node](cfg, kube.Resource{Version: "v1", Name: "nodes"}, kube.Query{})
	usable := source.Project(nodes, func(n Node) bool { return !n.Spec.Unschedulable && len(n.Spec.Taints) == 0 })
	for ev, err := range kubestream.Pipeline(usable).Start(ctx).All() {
		if err != nil {
			return err
		}
		fmt.Println(ev, ev.Object) // such as "added n1 false"
	}
	return nil
}

func printPodsOf(ctx context.Context, clientset kubernetes.Interface) error {
	backend := kube.Typed[*corev1.Pod](clientset.CoreV1().Pods("prod"), kube.Query{Labels: "app=web"})
	for ev, err := range kubestream.Pipeline(backend).Start(ctx).All() {
		if err != nil {
			return err
		}
		fmt.Println(ev)
	}
	return nil
}

func TestTheProgramsOfTheManualRunUntilTheirContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, err := kubetest.NewServer(kubetest.Options{InMemory: true})
		must.OK(t, err)
		defer server.Close()
		for name, program := range map[string]func(context.Context) error{
			"nodes": func(ctx context.Context) error { return printUsableNodes(ctx, server.Config()) },
			"pods": func(ctx context.Context) error {
				return printPodsOf(ctx, kubernetes.NewForConfigOrDie(server.Config()))
			},
		} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			if err := program(ctx); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("%s: %v", name, err)
			}
			cancel()
		}
	})
}
