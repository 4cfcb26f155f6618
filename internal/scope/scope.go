// Package scope carries, in the context of one run, the little that a later
// stage has to tell the earlier ones. Events only flow the other way.
package scope

import "context"

type (
	originKey struct{}
	relistKey struct{}
)

// WithOrigin marks ctx as that of the merge input with the given name.
func WithOrigin(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, originKey{}, JoinOrigins(Origin(ctx), name))
}

// Origin is the origin that this stage's events have once they have passed all merges.
func Origin(ctx context.Context) string {
	origin, _ := ctx.Value(originKey{}).(string)
	return origin
}

// JoinOrigins names an input of a merge that is itself an input of a merge.
func JoinOrigins(outer, inner string) string {
	if outer == "" || inner == "" {
		return outer + inner
	}
	return outer + "/" + inner
}

// WithRelists lets the caller make the source under ctx list again, by sending the reason.
func WithRelists(ctx context.Context, reasons <-chan error) context.Context {
	return context.WithValue(ctx, relistKey{}, reasons)
}

// Relists is the channel given to WithRelists, or nil.
func Relists(ctx context.Context) <-chan error {
	reasons, _ := ctx.Value(relistKey{}).(<-chan error)
	return reasons
}
