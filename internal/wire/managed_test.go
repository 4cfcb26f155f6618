package wire_test

import (
	"fmt"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/internal/wire"
)

func TestEqualManagedFieldsAreSharedAndOthersAreNot(t *testing.T) {
	const pods, podsPerOwner = 40_000, 20 // enough to fill the cache, so that slots collide
	plan, err := wire.NewPlan(podType, nil, false)
	check(t, err)
	decoder := plan.NewDecoder()
	decoded, wanted := make([]*corev1.Pod, pods), make([][2]string, pods)
	for i := range decoded {
		wanted[i] = [2]string{fmt.Sprintf(`{"owner":%d}`, i/podsPerOwner), fmt.Sprintf(`{"pod":%d}`, i)}
		meta := metav1.ObjectMeta{Name: "a"}
		for _, text := range wanted[i] {
			meta.ManagedFields = append(meta.ManagedFields, metav1.ManagedFieldsEntry{FieldsV1: metav1.NewFieldsV1(text)})
		}
		body, err := (&corev1.Pod{ObjectMeta: meta}).Marshal()
		check(t, err)
		check(t, decoder.Decode(wire.Raw{Format: wire.Protobuf, Body: body}, reflect.ValueOf(&decoded[i]).Elem()))
		clear(body) // as the next read would
	}

	copies := map[*metav1.FieldsV1]bool{}
	for i, p := range decoded {
		owners, own := p.ManagedFields[0].FieldsV1, p.ManagedFields[1].FieldsV1
		if got := [2]string{owners.GetRawString(), own.GetRawString()}; got != wanted[i] {
			t.Fatalf("got %s, want %s", got, wanted[i])
		}
		copies[owners] = true
	}
	if most := 3 * pods / podsPerOwner; len(copies) > most {
		t.Errorf("the owners' entries are there %d times, want at most %d", len(copies), most)
	}
}
