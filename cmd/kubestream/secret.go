package main

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream/stream"
)

// concealedKind is the kind of a Secret while it has digests in place of its values.
const concealedKind = "ConcealedSecret"

func hasKind(o object, kind string) bool { return o["kind"] == kind && o["apiVersion"] == "v1" }

// throughVault returns the two ends between which only the digests of Secrets travel.
func throughVault[T any](events stream.Pipeline[T], handle func(stream.Event[T]) error) (stream.Pipeline[T], func(stream.Event[T]) error) {
	objects, ok := any(events).(stream.Pipeline[object])
	if !ok {
		return events, handle // these are summaries of pods
	}
	v := &vault{key: sync.OnceValue(loadDigestKey)}
	return any(v.conceal(objects)).(stream.Pipeline[T]), func(ev stream.Event[T]) error {
		secret := any(&ev).(*stream.Event[object])
		if !hasKind(secret.Object, concealedKind) && !hasKind(secret.Object, "Secret") {
			return handle(ev)
		}
		if ev.Type == stream.Modified && revisionOf(secret.Old) == revisionOf(secret.Object) {
			return nil // only the digests differ, since the last run had another key or was of an earlier release
		}
		v.reveal(secret)
		return handle(ev)
	}
}

// loadDigestKey returns the user's key for digests, and makes one on first use. The key is never beside the checkpoint,
// so whoever gets that file cannot try out passwords. Where no key can be kept, each run has its own. Then every value
// of a Secret that was written between two runs counts as changed.
func loadDigestKey() []byte {
	fresh := []byte(rand.Text())
	folder, err := os.UserConfigDir()
	if err != nil {
		return fresh
	}
	path := filepath.Join(folder, "kubestream", "digest.key")
	if key, err := os.ReadFile(path); err == nil && len(key) >= len(fresh) {
		return key
	}
	_ = os.MkdirAll(filepath.Dir(path), 0o700)
	_ = os.WriteFile(path, fresh, 0o600)
	return fresh
}

// A vault keeps the values of Secrets out of a checkpoint. It replaces each by a digest before the
// checkpoint sees it, which is enough to find changes, and puts it back before the event is printed.
type vault struct {
	key       func() []byte
	originals sync.Map // from a revision to the object as it came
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
				if hasKind(*state, "Secret") {
					v.originals.Store(revisionOf(*state), *state)
					*state = replaceValues(*state, v.digester(*state))
					(*state)["kind"] = concealedKind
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
		if original, ok := v.originals.Load(revisionOf(state)); ok {
			digest := v.digester(state)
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
			v.originals.Delete(revisionOf(*state))
		}
		*state = replaceValues(*state, func(digest any) any {
			if text, ok := digest.(string); ok && values[text] != nil {
				return values[text]
			}
			return digest
		})
		(*state)["kind"] = "Secret"
	}
}

// digester salts with the UID, so that equal values of two Secrets cannot be told from the file.
func (v *vault) digester(o object) func(any) any {
	salt := revisionOf(o).uid
	return func(value any) any {
		digest := hmac.New(sha256.New, v.key())
		fmt.Fprint(digest, salt, "\x00", value)
		return fmt.Sprintf("hmac-sha256:%x", digest.Sum(nil))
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
