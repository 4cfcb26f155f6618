package equal

import (
	"bytes"
	"reflect"
)

// quantity has the methods of *resource.Quantity, which this package must not import.
type quantity interface {
	IsZero() bool
	AsCanonicalBytes(out []byte) (digits []byte, exponent int32)
}

func isQuantity(t reflect.Type) bool {
	return t.Name() == "Quantity" && t.PkgPath() == "k8s.io/apimachinery/pkg/api/resource"
}

// quantities compares digits and exponents. Quantity.Equal writes both numbers out in full,
// which takes minutes for 1e99999999.
func quantities(_ *comparer, a, b reflect.Value) bool {
	x, y := address(a).Interface().(quantity), address(b).Interface().(quantity)
	if x.IsZero() || y.IsZero() {
		return x.IsZero() == y.IsZero()
	}
	xDigits, xExponent := x.AsCanonicalBytes(nil)
	yDigits, yExponent := y.AsCanonicalBytes(nil)
	return xExponent == yExponent && bytes.Equal(xDigits, yDigits)
}
