package controlplane

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubestream/kubestream/test/rig/must"
)

const controllerManager = "kube-controller-manager"

// StartControllers runs the real controllers of Deployments, ReplicaSets, StatefulSets,
// DaemonSets and Jobs, and any more that are named, until the test ends. They create pods,
// but nothing runs those: the test has to write their status. Only one test at a time may have the controllers.
//
// The assets of setup-envtest lack kube-controller-manager. Then the test is skipped,
// or fails if KUBESTREAM_REQUIRE_CONTROLPLANE is 1.
func (cp *ControlPlane) StartControllers(tb testing.TB, more ...string) {
	tb.Helper()
	if _, err := exec.LookPath(filepath.Join(cp.assets, controllerManager)); err != nil {
		problem := fmt.Sprintf("%s needs %s, which is not in %s (%s). setup-envtest does not provide it; conda-forge's kubernetes-server does",
			tb.Name(), controllerManager, assetsVariable, cp.assets)
		if required() {
			tb.Fatalf("%s=1, but %s", requireVariable, problem)
		}
		announce("SKIP\t" + problem + "\n")
		tb.Skip(problem)
	}

	// The controllers are ready once they have seen this Deployment.
	deployments, labels := "/apis/apps/v1/namespaces/"+cp.Namespace(tb)+"/deployments", object{"app": "probe"}
	must.OK(tb, cp.call(http.MethodPost, deployments, object{
		"metadata": object{"name": "probe"},
		"spec": object{"replicas": 0, "selector": object{"matchLabels": labels}, "template": object{
			"metadata": object{"labels": labels},
			"spec":     object{"containers": []object{{"name": "probe", "image": "probe"}}},
		}},
	}, nil))
	p, err := cp.launch(controllerManager, []string{
		"--kubeconfig=" + cp.Kubeconfig(), "--leader-elect=false", "--secure-port=0", "--kube-api-qps=200",
		"--controllers=" + strings.Join(append(more, "deployment,replicaset,statefulset,daemonset,job"), ","),
	}, func() error {
		var probe struct {
			Status struct{ ObservedGeneration int }
		}
		if err := cp.call(http.MethodGet, deployments+"/probe", nil, &probe); err != nil || probe.Status.ObservedGeneration > 0 {
			return err
		}
		return errors.New("it has not seen a new Deployment")
	})
	must.OK(tb, err)
	tb.Cleanup(p.kill)
}
