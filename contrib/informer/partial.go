package informer

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubestream/kubestream/source/kube"
)

// partialMark ends the generateName of a partial object. No name may contain a slash,
// so the server refuses the object, and quotes this text in its answer.
const partialMark = "/this object is partial, so patch it or get a whole one from the server"

// IsPartial reports whether object, or the object that it is a copy of, was read with Only.
//
// Such an object has a mark at the end of its metadata.generateName. The mark is not valid,
// so the server refuses a create, update or apply of the object, through any client.
// A patch that was computed from two copies of the object does not contain the mark.
//
// The server ignores the mark in an update of a custom resource's status. So a custom
// resource always keeps its whole status, and such an update erases nothing.
func IsPartial(object metav1.Object) bool {
	return strings.HasSuffix(object.GetGenerateName(), partialMark)
}

func markPartial(object runtime.Object) {
	if _, cannotBeWritten := object.(*metav1.PartialObjectMetadata); cannotBeWritten {
		return
	}
	if named, ok := object.(metav1.Object); ok && !IsPartial(named) {
		named.SetGenerateName(named.GetGenerateName() + partialMark)
	}
}

// withCustomStatus adds the status to the paths of a custom resource that has one.
func withCustomStatus(only string, res kube.Resource) string {
	if only == "" || builtInType(res.GroupVersionResource()) != nil {
		return only
	}
	if status, err := kube.ParsePaths("status"); err != nil || status.Check(res.Type) != nil {
		return only
	}
	return only + ",status"
}
