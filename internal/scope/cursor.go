package scope

import "context"

// Resuming returns the context for a source whose table was restored as it was at this cursor.
func Resuming(ctx context.Context, cursor string) context.Context {
	return derive(ctx, func(l *Link) { l.savedCursor = cursor })
}

// SavedCursor returns the cursor that was given to [Resuming], or "".
func (l Link) SavedCursor() string { return l.savedCursor }
