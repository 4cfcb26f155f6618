package kube

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/internal/share"
)

// A Sharer makes objects share their equal parts, as those from [HTTP] do. It is for the results of a
// function that edits objects, which gets them unshared.
//
// The zero Sharer is ready. It keeps no object alive, and may be used concurrently.
type Sharer struct{ table share.Table }

// Share replaces lists, maps and pointers in object with equal ones from the objects that came before.
// The object says the same afterwards, but is read-only: later objects may share its parts too.
func (s *Sharer) Share(object metav1.Object) { s.table.Share(object) }
