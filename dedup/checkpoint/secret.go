package checkpoint

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// secretSearchDepth is how far inside a state a Secret is looked for. It is enough for a join's result in a list.
const secretSearchDepth = 8

func refuseSecret(what string) error {
	const remedy = "use stream.Map to drop them, and kubectl's last-applied annotation that repeats them, or set Options.SaveSecrets"
	return pipe.AsMistake(fmt.Errorf("%w (%s): %s", ErrSecret, what, remedy))
}

// checkSecretSource refuses a source of Secrets that gives their values straight to the
// reader, in a type of the user's own. The states alone would not show what they are.
func checkSecretSource[T any](d source.Description, readerType reflect.Type) error {
	t := reflect.TypeFor[T]()
	isProjected := d.Query == ""
	if t != readerType || isProjected {
		return nil
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || isBuiltInType(t) {
		return nil
	}
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if strings.EqualFold(cmp.Or(name, field.Name), "data") {
			return refuseSecret(d.Name)
		}
	}
	return nil
}

// checkNoSecret refuses an event whose saved state would have the values of a Secret.
func checkNoSecret[T any](ev *stream.Event[T]) error {
	state := &ev.Object
	if ev.Type == stream.Deleted {
		state = &ev.Final
	}
	if ev.Type.IsChange() && holdsSecret(reflect.ValueOf(state).Elem(), secretSearchDepth) {
		return refuseSecret(fmt.Sprintf("%q", ev.Key.String()))
	}
	return nil
}

var (
	secretType   = reflect.TypeFor[corev1.Secret]()
	metadataType = reflect.TypeFor[metav1.ObjectMeta]()
	untypedType  = reflect.TypeFor[map[string]any]()
)

func holdsSecret(v reflect.Value, depth int) bool {
	if depth == 0 || !v.IsValid() || !v.CanInterface() {
		return false
	}
	switch t := v.Type(); {
	case t == secretType:
		secret := v.Interface().(corev1.Secret)
		return len(secret.Data)+len(secret.StringData) > 0 || isAppliedSecret(secret.Annotations[corev1.LastAppliedConfigAnnotation])
	case t == metadataType:
		return isAppliedSecret(v.Interface().(metav1.ObjectMeta).Annotations[corev1.LastAppliedConfigAnnotation])
	case t == untypedType:
		return isUntypedSecret(v.Interface().(map[string]any))
	case t.Kind() == reflect.Pointer || t.Kind() == reflect.Interface:
		return holdsSecret(v.Elem(), depth-1)
	case t.Kind() == reflect.Struct && !isBuiltInType(t):
		for i := range t.NumField() {
			if holdsSecret(v.Field(i), depth-1) {
				return true
			}
		}
	case (t.Kind() == reflect.Slice || t.Kind() == reflect.Map) && isComposite(t.Elem()):
		for _, element := range v.Seq2() {
			if holdsSecret(element, depth-1) {
				return true
			}
		}
	}
	return false
}

func isComposite(t reflect.Type) bool {
	return t.Kind() != reflect.String && t.Kind() > reflect.Complex128
}

func isUntypedSecret(object map[string]any) bool {
	data, _ := object["data"].(map[string]any)
	if len(data) > 0 && object["kind"] == "Secret" && object["apiVersion"] == "v1" {
		return true
	}
	metadata, _ := object["metadata"].(map[string]any)
	annotations, _ := metadata["annotations"].(map[string]any)
	applied, _ := annotations[corev1.LastAppliedConfigAnnotation].(string)
	return isAppliedSecret(applied)
}

// isAppliedSecret recognises the annotation in which kubectl apply keeps a copy of a Secret, values included.
// Its keys are sorted, so in a Secret the metadata follows the kind. A mere reference to a Secret has no metadata.
func isAppliedSecret(annotation string) bool {
	return strings.HasPrefix(annotation, `{"apiVersion":"v1",`) && strings.Contains(annotation, `"kind":"Secret","metadata":`)
}
