// Package slicefields declares the fields of an EndpointSlice that its summary is made from.
// They are lent to a reused discoveryv1.EndpointSlice, so that a summary has one definition
// whether it comes from the wire or from a whole slice.
package slicefields

import (
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/stream/address"
)

// Slice has the fields for an address.Slice.
type Slice struct {
	Metadata struct {
		Namespace string            `json:"namespace"`
		Labels    map[string]string `json:"labels"`
	} `json:"metadata"`
	AddressType discoveryv1.AddressType    `json:"addressType"`
	Ports       []discoveryv1.EndpointPort `json:"ports"`
	Endpoints   []endpoint                 `json:"endpoints"`
}

// An endpoint has plain values where the API has pointers, each of which would be an allocation.
type endpoint struct {
	Addresses  []string                       `json:"addresses"`
	Conditions discoveryv1.EndpointConditions `json:"conditions"`
	NodeName   string                         `json:"nodeName"`
	Zone       string                         `json:"zone"`
	Hints      *discoveryv1.EndpointHints     `json:"hints"`
	TargetRef  struct {
		Kind      string    `json:"kind"`
		Namespace string    `json:"namespace"`
		Name      string    `json:"name"`
		UID       types.UID `json:"uid"`
	} `json:"targetRef"`
}

// Recycle implements [wire.Scratch]. A Slice is therefore valid only until the next
// one is read, so pass a backend of them straight to source.Project.
func (f *Slice) Recycle(wire.Token) {
	all := f.Endpoints[:cap(f.Endpoints)]
	for i := range all {
		all[i] = endpoint{Addresses: wire.Emptied(all[i].Addresses)}
	}
	*f = Slice{Endpoints: all[:0]}
}

// room is the memory of one whole slice.
type room struct {
	slice   discoveryv1.EndpointSlice
	targets []corev1.ObjectReference
}

var scratch = sync.Pool{New: func() any { return new(room) }}

// Summarize converts the fields to an address.Slice.
func (f Slice) Summarize() address.Slice {
	r := scratch.Get().(*room)
	defer scratch.Put(r)

	whole := &r.slice
	whole.Namespace, whole.Labels = f.Metadata.Namespace, f.Metadata.Labels
	whole.AddressType, whole.Ports = f.AddressType, f.Ports
	whole.Endpoints = whole.Endpoints[:0]
	r.targets = slices.Grow(r.targets[:0], len(f.Endpoints))[:len(f.Endpoints)]
	for i := range f.Endpoints {
		e := &f.Endpoints[i]
		ref := &e.TargetRef
		r.targets[i] = corev1.ObjectReference{Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID}
		whole.Endpoints = append(whole.Endpoints, discoveryv1.Endpoint{
			Addresses: e.Addresses, Conditions: e.Conditions, NodeName: &e.NodeName, Zone: &e.Zone, Hints: e.Hints, TargetRef: &r.targets[i],
		})
	}
	return address.SummarizeSlice(whole)
}
