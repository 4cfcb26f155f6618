package informer

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/informers/internalinterfaces"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubestream/kubestream/source/kube"
)

// NewFactory takes the place of informers.NewSharedInformerFactory and of
// informers.NewSharedInformerFactoryWithOptions. It has the same arguments, and all the options
// hold. Requests go through the HTTP client of the clientset. To adjust one kind, call [Use] first.
//
// If client is not a *kubernetes.Clientset, as with a fake or a wrapper, the result is a stock
// factory. An API group that client-go v0.34 lacks runs on kubestream through ForResource or [UseGroup].
//
// For a kind that has been asked for, InformerFor returns an [*Informer], which has its Stats.
func NewFactory(client kubernetes.Interface, resync time.Duration, options ...informers.SharedInformerOption) informers.SharedInformerFactory {
	stock := informers.NewSharedInformerFactoryWithOptions(client, resync, options...)
	in, err := scopeOf(stock, true)
	if err == nil {
		err = checkPlain[kubernetes.Clientset](client)
	}
	if err != nil {
		logChoice("the whole factory", Source{}, err, 0)
		return stock
	}
	f := &factory{SharedInformerFactory: stock, client: client}
	f.switching = switching[internalinterfaces.NewInformerFunc, kubernetes.Interface]{
		SharedInformerFactory: stock, target: stock, scope: in,
		note: func(example runtime.Object, _ Source, err error) { f.log.note(kindName(example), err) },
	}
	return f
}

// checkPlain refuses a client that is no *Plain. A fake or a wrapper may answer in another way than the server does.
func checkPlain[Plain any](client any) error {
	if _, fake := client.(clienttesting.FakeClient); fake {
		return errFake
	}
	if plain, _ := client.(*Plain); plain == nil {
		return fmt.Errorf("%T is not client-go's own %T", client, plain)
	}
	return nil
}

// A factory is the stock one, whose groups ask switching for their informers. See groups.go.
type factory struct {
	informers.SharedInformerFactory
	client    kubernetes.Interface
	switching switching[internalinterfaces.NewInformerFunc, kubernetes.Interface]
	resources sync.Map // has the arguments of ForResource that have been dealt with
	log       startLog
}

func (f *factory) ForResource(resource schema.GroupVersionResource) (informers.GenericInformer, error) {
	if _, done := f.resources.Load(resource); !done {
		f.switchResource(resource)
		f.resources.Store(resource, true)
	}
	return f.SharedInformerFactory.ForResource(resource)
}

// switchResource does nothing for a resource that the stock factory will refuse.
func (f *factory) switchResource(resource schema.GroupVersionResource) {
	example := builtInType(resource)
	if example == nil {
		return
	}
	if _, err := sourceOfKind(f.client, example, ""); err == nil {
		f.switching.InformerFor(example, nil)
	}
}

func (f *factory) Start(stop <-chan struct{}) {
	f.SharedInformerFactory.Start(stop)
	f.logStart()
}

// StartWithContext is called only with those releases of client-go whose factories have it.
func (f *factory) StartWithContext(ctx context.Context) {
	f.SharedInformerFactory.(contextStarter).StartWithContext(ctx)
	f.logStart()
}

type contextStarter interface{ StartWithContext(context.Context) }

func (f *factory) logStart() {
	now := make(chan struct{})
	close(now)
	for started := range f.WaitForCacheSync(now) { // only for its list of kinds
		example, _ := reflect.TypeAssert[runtime.Object](reflect.Zero(started))
		var whyStock error
		if _, ours := f.InformerFor(example, nil).(*Informer); !ours {
			whyStock = errors.New("the program has made this informer itself, or its API group is newer than the bridge")
		}
		f.log.note(kindName(example), whyStock)
	}
	f.log.write()
}

func kindName(example runtime.Object) string {
	if resource := kube.ResourceOf(example); resource.Name != "" {
		return resource.String()
	}
	return fmt.Sprintf("%T", example)
}

// builtInType returns an empty object of a resource of Kubernetes itself, or nil for any other.
// Programs add their own types to client-go's scheme, so it is not enough to be in there.
func builtInType(resource schema.GroupVersionResource) runtime.Object {
	for _, kind := range scheme.Scheme.KnownTypes(resource.GroupVersion()) {
		if example := reflect.New(kind).Interface().(runtime.Object); kube.ResourceOf(example).GroupVersionResource() == resource {
			return example
		}
	}
	return nil
}
