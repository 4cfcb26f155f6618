package controlplane_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubestream/kubestream/test/rig/controlplane"
)

var plane = controlplane.Shared{Options: controlplane.Options{APIServerFlags: []string{"--watch-cache=false"}}}

func TestMain(m *testing.M) { os.Exit(plane.Run(m)) }

func ExampleCRD_Resource() {
	fmt.Println(controlplane.CRD{Group: "example.com", Kind: "Widget"}.Resource())
	// Output: example.com/v1, Resource=widgets
}

func create(t *testing.T, cp *controlplane.ControlPlane, namespace, name string) string {
	t.Helper()
	cm, err := corev1client.NewForConfigOrDie(cp.Config()).ConfigMaps(namespace).
		Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return cm.ResourceVersion
}

func list(t *testing.T, cp *controlplane.ControlPlane, namespace string, opts metav1.ListOptions) (string, error) {
	t.Helper()
	l, err := corev1client.NewForConfigOrDie(cp.Config()).ConfigMaps(namespace).List(t.Context(), opts)
	var names []string
	for _, cm := range l.Items {
		names = append(names, cm.Name)
	}
	return strings.Join(names, " "), err
}

func TestOnlyTheAdministratorHasRights(t *testing.T) {
	cp := plane.Get(t)
	for path, forbidden := range map[string]bool{cp.Kubeconfig(): false, cp.NobodyKubeconfig(): true} {
		cfg, err := clientcmd.BuildConfigFromFlags("", path)
		if err != nil {
			t.Fatal(err)
		}
		_, err = corev1client.NewForConfigOrDie(cfg).Pods("").List(t.Context(), metav1.ListOptions{})
		if apierrors.IsForbidden(err) != forbidden || (err != nil) != forbidden {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestCompactionExpiresEveryVersion(t *testing.T) {
	cp := plane.Get(t)
	ns := cp.Namespace(t)
	version := create(t, cp, ns, "a")
	cp.Compact(t)
	_, err := list(t, cp, ns, metav1.ListOptions{ResourceVersion: version, ResourceVersionMatch: metav1.ResourceVersionMatchExact})
	if !apierrors.IsResourceExpired(err) {
		t.Fatalf("got %v, want 410", err)
	}
}

func TestAPeerWritesWhileTheServerIsDown(t *testing.T) {
	cp := plane.Get(t)
	ns, peer := cp.Namespace(t), cp.StartPeer(t)
	cp.KillAPIServer()
	if _, err := list(t, cp, ns, metav1.ListOptions{}); err == nil {
		t.Fatal("a killed server answered")
	}
	create(t, peer, ns, "a")
	cp.StartAPIServer(t)
	if got, err := list(t, cp, ns, metav1.ListOptions{}); got != "a" {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestARestoreLosesWhatCameAfterTheBackup(t *testing.T) {
	cp := plane.Get(t)
	ns := cp.Namespace(t)
	create(t, cp, ns, "before")
	backup := cp.Backup(t)
	create(t, cp, ns, "after")
	cp.Restore(t, backup)
	if got, err := list(t, cp, ns, metav1.ListOptions{}); got != "before" {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestACRDIsServedUntilItIsRemoved(t *testing.T) {
	cp := plane.Get(t)
	crd := controlplane.CRD{Group: "example.com", Kind: "Widget"}
	widgets := dynamic.NewForConfigOrDie(cp.Config()).Resource(cp.InstallCRD(t, crd))
	if _, err := widgets.List(t.Context(), metav1.ListOptions{}); err != nil {
		t.Fatal(err)
	}
	cp.RemoveCRD(t, crd)
	if _, err := widgets.List(t.Context(), metav1.ListOptions{}); !apierrors.IsNotFound(err) {
		t.Fatalf("got %v, want 404", err)
	}
}

// verdict records how a test would have ended.
type verdict struct {
	testing.TB
	text string
}

func (v *verdict) Skipf(format string, args ...any)  { v.end("skip: "+format, args) }
func (v *verdict) Fatalf(format string, args ...any) { v.end("fail: "+format, args) }

func (v *verdict) end(format string, args []any) {
	v.text = fmt.Sprintf(format, args...)
	panic(v)
}

func TestMissingProgramsSkipUnlessRequired(t *testing.T) {
	t.Setenv("KUBEBUILDER_ASSETS", t.TempDir())
	for required, want := range map[string]string{"": "skip: ", "1": "fail: "} {
		t.Setenv("KUBESTREAM_REQUIRE_CONTROLPLANE", required)
		v := &verdict{TB: t}
		func() {
			defer func() { _ = recover() }()
			controlplane.Start(v, controlplane.Options{})
		}()
		if !strings.HasPrefix(v.text, want) || !strings.Contains(v.text, "holds no etcd") {
			t.Errorf("required=%q: %q", required, v.text)
		}
	}
}
