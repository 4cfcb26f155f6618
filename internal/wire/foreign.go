package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"strconv"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// This file guards the input of the types that decode themselves.

var (
	anyType         = reflect.TypeFor[any]()
	quantityType    = reflect.TypeFor[resource.Quantity]()
	fieldsType      = reflect.TypeFor[metav1.FieldsV1]()
	timeType        = reflect.TypeFor[metav1.Time]()
	intOrStringType = reflect.TypeFor[intstr.IntOrString]()
)

// fieldSetHoldsBytes is false where apimachinery is built to intern field sets, and hides them.
var fieldSetHoldsBytes = fieldsType.NumField() == 1 && isBytes(fieldsType.Field(0).Type)

// keepsBytes has the types that store a copy of their JSON, and do not parse it.
var keepsBytes = map[reflect.Type]bool{
	fieldsType:                              true,
	reflect.TypeFor[runtime.RawExtension](): true,
	reflect.TypeFor[json.RawMessage]():      true,
}

// lend returns the bytes to give to a decoding method of t. The input's buffer is used again, even
// by other streams, so every type gets a copy unless it is known neither to keep nor to change it.
func lend(t reflect.Type, input []byte) []byte {
	switch t {
	case quantityType, intOrStringType, fieldsType:
		return input
	default:
		return bytes.Clone(input)
	}
}

// parsesQuantity is true of a Quantity, and of a struct that only wraps one.
func parsesQuantity(t reflect.Type) bool {
	return t == quantityType || t.Kind() == reflect.Struct && t.NumField() == 1 && t.Field(0).Type == quantityType
}

var errQuantity = errors.New("the quantity has too many digits to be parsed: the limit is 1000")

// checkQuantity refuses a quantity that would take minutes to parse, such as 1e-99999999. The text
// may be in quotes.
//
// The parser writes all digits out, unless the number is large and has few significant ones.
func checkQuantity(text []byte) error {
	const mostDigits, mostSignificant = 1000, 18
	if len(text) > mostDigits {
		return errQuantity
	}
	e := bytes.LastIndexAny(text, "eE")
	if e < 0 {
		return nil
	}
	digits := bytes.TrimRightFunc(text[e+1:], func(r rune) bool { return r < '0' || r > '9' })
	exponent, err := strconv.ParseInt(string(digits), 10, 31)
	switch {
	case errors.Is(err, strconv.ErrRange), exponent < -mostDigits, exponent > mostDigits && e >= mostSignificant:
		return errQuantity
	default:
		return nil // any other mistake is the parser's to report
	}
}
