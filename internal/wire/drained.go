package wire

// Drained reports whether no byte of a later event has arrived yet.
func (r *WatchReader) Drained() bool {
	if r.format == JSON {
		return len(skipSpace(r.in.window())) == 0
	}
	return len(r.in.window()) == 0
}
