package pod_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

func TestInstancesFollowEachContainerThatHasStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pods memory.Collection[pod.Runtime]
		put := func(name string, containers ...pod.Container) {
			pods.Put("prod", name, pod.Runtime{Containers: containers})
		}
		app := pod.Container{Name: "app", State: pod.ContainerWaiting}
		proxy := pod.Container{Name: "proxy", ID: "p1", State: pod.ContainerRunning}
		put("web", app, proxy)
		r := eventtest.Start(t, pod.Instances(eventtest.Of(pods.Backend(nil))))
		if got := r.Expect("added prod/web/proxy +", "synced (listed)")[0]; got.Object.Pod != "web" || got.Object.Name != "proxy" || got.UID != "p1" {
			t.Errorf("got %+v", got)
		}

		app.Reason = "PodInitializing"
		put("web", app, proxy)
		r.Quiet()
		app.ID, app.State = "a1", pod.ContainerRunning
		put("web", app, proxy)
		r.Expect("added prod/web/app")
		app.State = pod.ContainerTerminated
		put("web", app, proxy)
		r.Expect("modified prod/web/app")
		app.ID, app.State = "a2", pod.ContainerRunning
		put("web", app, proxy)
		r.Expect("deleted prod/web/app (replaced) +", "added prod/web/app +", "progress")

		pods.Fail(errors.New("connection refused"))
		pods.Delete("prod", "web")
		put("job", pod.Container{Name: "run", ID: "j1", State: pod.ContainerTerminated})
		pods.Compact()
		pods.Fail(nil)
		r.Expect("stale", "deleted prod/web/app (missed) +", "deleted prod/web/proxy (missed) +", "added prod/job/run +", "synced (listed)")
		pods.Delete("prod", "job")
		r.Expect("deleted prod/job/run (removed)")
	})
}
