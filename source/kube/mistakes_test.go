package kube_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

var gadgets = kube.Resource{Group: "x.test", Version: "v1", Name: "gadgets"}

func TestAResourceThatIsWrittenByHandIsChecked(t *testing.T) {
	type (
		placed struct {
			Spec struct {
				Node string `json:"nodename"`
			} `json:"spec"`
		}
		secret struct {
			Data map[string]string `json:"data"`
		}
		labelled struct {
			Metadata struct {
				Labels map[string]string `json:"label"`
			} `json:"metadata"`
		}
	)
	cfg := serverThat(t, func(http.ResponseWriter, *http.Request) { t.Error("there was a request") })
	byHand := func(group, name string) kube.Resource { return kube.Resource{Group: group, Version: "v1", Name: name} }
	expectFatal(t, kube.HTTP[placed](cfg, byHand("", "pods"), kube.Query{}), `Pod.spec has no field "nodename"; did you mean "nodeName"?`)
	expectFatal(t, kube.HTTP[*placed](cfg, byHand("coordination.k8s.io", "leases"), kube.Query{}), "its fields are acquireTime, holderIdentity, ")
	expectFatal(t, kube.HTTP[secret](cfg, byHand("", "secrets"), kube.Query{}), "Secret.data[] is of type []uint8, which cannot be read as string")
	expectFatal(t, kube.HTTP[labelled](cfg, gadgets, kube.Query{}), `object.metadata has no field "label"; its fields are annotations, `)
	expectFatal(t, kube.HTTP[*unstructured.Unstructured](cfg, byHand("apps", "deployments"), kube.Query{Only: "spec.replica"}), `Deployment.spec has no field "replica"`)
	expectFatal(t, kube.HTTP[placed](cfg, byHand("policy", "poddisruptionbudgets"), kube.Query{}), "get the Resource from ResourceOf")
	expectFatal(t, kube.HTTP[labelled](cfg, byHand("policy", "poddisruptionbudgets"), kube.Query{}), `has no field "label"`)
}

func TestAStructThatIsRightOnlyForJSONIsReadFromJSON(t *testing.T) {
	type loose struct {
		Metadata struct {
			Labels struct {
				App string `json:"app"`
			} `json:"labels"`
		} `json:"metadata"`
		Spec struct {
			Containers []struct {
				Resources struct {
					Limits map[string]string `json:"limits"`
				} `json:"resources"`
			} `json:"containers"`
		} `json:"spec"`
		Status map[string]any `json:"status"`
	}
	inBothFormats(t, func(t *testing.T, server *kubetest.Server) {
		got := onlyItem(t, kube.HTTP[loose](server.Config(), kube.Resource{Version: "v1", Name: "pods"}, kube.Query{})).Object
		if got.Metadata.Labels.App != "other" || got.Spec.Containers[0].Resources.Limits["cpu"] != "1" || got.Status["phase"] != "Running" {
			t.Errorf("got %+v", got)
		}
	})
}

func TestAnUnstructuredTypeAllowsFieldsThatAreNewerThanTheProgram(t *testing.T) {
	type future struct {
		Spec struct {
			Node  string `json:"nodeName"`
			Newer string `json:"newer"`
		} `json:"spec"`
	}
	unchecked := kube.Resource{Version: "v1", Name: "pods", Type: &unstructured.Unstructured{}}
	inBothFormats(t, func(t *testing.T, server *kubetest.Server) {
		if got := onlyItem(t, kube.HTTP[future](server.Config(), unchecked, kube.Query{})).Object; got.Spec.Node != "n1" {
			t.Errorf("got %v", got)
		}
		onlyItem(t, kube.HTTP[*unstructured.Unstructured](server.Config(), unchecked, kube.Query{Only: "spec.newer"}))
	})
}

func TestOnlyAlwaysKeepsTheSmallMetadata(t *testing.T) {
	inBothFormats(t, func(t *testing.T, server *kubetest.Server) {
		pod := fullPod("going")
		pod.Generation, pod.Finalizers = 3, []string{"x.test/drain"}
		pod.CreationTimestamp, pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = metav1.Unix(1e9, 0), new(metav1.Unix(2e9, 0)), new(int64(30))
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", UID: "owner"}}
		_, err := server.Put(pod)
		must.OK(t, err)

		want := onlyItem(t, kube.HTTP[*corev1.Pod](server.Config(), pods, kube.Query{Name: "going"})).Object.ObjectMeta
		want.Labels = nil
		got := onlyItem(t, kube.HTTP[*corev1.Pod](server.Config(), pods, kube.Query{Name: "going", Only: "status.phase"})).Object.ObjectMeta
		want.GenerateName = got.GenerateName // which has the mark of a partial object
		if asJSON(t, got) != asJSON(t, want) || got.DeletionTimestamp == nil || got.CreationTimestamp.IsZero() {
			t.Errorf("\n got %s\nwant %s", asJSON(t, got), asJSON(t, want))
		}
	})
}

// A real server accepts these values. Comparing the first or parsing the second once stopped the stream for minutes.
func TestAHugeQuantityDoesNotFreezeTheStream(t *testing.T) {
	type sized struct {
		Size resource.Quantity `json:"size"`
	}
	server, err := kubetest.NewServer(kubetest.Options{Resources: []kubetest.Resource{{Group: "x.test", Kind: "Gadget"}}})
	must.OK(t, err)
	defer server.Close()
	s := kubestream.Watch[sized](t.Context(), server.Config(), gadgets, kube.Query{})
	defer s.Close()
	await := func(want stream.Type) stream.Event[sized] {
		for limit := time.After(30 * time.Second); ; {
			select {
			case ev, open := <-s.Events():
				if !open {
					t.Fatal(s.Err())
				}
				if ev.Type == want {
					return ev
				}
			case <-limit:
				t.Fatalf("no %v event", want)
			}
		}
	}
	write := func(size string) {
		_, err := server.Put(&unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "x.test/v1", "kind": "Gadget", "metadata": map[string]any{"name": "g", "namespace": "prod"}, "size": size,
		}})
		must.OK(t, err)
	}
	await(stream.Synced)
	write("1")
	await(stream.Added)
	write("1e99999999")
	if size := await(stream.Modified).Object.Size; size.String() != "1e99999999" {
		t.Errorf("got %s", size.String())
	}
	write("1e-99999999")
	if err := await(stream.Skipped).Err; !strings.Contains(err.Error(), "size: the quantity has too many digits") {
		t.Error(err)
	}
}
