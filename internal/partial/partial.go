// Package partial marks the objects that lack some of their fields, so that the API server refuses to store them.
package partial

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// mark ends the generateName of a partial object. No name may contain a slash,
// so the server refuses the object, and quotes this text in its answer.
const mark = "/this object is partial, so patch it or get a whole one from the server"

// Is reports whether object has the mark.
func Is(object metav1.Object) bool { return strings.HasSuffix(object.GetGenerateName(), mark) }

// Mark adds the mark.
func Mark(object metav1.Object) { object.SetGenerateName(object.GetGenerateName() + mark) }

// Unmark is for code that only judges an object, and may read its generateName. It returns its argument.
func Unmark[T metav1.Object](object T) T {
	if name, marked := strings.CutSuffix(object.GetGenerateName(), mark); marked {
		object.SetGenerateName(name)
	}
	return object
}
