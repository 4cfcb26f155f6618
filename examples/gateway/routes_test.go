package main

import (
	"fmt"
	"maps"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

func TestEveryKindOfRuleGetsItsRoute(t *testing.T) {
	type port = networkingv1.ServiceBackendPort
	fallback := ingress("fallback", "", "web", port{Number: 80})
	fallback.Spec.DefaultBackend = &fallback.Spec.Rules[0].HTTP.Paths[0].Backend
	fallback.Spec.Rules = []networkingv1.IngressRule{{Host: "no-paths.example.com"}}
	wildcard := ingress("wildcard", "tls.example.com", "web", port{Number: 80})
	wildcard.Spec.TLS = []networkingv1.IngressTLS{{SecretName: "for-all"}, {Hosts: []string{"*.example.com"}, SecretName: "garbage"}}
	objects := []kube.Object{
		fallback, wildcard,
		ingress("first", "shared.example.com", "web", port{Name: "http"}),
		ingress("second", "shared.example.com", "web", port{Number: 80}),
		ingress("udp", "udp.example.com", "web", port{Number: 53}),
		ingress("orphan", "", "absent", port{Number: 80}),
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "garbage"}, Data: map[string][]byte{corev1.TLSCertKey: []byte("x")}},
		&corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{
			{Name: "dns", Port: 53, Protocol: corev1.ProtocolUDP}, {Name: "http", Port: 80, Protocol: corev1.ProtocolTCP},
		}}},
		&discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{Name: "web-1", Labels: map[string]string{discoveryv1.LabelServiceName: "web"}},
			Endpoints: []discoveryv1.Endpoint{
				{Addresses: []string{"192.0.2.1"}},
				{Addresses: []string{"192.0.2.2"}, Conditions: discoveryv1.EndpointConditions{Ready: new(false)}},
			},
			Ports: []discoveryv1.EndpointPort{{Name: new("dns"), Port: new(int32(5353))}, {Name: new("http"), Port: new(int32(8080))}},
		},
	}
	want := map[string]string{
		"* Default":                  "fallback [192.0.2.1:8080] ",
		"*/ Prefix":                  "orphan [] service absent: not found",
		"shared.example.com/ Prefix": "first [192.0.2.1:8080] ",
		"tls.example.com/ Prefix":    "wildcard [] secret garbage: no valid key pair",
		"udp.example.com/ Prefix":    "udp [] service web: no such TCP port",
	}
	synctest.Test(t, func(t *testing.T) {
		server, err := kubetest.NewServer(kubetest.Options{InMemory: true})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(server.Close)
		for _, object := range objects {
			object.SetNamespace("prod")
			if _, err := server.Put(object); err != nil {
				t.Fatal(err)
			}
		}
		reader, got := eventtest.Start(t, routes(server.Config(), "")), map[string]string{}
		reader.UntilOK()
		for key, r := range reader.View {
			got[key] = fmt.Sprintf("%s %v %s", r.Ingress.Name, r.Endpoints, r.Problem)
		}
		if !maps.Equal(got, want) {
			t.Errorf("the routes are\n%q, want\n%q", got, want)
		}
	})
}
