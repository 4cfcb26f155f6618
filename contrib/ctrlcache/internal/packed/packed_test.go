package packed_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	goruntime "runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubestream/kubestream/contrib/ctrlcache/internal/packed"
	"github.com/kubestream/kubestream/test/rig/must"
)

// configMap has about size bytes, which only the objects of one template have in common.
func configMap(n, template, size int) *corev1.ConfigMap {
	text := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(template), byte(template >> 8)}).Read(text)
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "prod", Name: fmt.Sprint("map-", n), UID: types.UID(fmt.Sprint("uid-", n)), ResourceVersion: fmt.Sprint(n),
			Labels: map[string]string{"template": fmt.Sprint(template)},
		},
		Data: map[string]string{"n": fmt.Sprint(n)}, BinaryData: map[string][]byte{"text": text},
	}
}

func liveHeap() int {
	var m goruntime.MemStats
	goruntime.GC()
	goruntime.GC()
	goruntime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

// The templates change, so the objects need several generations of the dictionary.
func TestEveryObjectComesBackAfterLaterOnesHaveBeenPacked(t *testing.T) {
	var (
		packer packed.Packer
		stored []runtime.Object
	)
	sizes := []int{0, 100, 3 << 10, 8 << 10, 8 << 10, 20 << 10, 63 << 10, 300 << 10}
	object := func(n int) *corev1.ConfigMap { return configMap(n, n/50, sizes[n%len(sizes)]) }
	for n := range 1200 {
		stored = append(stored, packer.Pack(object(n)))
	}
	for n, standIn := range stored {
		want, metadata := object(n), must.Get(meta.Accessor(standIn))
		standIn.DeepCopyObject() // this one may be the object that was packed
		if !reflect.DeepEqual(standIn.DeepCopyObject(), want) || !reflect.DeepEqual(packed.ForEvent(standIn), want) {
			t.Fatalf("object %d has changed", n)
		}
		if metadata.GetName() != want.Name || metadata.GetNamespace() != want.Namespace || metadata.GetUID() != want.UID ||
			metadata.GetResourceVersion() != want.ResourceVersion || !reflect.DeepEqual(metadata.GetLabels(), want.Labels) {
			t.Fatalf("the stand-in of object %d has other metadata", n)
		}
	}
}

func TestOnlyAnObjectThatIsMostlyTextStaysDecoded(t *testing.T) {
	var packer packed.Packer
	for size, wantDecoded := range map[int]bool{100: false, 2 << 10: false, 16 << 10: true, 300 << 10: true} {
		object := configMap(1, 1, 0)
		object.Data["dashboard"] = strings.Repeat("x", size)
		if _, decoded := packer.Pack(object).(*corev1.ConfigMap); decoded != wantDecoded {
			t.Errorf("with %d bytes of text: decoded is %t", size, decoded)
		}
	}
}

func TestMemoryFollowsTheLiveObjects(t *testing.T) {
	const objects, size = 2000, 8 << 10
	var packer packed.Packer
	stored, before := make([]runtime.Object, objects), liveHeap()
	for n := range objects {
		stored[n] = packer.Pack(configMap(n, n%3, size))
	}
	if each := (liveHeap() - before) / objects; each > size/4 {
		t.Errorf("an object of %d B from one of three templates takes %d B", size, each)
	}

	// A program that keeps one string of each copy must not keep the copies.
	kept := make([]string, objects)
	before = liveHeap()
	for n, standIn := range stored {
		kept[n] = standIn.DeepCopyObject().(*corev1.ConfigMap).Labels["template"]
	}
	if each := (liveHeap() - before) / objects; each > size/8 {
		t.Errorf("keeping one label of each copy takes %d B", each)
	}

	before = liveHeap()
	for n := range 30_000 {
		gone := configMap(n, 0, 0)
		gone.Labels["unique"] = strings.Repeat(gone.Name, 5)
		packer.Pack(gone)
		if n%1000 == 0 {
			goruntime.GC()
		}
	}
	if grown := liveHeap() - before; grown > 500<<10 {
		t.Errorf("objects that have gone hold %d B", grown)
	}
	goruntime.KeepAlive([]any{stored, kept, &packer})
}

func FuzzPack(f *testing.F) {
	f.Add("a text", uint16(700), uint8(3))
	f.Fuzz(func(t *testing.T, text string, repeats uint16, templates uint8) {
		var packer packed.Packer
		for n := range 70 {
			want := configMap(n, n%(int(templates)+1), int(repeats)%4096)
			want.BinaryData[text] = []byte(strings.Repeat(text[:min(len(text), 64)], int(repeats)%1024))
			standIn := packer.Pack(want.DeepCopy())
			standIn.DeepCopyObject() // this one may be the object that was packed
			if !reflect.DeepEqual(standIn.DeepCopyObject(), want) {
				t.Fatalf("object %d has changed", n)
			}
		}
	})
}

func TestNoTwoReadersGetTheSameObject(t *testing.T) {
	var packer packed.Packer
	for _, handlerFirst := range []bool{false, true} {
		standIn, holders := packer.Pack(configMap(1, 1, 10)), map[any]bool{}
		if handlerFirst {
			holders[packed.ForEvent(standIn)] = true
		}
		for range 3 {
			object := standIn.DeepCopyObject()
			if holders[object] {
				t.Fatal("a reader has got an object that another has")
			}
			holders[object] = true
		}
		if !handlerFirst && holders[packed.ForEvent(standIn)] {
			t.Fatal("a handler has got a reader's object")
		}
	}
}
