package equal_test

import (
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubestream/kubestream/internal/equal"
)

func TestQuantitiesAreComparedByValueAndPromptly(t *testing.T) {
	groups := [][]string{
		{"0", "0m", "0Gi", "0.0e7"},
		{"1", "1000m", "1.0", "0.001k", "1.00000000000000000000"},
		{"-1", "-1000m"},
		{"1536", "1.5Ki", "1.536k"},
		{"9223372036854775807", "9.223372036854775807E", "100Ei"},
		{"999999999999999999e2", "99999999999999999900"},
		{"1e99999999", "10e99999998"},
		{"1e99999998"},
	}
	same := equal.For[map[string]resource.Quantity]()
	in := func(text string) map[string]resource.Quantity {
		return map[string]resource.Quantity{"cpu": resource.MustParse(text)}
	}
	for i, left := range groups {
		for j, right := range groups {
			for _, a := range left {
				for _, b := range right {
					if got := same(in(a), in(b)); got != (i == j) {
						t.Errorf("%s and %s: got %v", a, b, got)
					}
				}
			}
		}
	}
	if equal.For[resource.Quantity]()(resource.MustParse("1"), resource.MustParse("1e99999999")) {
		t.Error("two quantities that stand alone are equal")
	}
}
