package scope

import (
	"cmp"
	"context"
	"slices"
	"strings"
)

// A Checkpoint is a running checkpoint, as one of the sources before it sees it.
type Checkpoint struct {
	// Run is the checkpoint's own state. It is nil if the source's objects do not
	// reach the checkpoint, and the source then lists as if it had no checkpoint.
	Run any

	// Origin is the origin that the source's events have when they reach the checkpoint.
	Origin string

	id any

	// saved has the origins that the checkpoint has loaded, each with the Query of its source, or with "". It never changes.
	saved map[string]string
}

// Checkpointed returns the context for the pipeline that the checkpoint id runs. This checkpoint sends its
// own saved view, which may be newer than what a later checkpoint has saved. So no source may resume from a later one.
func Checkpointed(ctx context.Context, id, run any, saved map[string]string) context.Context {
	link := Of(ctx)
	link.checkpoints = append(withoutRuns(link.checkpoints), Checkpoint{id: id, Run: run, saved: saved})
	return with(ctx, link)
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

// SavedMembers is for a merge. It returns the members that a checkpoint has saved of it, each with the
// Query of one of its sources, or with "". The names of the members must not contain a slash.
func (l Link) SavedMembers() map[string]string {
	members := map[string]string{}
	for _, c := range l.checkpoints {
		for origin, query := range c.saved {
			inner, isInside := strings.CutPrefix(origin, c.Origin+"/")
			if name, _, _ := strings.Cut(inner, "/"); isInside || c.Origin == "" {
				members[name] = cmp.Or(members[name], query)
			}
		}
	}
	return members
}

// withoutRuns returns a copy from which no source can resume.
func withoutRuns(checkpoints []Checkpoint) []Checkpoint {
	var cut []Checkpoint
	for _, c := range checkpoints {
		cut = append(cut, Checkpoint{id: c.id})
	}
	return cut
}
