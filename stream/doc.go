// Package stream defines the events that kubestream delivers, runs pipelines,
// and holds the stages that work on events of any type. It knows no Kubernetes.
//
// # Vocabulary
//
// A change is an Added, Modified or Deleted [Event]. It carries the state of an object,
// which is the whole object or the part that you have asked for. Applying the changes to a
// map by [Key] gives the view. A [View] does that for you.
//
// A marker is a Synced, Stale or Progress event. It changes no object; it says
// how far the view has come and whether it can be trusted, in its [Health].
//
// A batch is a run of events with Continues set, and the marker that ends it. It
// takes the view from one true state to the next. Outside a batch the view is
// settled.
//
// A cursor names a moment in the server's history. In Kubernetes it is a resource version.
// Only a backend can order cursors.
//
// A [Merge] runs several pipelines, its members, as one. An origin is the name of a member.
// Each has its own order and cursor. An origin has listed once it has delivered its first list.
//
// A mistake in the program is an error that no retry can mend, such as a bad selector,
// a wrong option, or a Go type that does not match the resource.
//
// A [Pipeline] is a recipe for events. A stage is a function from one pipeline to
// another, such as [Filter]. A [Stream] is a pipeline that has been started.
//
// The contract that every stream keeps is described at [Stream.Events]. What callbacks
// may do is described in docs/stages.md.
package stream
