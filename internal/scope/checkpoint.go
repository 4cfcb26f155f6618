package scope

import (
	"context"
	"slices"
)

// A Checkpoint is a running checkpoint, as one of the sources before it sees it.
type Checkpoint struct {
	// Run is the checkpoint's own state. It is nil if the source's objects do not
	// reach the checkpoint, and the source then lists as if it had no checkpoint.
	Run any

	// Origin is the origin that the source's events have when they reach the checkpoint.
	Origin string

	id any
}

// Checkpointed returns the context for the pipeline that the checkpoint id runs. This checkpoint sends its
// own saved view, which may be newer than what a later checkpoint has saved. So no source may resume from a later one.
func Checkpointed(ctx context.Context, id, run any) context.Context {
	link := Of(ctx)
	link.checkpoints = append(withoutRuns(link.checkpoints), Checkpoint{id: id, Run: run})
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

// withoutRuns returns a copy from which no source can resume.
func withoutRuns(checkpoints []Checkpoint) []Checkpoint {
	var cut []Checkpoint
	for _, c := range checkpoints {
		cut = append(cut, Checkpoint{id: c.id})
	}
	return cut
}
