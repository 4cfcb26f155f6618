package main

import (
	"context"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	discoveryv1client "k8s.io/client-go/kubernetes/typed/discovery/v1"
	networkingv1client "k8s.io/client-go/kubernetes/typed/networking/v1"
	rbacv1client "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/util/cert"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/test/rig/controlplane"
)

var plane controlplane.Shared

type planeRunner struct{ m *testing.M }

func (p planeRunner) Run() int { return plane.Run(p.m) }

func TestMain(m *testing.M) { goleak.VerifyTestMain(planeRunner{m}) }

// patience allows for the longest retry delay on a loaded machine.
const patience = 3 * time.Minute

// A rig is a namespace with a Service "web", and a gateway that follows it.
// The tests do not run in parallel, since they count the server's watches and restart it.
type rig struct {
	t         *testing.T
	cp        *controlplane.ControlPlane
	namespace string
	core      *corev1client.CoreV1Client
	lines     chan string
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, cp: plane.Get(t), lines: make(chan string, 1000)}
	r.namespace, r.core = r.cp.Namespace(t), corev1client.NewForConfigOrDie(r.cp.Config())
	r.check(r.core.Services(r.namespace).Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec:       corev1.ServiceSpec{ClusterIP: "None", Ports: []corev1.ServicePort{{Name: "http", Port: 80}}},
	}, metav1.CreateOptions{}))
	r.addEndpoint("192.0.2.1")
	return r
}

func (r *rig) check(_ any, err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) addEndpoint(ip string) {
	r.check(discoveryv1client.NewForConfigOrDie(r.cp.Config()).EndpointSlices(r.namespace).Create(r.t.Context(), &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{GenerateName: "web-", Labels: map[string]string{discoveryv1.LabelServiceName: "web"}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{ip}}},
		Ports:       []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080))}},
	}, metav1.CreateOptions{}))
}

// addSecret returns the fingerprint of a new certificate.
func (r *rig) addSecret(name string) string {
	chain, key, err := cert.GenerateSelfSignedCertKey("example.com", nil, nil)
	r.check(nil, err)
	r.check(r.core.Secrets(r.namespace).Create(r.t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Data:       map[string][]byte{corev1.TLSCertKey: chain, corev1.TLSPrivateKeyKey: key},
	}, metav1.CreateOptions{}))
	leaf, _ := pem.Decode(chain)
	return fmt.Sprintf("%x", sha256.Sum256(leaf.Bytes))[:16]
}

func (r *rig) ingresses() networkingv1client.IngressInterface {
	return networkingv1client.NewForConfigOrDie(r.cp.Config()).Ingresses(r.namespace)
}

// putIngress routes NAME.example.com to the Service.
func (r *rig) putIngress(name, secret string) {
	in := ingress(name, name+".example.com", "web", networkingv1.ServiceBackendPort{Number: 80})
	in.Spec.TLS = []networkingv1.IngressTLS{{Hosts: []string{name + ".example.com"}, SecretName: secret}}
	_, err := r.ingresses().Create(r.t.Context(), in, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = r.ingresses().Update(r.t.Context(), in, metav1.UpdateOptions{})
	}
	r.check(nil, err)
}

func ingress(name, host, service string, port networkingv1.ServiceBackendPort) *networkingv1.Ingress {
	paths := &networkingv1.HTTPIngressRuleValue{Paths: []networkingv1.HTTPIngressPath{{
		Path: "/", PathType: new(networkingv1.PathTypePrefix),
		Backend: networkingv1.IngressBackend{Service: &networkingv1.IngressServiceBackend{Name: service, Port: port}},
	}}}
	rule := networkingv1.IngressRule{Host: host, IngressRuleValue: networkingv1.IngressRuleValue{HTTP: paths}}
	return &networkingv1.Ingress{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: networkingv1.IngressSpec{Rules: []networkingv1.IngressRule{rule}}}
}

// allowSecret lets Nobody run the gateway and read this one Secret, and waits until the server agrees.
func (r *rig) allowSecret(name string) {
	rbac, meta, verbs := rbacv1client.NewForConfigOrDie(r.cp.Config()), metav1.ObjectMeta{Name: name}, []string{"list", "watch"}
	r.check(rbac.Roles(r.namespace).Create(r.t.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{Verbs: verbs, APIGroups: []string{"*"}, Resources: []string{"ingresses", "services", "endpointslices"}},
		{Verbs: verbs, APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{name}},
	}}, metav1.CreateOptions{}))
	r.check(rbac.RoleBindings(r.namespace).Create(r.t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta,
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: controlplane.Nobody}},
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: name},
	}, metav1.CreateOptions{}))
	secrets := corev1client.NewForConfigOrDie(r.cp.NobodyConfig()).Secrets(r.namespace)
	r.eventually("the role takes effect", func() bool {
		_, err := secrets.List(r.t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + name})
		return err == nil
	})
}

func (r *rig) eventually(what string, done func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

var secretWatches = regexp.MustCompile(`(?m)^apiserver_longrunning_requests\{.*resource="secrets",scope="(resource|namespace)".*verb="WATCH".*\} (\d+)$`)

// expectSecretWatches waits until the server's own metrics show n watches of single Secrets, and none of a namespace.
func (r *rig) expectSecretWatches(n int) {
	r.t.Helper()
	r.eventually(fmt.Sprint(n, " Secrets are watched"), func() bool {
		metrics, err := r.core.RESTClient().Get().AbsPath("/metrics").DoRaw(r.t.Context())
		r.check(nil, err)
		open := map[string]int{}
		for _, match := range secretWatches.FindAllStringSubmatch(string(metrics), -1) {
			open[match[1]], _ = strconv.Atoi(match[2])
		}
		return open["resource"] == n && open["namespace"] == 0
	})
}

func (r *rig) Write(line []byte) (int, error) {
	r.lines <- strings.TrimSuffix(string(line), "\n")
	return len(line), nil
}

func (r *rig) start(kubeconfig string) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		defer close(r.lines)
		cfg, _, err := kubestream.LoadConfig(kubestream.ConfigOptions{Kubeconfig: kubeconfig})
		if err == nil {
			err = printRoutes(ctx, cfg, r.namespace, r)
		}
		if !errors.Is(err, context.Canceled) {
			r.t.Errorf("the gateway ended: %v", err)
		}
	})
	r.t.Cleanup(running.Wait)
	r.t.Cleanup(cancel)
}

func (r *rig) next() string {
	r.t.Helper()
	select {
	case line, open := <-r.lines:
		if open {
			return line
		}
	case <-time.After(patience):
	}
	r.t.Fatal("the gateway printed nothing more")
	return ""
}

// expect reads one line for each that is wanted, which must start with it. It skips the lines
// about the health, unless one is wanted, since a loaded server may go stale for a moment.
func (r *rig) expect(want ...string) (last string) {
	r.t.Helper()
	isHealth := func(line string) bool {
		return slices.Contains([]string{"stale", "synced"}, strings.Fields(line)[0])
	}
	for _, prefix := range want {
		for last = r.next(); !strings.HasPrefix(last, prefix); last = r.next() {
			if !isHealth(last) {
				r.t.Fatalf("the gateway printed\n%s\nwant\n%s", last, prefix)
			}
		}
	}
	return last
}

func (r *rig) live(change, name, certificate string) string {
	return fmt.Sprintf(`%s "%s.example.com/ Prefix" ingress="%s/%s" endpoints=[192.0.2.1:8080] certificate=%q problem=""`, change, name, r.namespace, name, certificate)
}

func (r *rig) broken(change, name, secret string) string {
	return fmt.Sprintf(`%s "%s.example.com/ Prefix" ingress="%s/%s" endpoints=[] certificate="" problem="secret %s: `, change, name, r.namespace, name, secret)
}
