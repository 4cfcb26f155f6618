package workload

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// A Certificate is a custom resource of the usual size.
type Certificate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		SecretName string           `json:"secretName"`
		DNSNames   []string         `json:"dnsNames"`
		Usages     []string         `json:"usages"`
		Duration   *metav1.Duration `json:"duration,omitempty"`
		Issuer     struct {
			Group string `json:"group"`
			Kind  string `json:"kind"`
			Name  string `json:"name"`
		} `json:"issuerRef"`
	} `json:"spec"`

	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
		NotAfter   *metav1.Time       `json:"notAfter,omitempty"`
		Revision   int                `json:"revision"`
	} `json:"status"`
}

// A CertificateList is what a typed client needs beside the kind itself.
type CertificateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Certificate `json:"items"`
}

// DeepCopyObject implements [runtime.Object].
func (c *Certificate) DeepCopyObject() runtime.Object {
	clone := *c
	c.DeepCopyInto(&clone.ObjectMeta)
	clone.Spec.DNSNames, clone.Spec.Usages = slices.Clone(c.Spec.DNSNames), slices.Clone(c.Spec.Usages)
	clone.Spec.Duration = c.Spec.Duration.DeepCopy()
	clone.Status.Conditions, clone.Status.NotAfter = slices.Clone(c.Status.Conditions), c.Status.NotAfter.DeepCopy()
	return &clone
}

// DeepCopyObject implements [runtime.Object].
func (l *CertificateList) DeepCopyObject() runtime.Object {
	clone := &CertificateList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		clone.Items = append(clone.Items, *l.Items[i].DeepCopyObject().(*Certificate))
	}
	return clone
}

// AddToScheme registers the custom resource.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(Custom.GroupVersion(), &Certificate{}, &CertificateList{})
	metav1.AddToGroupVersion(scheme, Custom.GroupVersion())
	return nil
}

func certificate(i, _ int) *Certificate {
	spec := `{"f:spec":{` + fieldSet("dnsNames", "duration", "secretName", "usages") + `,"f:issuerRef":{` + fieldSet("group", "kind", "name") + `}}}`
	condition := fieldSet("lastTransitionTime", "message", "observedGeneration", "reason", "status", "type")
	status := `{"f:status":{"f:conditions":{"k:{\"type\":\"Ready\"}":{` + condition + `}},` + fieldSet("notAfter", "revision") + `}}`
	meta, _ := metadata(project(i), "checkout-", i, "helm", spec)
	meta.Labels, meta.Generation = map[string]string{"app": meta.Name, "app.kubernetes.io/managed-by": "Helm"}, 1
	meta.Annotations = map[string]string{"meta.helm.sh/release-name": meta.Name, "meta.helm.sh/release-namespace": meta.Namespace}
	meta.ManagedFields = append(meta.ManagedFields, writer("issuer", status, meta.CreationTimestamp))

	c := &Certificate{ObjectMeta: meta}
	c.Spec.SecretName, c.Spec.Duration = meta.Name+"-tls", &metav1.Duration{Duration: 90 * 24 * time.Hour}
	c.Spec.DNSNames = []string{meta.Name + ".example.com", fmt.Sprintf("%s.%s.svc", meta.Name, meta.Namespace)}
	c.Spec.Usages = []string{"digital signature", "key encipherment", "server auth"}
	c.Spec.Issuer.Group, c.Spec.Issuer.Kind, c.Spec.Issuer.Name = Custom.Group, "ClusterIssuer", "production"
	reissue(c, change{now: meta.CreationTimestamp})
	return c
}

func reissue(c *Certificate, at change) {
	c.Status.Revision++
	c.Status.NotAfter = new(metav1.NewTime(at.now.Add(c.Spec.Duration.Duration)))
	c.Status.Conditions = []metav1.Condition{{
		Type: "Ready", Status: metav1.ConditionTrue, ObservedGeneration: 1, LastTransitionTime: at.now,
		Reason: "Ready", Message: "Certificate is up to date and has not expired",
	}}
}
