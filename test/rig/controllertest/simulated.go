package controllertest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/source/kubetest"
)

// Simulate starts kubetest and a controller on it, until the test ends. It must be called
// inside a synctest bubble. The test writes with the server's own methods, which no fault hits.
func Simulate(t *testing.T, controller func(context.Context, *rest.Config) error, resources ...kubetest.Resource) (*kubetest.Server, corev1client.PodInterface) {
	server, err := kubetest.NewServer(kubetest.Options{InMemory: true, Resources: resources})
	r := &Rig{T: t}
	r.Must(err)
	t.Cleanup(server.Close)
	r.start(func(ctx context.Context) {
		if err := controller(ctx, server.Config()); !errors.Is(err, context.Canceled) {
			t.Errorf("the controller ended: %v", err)
		}
	})
	return server, corev1client.NewForConfigOrDie(server.Config()).Pods("default")
}

// FailEachWrite runs a story in simulated time: first undisturbed, and then once for each
// of its writes and each way in which that write can fail. The story must inject the fault.
func FailEachWrite(t *testing.T, story func(t *testing.T, fault kubetest.Fault)) {
	// play returns the number of writes. Zero fails none.
	play := func(t *testing.T, fault kubetest.Fault, failed int) (writes int) {
		fault.Verb = kubetest.Write
		fault.Match = func(kubetest.Request) bool { writes++; return writes == failed }
		synctest.Test(t, func(t *testing.T) { story(t, fault) })
		return writes
	}
	writes := play(t, kubetest.Fault{}, 0)
	if writes == 0 {
		t.Fatal("the story has no writes")
	}
	for name, fault := range map[string]kubetest.Fault{
		"conflict":      {Code: http.StatusConflict},
		"throttled":     {Code: http.StatusTooManyRequests, RetryAfter: time.Second},
		"server error":  {Code: http.StatusInternalServerError},
		"lost response": {Effect: kubetest.LoseResponse},
	} {
		for n := 1; n <= writes; n++ {
			t.Run(fmt.Sprint(name, "/write ", n), func(t *testing.T) { play(t, fault, n) })
		}
	}
}
