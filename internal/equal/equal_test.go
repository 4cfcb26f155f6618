package equal_test

import (
	"math"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/internal/equal"
)

func expect[T any](t *testing.T, what string, a, b T, want bool) {
	t.Helper()
	same := equal.For[T]()
	if same(a, b) != want || same(b, a) != want {
		t.Errorf("%s: equal is not %v", what, want)
	}
}

type caseless string

func (c caseless) Equal(other caseless) bool { return strings.EqualFold(string(c), string(other)) }

type private struct {
	at    time.Time
	names map[string]caseless
	ip    netip.Addr
}

type ring struct {
	next  *ring
	value int
}

func newRing(value int) *ring {
	r := &ring{value: value}
	r.next = r
	return r
}

func TestStatesAreComparedByValue(t *testing.T) {
	expect(t, "nil and empty list", []int(nil), []int{}, true)
	expect(t, "nil and empty map", map[string]int(nil), map[string]int{}, true)
	expect(t, "maps with other keys", map[string]int{"a": 0}, map[string]int{"b": 0}, false)
	expect(t, "nil and a pointer to zero", nil, new(false), false)
	expect(t, "NaN", math.NaN(), math.NaN(), true)
	expect(t, "bytes", []byte("a"), []byte("b"), false)
	expect[any](t, "numbers of other types", int64(1), 1.0, false)
	expect[any](t, "nested unstructured", map[string]any{"a": []any{nil, "x"}}, map[string]any{"a": []any{nil, "x"}}, true)
	expect[any](t, "unstructured that differs deep down", map[string]any{"a": []any{map[string]any{"b": 1.5}}}, map[string]any{"a": []any{map[string]any{"b": 2.5}}}, false)
	expect[any](t, "null and an absent key", map[string]any{"a": nil}, map[string]any{"b": nil}, false)
	expect[any](t, "a string and a map", map[string]any{"a": "x"}, map[string]any{"a": map[string]any{}}, false)
	expect(t, "labels", map[string]string{"a": ""}, map[string]string{"b": ""}, false)
	type hidden struct {
		labels map[string]string
		value  any
	}
	expect(t, "unexported maps", hidden{map[string]string{"a": "b"}, map[string]any{"c": true}}, hidden{map[string]string{"a": "b"}, map[string]any{"c": true}}, true)
	loop, otherLoop := map[string]any{}, map[string]any{}
	loop["self"], otherLoop["self"] = loop, otherLoop
	expect(t, "maps that contain themselves", loop, otherLoop, true)
	expect(t, "addresses", []netip.Addr{netip.MustParseAddr("::1")}, []netip.Addr{netip.MustParseAddr("::2")}, false)
	expect(t, "equal cycles", newRing(1), newRing(1), true)
	expect(t, "different cycles", newRing(1), newRing(2), false)
}

func TestATypesOwnEqualWinsAtAnyDepth(t *testing.T) {
	expect[caseless](t, "at the top", "a", "A", true)
	now := time.Now()
	expect(t, "metav1.Time", []metav1.Time{{Time: now}}, []metav1.Time{{Time: now.UTC()}}, true)

	printed, other := resource.MustParse("1024Mi"), resource.MustParse("1Gi")
	_ = printed.String()
	expect(t, "quantities", corev1.ResourceList{"memory": printed}, corev1.ResourceList{"memory": other}, true)

	a := private{now, map[string]caseless{"k": "a"}, netip.MustParseAddr("::1")}
	b := private{now.UTC(), map[string]caseless{"k": "A"}, netip.MustParseAddr("::1")}
	expect(t, "unexported fields", map[int]private{0: a}, map[int]private{0: b}, true)
	b.at = now.Add(1)
	expect(t, "unexported fields that differ", map[int]private{0: a}, map[int]private{0: b}, false)
}
