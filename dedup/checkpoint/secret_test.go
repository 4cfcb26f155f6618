package checkpoint_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

const password = "not-for-the-disk"

// secretsAs returns a backend with one Secret, as kubectl apply leaves it.
func secretsAs[T any](t *testing.T) source.Backend[T] {
	applied := `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"db"},"stringData":{"password":"` + password + `"}}`
	cluster := newCluster(t, kubetest.Options{InMemory: true})
	must.Get(cluster.Put(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "db", Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: applied}},
		Data:       map[string][]byte{"password": []byte(password)},
	}))
	return kube.HTTP[T](cluster.Config(), kube.ResourceOf(&corev1.Secret{}), kube.Query{})
}

func holdsPassword[T any](p *program[T]) bool {
	data := p.storage.(*shelf).data
	return bytes.Contains(data, []byte(password)) || bytes.Contains(data, []byte(base64.StdEncoding.EncodeToString([]byte(password))))
}

func savedOnlyIfAsked[T any](t *testing.T, r recipe[T]) {
	t.Helper()
	p := changesOnly(r)
	if got, err := p.run(t); !errors.Is(err, checkpoint.ErrSecret) || len(got) > 0 || holdsPassword(p) {
		t.Errorf("%T: got %q and %v", *new(T), got, err)
	}
	p.opts.SaveSecrets = true
	p.expect(t, "added prod/db +", "synced (listed)")
	if !holdsPassword(p) {
		t.Errorf("%T: the checkpoint lacks the value that it was asked to save", *new(T))
	}
}

func TestTheValuesOfASecretAreSavedOnlyIfTheCallerAsks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type own struct {
			Values map[string][]byte `json:"data"`
		}
		savedOnlyIfAsked(t, from(secretsAs[*corev1.Secret](t)))
		savedOnlyIfAsked(t, from(secretsAs[*unstructured.Unstructured](t)))
		savedOnlyIfAsked(t, from(secretsAs[map[string]any](t)))
		savedOnlyIfAsked(t, from(secretsAs[*metav1.PartialObjectMetadata](t)))
		savedOnlyIfAsked(t, from(secretsAs[own](t)))
		savedOnlyIfAsked(t, func(*checkpoint.Checkpoint[stream.Lingering[*corev1.Secret]]) stream.Pipeline[stream.Lingering[*corev1.Secret]] {
			return stream.Linger(kubestream.Pipeline(secretsAs[*corev1.Secret](t)), time.Minute)
		})
	})
}

func TestASourceOfSecretsIsNotSavedBehindAMapThatDropsTheValues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := changesOnly(through(secretsAs[*corev1.Secret](t), func(in stream.Pipeline[*corev1.Secret]) stream.Pipeline[string] {
			return stream.Map(in, (*corev1.Secret).GetResourceVersion)
		}))
		p.expect(t, "added prod/db +", "synced (listed)")
		p.expect(t, "synced (listed)")
		if holdsPassword(p) {
			t.Error("the checkpoint has the value")
		}
	})
}
