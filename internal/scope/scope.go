// Package scope is the one way by which a later stage reaches the earlier ones. Events
// only flow downstream. Whatever has to travel upstream is in a [Link], which rides on
// the context of a run because a pipeline has no other argument for it.
//
// A stage that runs another pipeline must decide what that pipeline is to its own output:
//
//	the input's objects are     run it with   counters  relists  checkpoint
//	kept, changed or dropped    ctx           pass      pass     resumes
//	passed on under an origin   MergeInput    pass      pass     resumes, under that origin
//	mixed with other origins    Merging       pass      cut      resumes
//	only consulted              SideInput     pass      cut      cut
//	served to other runs        Shared        relayed   relayed  cut
//
// The stages that use what travels add themselves with [Metered], [Audited],
// [Checkpointed] and [WithOutlet].
package scope

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/kubestream/kubestream/internal/pipe"
)

// A Link is what the later stages of one run offer to the earlier ones, and ask of them.
// The zero Link offers nothing. A Link never changes: each operation makes a new one.
type Link struct {
	meters      Meters
	relists     chan error
	audited     bool
	inMerge     bool
	merged      *atomic.Bool
	checkpoints []Checkpoint
	outlet      any
}

type linkKey struct{}

// Of returns the link of the run that ctx belongs to.
func Of(ctx context.Context) Link {
	link, _ := ctx.Value(linkKey{}).(Link)
	return link
}

func derive(ctx context.Context, change func(*Link)) context.Context {
	link := Of(ctx)
	link.checkpoints = slices.Clone(link.checkpoints)
	change(&link)
	return context.WithValue(ctx, linkKey{}, link)
}

// MergeInput returns the context for the input of a merge that has this name.
func MergeInput(ctx context.Context, name string) context.Context {
	return derive(ctx, func(l *Link) {
		l.inMerge = true
		for i := range l.checkpoints {
			l.checkpoints[i].Origin = JoinOrigins(l.checkpoints[i].Origin, name)
		}
	})
}

// InMerge reports whether the run is part of an input of a merge. Such a source keeps trying
// after a refusal, so that one forbidden namespace or cluster does not end the others.
func (l Link) InMerge() bool { return l.inMerge }

// JoinOrigins names an input of a merge that is itself an input of a merge.
func JoinOrigins(outer, inner string) string {
	if outer == "" || inner == "" {
		return outer + inner
	}
	return outer + "/" + inner
}

// SideInput returns the context for an input whose objects do not appear in the stage's
// output, such as the roster of a merge or an input of a join. Only the counters pass.
func SideInput(ctx context.Context) context.Context {
	return derive(ctx, func(l *Link) {
		l.relists, l.audited, l.merged = nil, false, nil
		l.cutCheckpoints()
	})
}

// Shared returns the context for a pipeline whose events go to other runs. These can read
// its counters in m with [Link.Follow], and relay their requests for a list to the new link.
// If the pipeline calls [Merging], merged is set, and they must make that call too.
func Shared(ctx context.Context, m *Meter, merged *atomic.Bool) context.Context {
	return derive(Metered(SideInput(ctx), m), func(l *Link) { l.relists, l.merged = make(chan error, 1), merged })
}

// Audited returns the context for the input of an audit, whose link accepts [Link.Relist].
func Audited(ctx context.Context) context.Context {
	return derive(ctx, func(l *Link) {
		l.audited = true
		if l.relists == nil { // otherwise a later audit has made it, and the source serves both
			l.relists = make(chan error, 1)
		}
	})
}

// IsAudited reports whether a later stage compares the states with the server's.
func (l Link) IsAudited() bool { return l.audited }

// Merging announces, before its first event, that a stage sends several origins, and returns the context
// for its inputs. It returns an error if a later stage is an audit, which needs one cursor.
func Merging(ctx context.Context) (context.Context, error) {
	link := Of(ctx)
	if link.merged != nil {
		link.merged.Store(true)
	}
	if link.audited {
		return nil, pipe.Mistake("a merge cannot be audited, because its inputs have separate cursors: audit each input before merging")
	}
	// If the inputs shared a channel, one of them could take the request of another's audit.
	return derive(ctx, func(l *Link) { l.relists = nil }), nil
}

// Relist asks the source to list again. With a reason, the source goes Stale first.
func (l Link) Relist(reason error) {
	select {
	case l.relists <- reason:
	default: // the source has not yet taken the previous request
	}
}

// Relists is where a source receives the requests of [Link.Relist]. It is nil if no stage can make one.
func (l Link) Relists() <-chan error { return l.relists }

// A Checkpoint is a running checkpoint, as one of the sources before it sees it.
type Checkpoint struct {
	// Run is the checkpoint's own state. It is nil if the source's objects do not reach the checkpoint.
	Run any

	// Origin is the origin that the source's events have when they reach the checkpoint.
	Origin string

	id any
}

// Checkpointed returns the context for the pipeline that the checkpoint id runs. It puts its own saved view
// in the stream, which may be ahead of a later checkpoint's tables. So the sources cannot resume from those.
func Checkpointed(ctx context.Context, id, run any) context.Context {
	return derive(ctx, func(l *Link) {
		l.cutCheckpoints()
		l.checkpoints = append(l.checkpoints, Checkpoint{id: id, Run: run})
	})
}

func (l *Link) cutCheckpoints() {
	for i := range l.checkpoints {
		l.checkpoints[i].Run = nil
	}
}

// Checkpoint returns the checkpoint id, if that is running this pipeline.
func (l Link) Checkpoint(id any) (Checkpoint, bool) {
	for _, c := range slices.Backward(l.checkpoints) {
		if c.id == id {
			return c, true
		}
	}
	return Checkpoint{}, false
}
