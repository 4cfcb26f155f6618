package informer

import (
	"k8s.io/client-go/informers/admissionregistration"
	"k8s.io/client-go/informers/apiserverinternal"
	"k8s.io/client-go/informers/apps"
	"k8s.io/client-go/informers/autoscaling"
	"k8s.io/client-go/informers/batch"
	"k8s.io/client-go/informers/certificates"
	"k8s.io/client-go/informers/coordination"
	"k8s.io/client-go/informers/core"
	"k8s.io/client-go/informers/discovery"
	"k8s.io/client-go/informers/events"
	"k8s.io/client-go/informers/extensions"
	"k8s.io/client-go/informers/flowcontrol"
	"k8s.io/client-go/informers/internalinterfaces"
	"k8s.io/client-go/informers/networking"
	"k8s.io/client-go/informers/node"
	"k8s.io/client-go/informers/policy"
	"k8s.io/client-go/informers/rbac"
	"k8s.io/client-go/informers/resource"
	"k8s.io/client-go/informers/scheduling"
	"k8s.io/client-go/informers/storage"
	"k8s.io/client-go/informers/storagemigration"
)

// group makes the informers of one API group, so that they ask f and not the stock factory.
func group[G any](f *factory, build func(internalinterfaces.SharedInformerFactory, string, internalinterfaces.TweakListOptionsFunc) G) G {
	return build(f.switching, f.switching.scope.namespace, f.switching.scope.tweak)
}

func (f *factory) Admissionregistration() admissionregistration.Interface {
	return group(f, admissionregistration.New)
}
func (f *factory) Internal() apiserverinternal.Interface { return group(f, apiserverinternal.New) }
func (f *factory) Apps() apps.Interface                  { return group(f, apps.New) }
func (f *factory) Autoscaling() autoscaling.Interface    { return group(f, autoscaling.New) }
func (f *factory) Batch() batch.Interface                { return group(f, batch.New) }
func (f *factory) Certificates() certificates.Interface  { return group(f, certificates.New) }
func (f *factory) Coordination() coordination.Interface  { return group(f, coordination.New) }
func (f *factory) Core() core.Interface                  { return group(f, core.New) }
func (f *factory) Discovery() discovery.Interface        { return group(f, discovery.New) }
func (f *factory) Events() events.Interface              { return group(f, events.New) }
func (f *factory) Extensions() extensions.Interface      { return group(f, extensions.New) }
func (f *factory) Flowcontrol() flowcontrol.Interface    { return group(f, flowcontrol.New) }
func (f *factory) Networking() networking.Interface      { return group(f, networking.New) }
func (f *factory) Node() node.Interface                  { return group(f, node.New) }
func (f *factory) Policy() policy.Interface              { return group(f, policy.New) }
func (f *factory) Rbac() rbac.Interface                  { return group(f, rbac.New) }
func (f *factory) Resource() resource.Interface          { return group(f, resource.New) }
func (f *factory) Scheduling() scheduling.Interface      { return group(f, scheduling.New) }
func (f *factory) Storage() storage.Interface            { return group(f, storage.New) }
func (f *factory) Storagemigration() storagemigration.Interface {
	return group(f, storagemigration.New)
}
