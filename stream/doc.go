// Package stream defines the events that kubestream delivers, runs pipelines,
// and holds the stages that work on events of any type. It knows no Kubernetes.
//
// # Vocabulary
//
// A change is an Added, Modified or Deleted [Event]. Folding the changes into a
// map by [Key] gives the view. A [View] does that for you.
//
// A marker is a Synced, Stale or Progress event. It changes no object; it says
// how far the view has come and whether it can be trusted, in its [Health].
//
// A batch is a run of events with Continues set, and the marker that ends it. It
// takes the view from one true state to the next. Outside a batch the view is
// settled.
//
// A cursor names a moment in the server's history. Only a backend can order cursors.
//
// An origin names one input of a merge. Each has its own order and cursor.
//
// A [Pipeline] is a recipe for events. A stage is a function from one pipeline to
// another, such as [Filter]. A [Stream] is a pipeline that has been started.
//
// The contract that every stream keeps is described at [Stream.Events]. What callbacks
// may do, and which goroutine calls them, is described in docs/stages.md.
package stream
