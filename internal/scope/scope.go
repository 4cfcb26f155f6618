// Package scope is how a later stage reaches the earlier ones. Events only flow downstream.
// What has to travel upstream is in a [Link], which rides on the context of a run, because
// a pipeline has no other argument for it.
//
// A link has three parts: the meters that collect counters, the audits that may ask for a
// list, and the checkpoints that sources resume from. Code that runs a pipeline chooses what passes:
//
//	the pipeline is                       run it with   counters  audits  checkpoints
//	the input of a stage                  ctx           pass      pass    pass
//	a member of a merge                   Member        pass      pass    pass, under its origin
//	only consulted, as by a join          SideInput     pass      cut     cut
//	run by a sink, or inside a backend    Cut           cut       cut     cut
package scope

import (
	"context"
	"slices"
)

// A Link is what the later stages of one run offer to the earlier ones. The zero Link offers
// nothing. A Link never changes: each function that returns a context makes a new one.
type Link struct {
	meters      Meters
	audits      audits
	checkpoints []Checkpoint
}

type linkKey struct{}

// Of returns the link of the run that ctx belongs to.
func Of(ctx context.Context) Link {
	link, _ := ctx.Value(linkKey{}).(Link)
	return link
}

func with(ctx context.Context, link Link) context.Context {
	return context.WithValue(ctx, linkKey{}, link)
}

// Cut returns a context in which any pipeline runs as a stream of its own. Every sink
// calls it, and so does whoever calls a backend.
func Cut(ctx context.Context) context.Context {
	return with(ctx, Link{checkpoints: withoutRuns(Of(ctx).checkpoints)})
}

// SideInput returns the context for an input whose objects do not appear in the stage's
// output, such as the member list of a merge or an input of a join. Only the counters pass.
func SideInput(ctx context.Context) context.Context {
	link := Of(ctx)
	return with(ctx, Link{meters: link.meters, checkpoints: withoutRuns(link.checkpoints)})
}

// Member returns the context for the member of a merge that has this name.
func Member(ctx context.Context, name string) context.Context {
	link := Of(ctx)
	link.checkpoints = slices.Clone(link.checkpoints)
	for i := range link.checkpoints {
		link.checkpoints[i].Origin = JoinOrigins(link.checkpoints[i].Origin, name)
	}
	return with(ctx, link)
}

// JoinOrigins returns the origin of a member of a merge that is itself a member of a merge.
func JoinOrigins(outer, inner string) string {
	if outer == "" || inner == "" {
		return outer + inner
	}
	return outer + "/" + inner
}
