package informer

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream"
)

// Options adjust the informer of one kind. The factory's own options still hold.
type Options struct {
	// Share makes objects share their equal parts, with each other and with their earlier versions. That
	// saves memory and CPU. It is a promise that no code ever edits an object from this informer, since an
	// edit would show in other objects too. It has no effect on an informer with a transform.
	Share bool

	// Only and OmitManagedFields leave fields out while an object is decoded, as in kube.Query.
	Only              string
	OmitManagedFields bool

	// Stream adjusts the stream.
	Stream kubestream.Options[runtime.Object]
}

// Use switches one kind of a factory to kubestream, and returns its first argument. The factory may be
// client-go's, one from [NewFactory], or one that informer-gen has made for custom resources:
//
//	foos := informer.Use(factory.Samplecontroller().V1alpha1().Foos())
//
// All the options of the factory hold. At most one [Options] may be given. A factory keeps the first informer that it
// makes for a kind, so call Use before the Informer or Lister method of that kind. If it is too late, or
// the factory's client is not a plain generated one, Use logs that and changes nothing.
func Use[G interface {
	Informer() cache.SharedIndexInformer
}](generated G, options ...Options) G {
	if len(options) > 1 {
		panic("informer.Use: several Options were given: put all settings in one")
	}
	if err := useKind(generated, options); err != nil {
		logChoice(fmt.Sprintf("%T", generated), Source{}, err, 0)
	}
	return generated
}

func useKind(generated any, options []Options) error {
	factory, err := factoryOf(generated)
	if err != nil {
		return err
	}
	example := elementOf(resultOf(resultOf(reflect.TypeOf(generated), "Lister"), "List"))
	informerFor := reflect.ValueOf(factory).MethodByName("InformerFor")
	if example == nil || !informerFor.IsValid() {
		return fmt.Errorf("%T is not from a generated factory", generated)
	}
	s, err := sourceOfGenerated(generated, factory, example)
	if err != nil {
		return err
	}
	for _, o := range options {
		s.Share, s.Query.Only, s.Query.OmitManagedFields, s.Options = o.Share, o.Only, o.OmitManagedFields, o.Stream
	}

	// Each generated factory declares its own type for this function.
	made := false
	newInformer := reflect.MakeFunc(informerFor.Type().In(1), func(args []reflect.Value) []reflect.Value {
		made = true
		logChoice("", s, nil, 0)
		return []reflect.Value{reflect.ValueOf(s.inFactory(factory, time.Duration(args[1].Int())))}
	})
	_, ours := informerFor.Call([]reflect.Value{reflect.ValueOf(example), newInformer})[0].Interface().(*Informer)
	if !made && (!ours || len(options) > 0) {
		return errors.New("the factory has made this informer already")
	}
	return nil
}

// sourceOfGenerated takes what a factory returns for one kind, and returns the Source that does what its informer would.
func sourceOfGenerated(generated, factory any, example runtime.Object) (Source, error) {
	clientset, err := private[any](factory, "client")
	if err != nil {
		return Source{}, err
	}
	trial, err := sourceOfKind(clientset, example, "any") // to learn whether the kind has namespaces
	if err != nil {
		return Source{}, err
	}
	in, err := scopeOf(generated, trial.Query.Namespace != "")
	if err != nil {
		return Source{}, err
	}
	s, err := sourceOfKind(clientset, example, in.namespace)
	s.tweak = in.tweak
	return s, err
}

// factoryOf takes what a factory returns for a group or a kind, and returns the stock factory behind it.
func factoryOf(generated any) (any, error) {
	factory, err := private[any](generated, "factory")
	if ours, ok := factory.(anySwitching); ok {
		return ours.stock(), nil
	}
	return factory, err
}

// inFactory returns the informer that a generated factory would have made.
func (s Source) inFactory(factory any, resync time.Duration) *Informer {
	options := cache.SharedIndexInformerOptions{ResyncPeriod: resync, Indexers: byNamespace()}
	nameMetrics(&options, factory, s.Resource)
	return s.newInformer(options)
}

// UseGroup switches a whole API group of a generated factory to kubestream. It takes the group, and the
// function New of the group's package, and returns the group to use in its place:
//
//	gateway := informer.UseGroup(factory.Gateway(), apis.New)
//
// Each kind that is first asked for through the result is switched as by [Use]. The others are not started.
func UseGroup[
	G any,
	F interface {
		InformerFor(runtime.Object, N) cache.SharedIndexInformer
	},
	N ~func(C, time.Duration) cache.SharedIndexInformer,
	C any,
	T ~func(*metav1.ListOptions),
](group G, newGroup func(F, string, T) G) G {
	factory, factoryErr := factoryOf(group)
	in, scopeErr := scopeOf(group, true)
	target, isFactory := factory.(F)
	ours, fits := any(switching[N, C]{
		SharedInformerFactory: informers.NewSharedInformerFactory(nil, 0), target: target, scope: in,
		note: func(example runtime.Object, s Source, err error) { logChoice(fmt.Sprintf("%T", example), s, err, 0) },
	}).(F)
	if !isFactory || !fits || scopeErr != nil {
		logChoice(fmt.Sprintf("%T", group), Source{}, cmp.Or(factoryErr, scopeErr, errors.New("its factory is of an unknown form")), 0)
		return group
	}
	return newGroup(ours, in.namespace, in.tweak)
}

// switching is a factory as the generated code of each kind sees it. It gives the stock factory an informer
// of ours, just before that would make its own. N and C are the factory's types of constructor and of clientset.
type switching[N ~func(C, time.Duration) cache.SharedIndexInformer, C any] struct {
	// SharedInformerFactory supplies the other methods that generated code asks for, which vary between releases.
	informers.SharedInformerFactory

	target interface {
		InformerFor(runtime.Object, N) cache.SharedIndexInformer
	}
	scope scope
	note  func(example runtime.Object, s Source, whyStock error)
}

// anySwitching is a switching of any types.
type anySwitching interface{ stock() any }

func (s switching[N, C]) stock() any { return s.target }

func (s switching[N, C]) InformerFor(example runtime.Object, newStock N) cache.SharedIndexInformer {
	return s.target.InformerFor(example, func(client C, resync time.Duration) cache.SharedIndexInformer {
		source, err := sourceOfKind(client, example, s.scope.namespace)
		s.note(example, source, err)
		if err != nil {
			return newStock(client, resync)
		}
		source.tweak = s.scope.tweak
		return source.inFactory(s.target, resync)
	})
}
