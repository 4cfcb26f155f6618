package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
)

func (t *target) isSecrets() bool {
	return slices.ContainsFunc(t.kinds, func(kind kube.Resource) bool { return kind.String() == "secrets" })
}

// throughVault returns the two ends between which only digests travel. T must be object, as it is for all but pods.
func throughVault[T any](events stream.Pipeline[T], handle func(stream.Event[T]) error) (stream.Pipeline[T], func(stream.Event[T]) error) {
	var v vault
	return any(v.conceal(any(events).(stream.Pipeline[object]))).(stream.Pipeline[T]), func(ev stream.Event[T]) error {
		secret := any(&ev).(*stream.Event[object])
		if v.reveal(secret); ev.Type == stream.Modified && reflect.DeepEqual(secret.Old, secret.Object) {
			return nil // an earlier release has saved the values themselves
		}
		return handle(ev)
	}
}

// A vault keeps the values of Secrets out of a checkpoint. It replaces each by a digest before the
// checkpoint sees it, which is enough to find changes, and puts it back before the event is printed.
type vault struct {
	clear sync.Map // from a revision to the object as it came
}

type revision struct{ uid, resourceVersion string }

func revisionOf(o object) revision {
	u := unstructured.Unstructured{Object: o}
	return revision{string(u.GetUID()), u.GetResourceVersion()}
}

func (v *vault) conceal(in stream.Pipeline[object]) stream.Pipeline[object] {
	return func(ctx context.Context, out chan<- stream.Event[object]) error {
		to := stream.NewEmitter(ctx, out)
		return in.Each(ctx, func(ev stream.Event[object]) error {
			for _, state := range []*object{&ev.Object, &ev.Old, &ev.Final} {
				if *state != nil {
					v.clear.Store(revisionOf(*state), *state)
					*state = replaceValues(*state, digester(*state))
				}
			}
			return to.Send(ev)
		})
	}
}

// reveal leaves a digest only for a value that this run has never seen, such as that of a Secret which was deleted before it.
func (v *vault) reveal(ev *stream.Event[object]) {
	values := map[any]any{} // by digest
	for _, state := range []object{ev.Object, ev.Old, ev.Final} {
		if original, ok := v.clear.Load(revisionOf(state)); ok {
			digest := digester(state)
			replaceValues(original.(object), func(value any) any {
				values[digest(value)] = value
				return value
			})
		}
	}
	for _, state := range []*object{&ev.Object, &ev.Old, &ev.Final} {
		if *state == nil {
			continue
		}
		if isPast := ev.Type == stream.Deleted || state == &ev.Old && revisionOf(ev.Old) != revisionOf(ev.Object); isPast {
			v.clear.Delete(revisionOf(*state))
		}
		*state = replaceValues(*state, func(digest any) any {
			if text, ok := digest.(string); ok && values[text] != nil {
				return values[text]
			}
			return digest
		})
	}
}

// digester salts with the UID, so that equal values of two Secrets cannot be told from the file.
func digester(o object) func(any) any {
	salt := revisionOf(o).uid
	return func(value any) any {
		return fmt.Sprintf("sha256:%x", sha256.Sum256(fmt.Append(nil, salt, "\x00", value)))
	}
}

// replaceValues returns a copy of a Secret with other values. Annotations count too, since kubectl apply copies the data into one.
func replaceValues(secret object, replace func(any) any) object {
	replaceIn := func(parent object, member string) object {
		values, ok := parent[member].(object)
		if !ok {
			return parent
		}
		parent, values = maps.Clone(parent), maps.Clone(values)
		for key, value := range values {
			values[key] = replace(value)
		}
		parent[member] = values
		return parent
	}
	secret = maps.Clone(replaceIn(secret, "data"))
	if metadata, ok := secret["metadata"].(object); ok {
		secret["metadata"] = replaceIn(metadata, "annotations")
	}
	return secret
}
