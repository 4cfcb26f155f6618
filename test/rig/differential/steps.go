package differential

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/source/kubetest"
)

// undecodable breaks one pod, through a relist, and then repairs it. Meanwhile no side may lose it.
func (s *Script) undecodable(stock, ours Side) {
	n := s.random.IntN(pods)
	s.put(n)
	time.Sleep(time.Second)
	good := s.last[n]
	has := func(side Side) bool {
		return slices.ContainsFunc(s.read(side), func(object runtime.Object) bool { return nameOf(object) == good.Name })
	}
	_, err := s.server.PutCorrupt(good, "status.phase")
	s.check(err)
	s.server.Down()
	s.moveOn()
	s.check(s.server.Up())
	time.Sleep(2 * settle)
	if has(stock) != has(ours) {
		s.t.Fatalf("readers have the undecodable %s: %t with stock, and %t with the bridge", good.Name, has(stock), has(ours))
	}
	_, err = s.server.Put(good)
	s.check(err)
}

// moveOn makes the server forget every cursor that a side may have.
func (s *Script) moveOn() {
	s.writes++
	_, err := s.server.Put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", s.writes)}})
	s.check(err)
	s.server.Expire()
}

// ownWrites makes each side read a write of its own that it can learn of only from a relist.
// The pod is touched last, so a relist that came as single events would pass the write's version without it.
func (s *Script) ownWrites(sides ...Side) {
	for _, side := range sides {
		if side.ReadOwnWrite == nil {
			continue
		}
		lift := s.server.Inject(kubetest.Fault{Effect: kubetest.Hang, Verb: kubetest.Watch})
		s.server.Inject(kubetest.Fault{Effect: kubetest.End, Scope: kubetest.OpenRequests})
		time.Sleep(time.Second)
		mine := s.pod(0)
		mine.Name, mine.Labels["app"], mine.Spec.NodeName = fmt.Sprint("mine-", s.writes), "web", "n1"
		read := side.ReadOwnWrite(mine.DeepCopy())
		s.put(1)
		mine.Annotations["touched"] = "true"
		_, err := s.server.Put(mine)
		s.check(err)
		s.moveOn()
		lift()
		s.check(read())
		time.Sleep(2 * settle)
	}
}

// sloppy plays programs that edit the objects which they get, as client-go forbids. An edit may
// show in the object that it was made to, until that object's next event, and nowhere else.
func (s *Script) sloppy(sides ...Side) {
	for _, side := range sides {
		before := s.read(side)
		for n, object := range before {
			before[n] = object.DeepCopyObject()
		}
		if edited := s.read(side); len(edited) > 0 {
			scribble(edited[0])
			s.expectEqual("after an edit of another object, readers", before[1:], s.read(side)[1:])
		}
	}

	var editing sync.Mutex // handlers and readers share their objects, as in stock
	edit := func(object any) {
		editing.Lock()
		defer editing.Unlock()
		if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		scribble(object.(runtime.Object))
	}
	var removals []func() error
	for _, side := range sides {
		if side.Handle != nil {
			registration, err := side.Handle(cache.ResourceEventHandlerFuncs{AddFunc: edit, DeleteFunc: edit, UpdateFunc: func(old, current any) {
				edit(old)
				edit(current)
			}})
			s.check(err)
			removals = append(removals, func() error { return side.Unhandle(registration) })
		}
	}
	check := func() {
		time.Sleep(time.Second)
		editing.Lock()
		defer editing.Unlock()
		for _, side := range sides {
			s.expectOnlyOwnEdits(side)
		}
	}
	check()
	for range pods {
		s.change(s.random.IntN(pods))
		check()
	}
	for _, remove := range removals {
		s.check(remove())
	}

	check()

	// A relist brings each object anew.
	s.server.Down()
	s.moveOn()
	s.check(s.server.Up())
	time.Sleep(2 * settle)
	for _, object := range s.read(sides[len(sides)-1]) {
		if editorOf(object) != "" {
			s.t.Fatalf("an edit of %s has outlasted a relist", nameOf(object))
		}
	}
}

const editedBy = "edited by "

// scribble writes the object's name into its maps and lists, which equal objects might share.
func scribble(object runtime.Object) {
	mark := editedBy + nameOf(object)
	switch object := object.(type) {
	case *unstructured.Unstructured:
		metadata := object.Object["metadata"].(map[string]any)
		metadata["labels"].(map[string]any)["edit"] = mark
		metadata["ownerReferences"].([]any)[0].(map[string]any)["name"] = mark
	case metav1.Object:
		object.GetLabels()["edit"] = mark
		object.GetOwnerReferences()[0].Name = mark
	}
}

// editorOf returns the name of the object whose edit shows in this one, or "".
func editorOf(object runtime.Object) string {
	metadata := object.(metav1.Object)
	for _, text := range []string{metadata.GetLabels()["edit"], metadata.GetOwnerReferences()[0].Name} {
		if name, edited := strings.CutPrefix(text, editedBy); edited {
			return name
		}
	}
	return ""
}

func (s *Script) expectOnlyOwnEdits(side Side) {
	for _, object := range s.read(side) {
		if editor := editorOf(object); editor != "" && editor != nameOf(object) {
			s.t.Fatalf("an edit of %s shows in %s", editor, nameOf(object))
		}
	}
}
