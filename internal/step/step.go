// Package step has what the reconnector and the source say to each other: how to take
// a step of an attempt, and how that step ended.
package step

// A Listing says how to make a list.
type Listing struct {
	// After is the last cursor that the feed has had, if any. A list is always of the
	// present, so one that is older than this shows that the server went back in time.
	After string

	// Rewound says that the server is already known to have gone back in time.
	Rewound bool

	// Uncached makes the list read past the server's cache.
	Uncached bool
}

// A Resuming says how to resume.
type Resuming struct {
	// Cursor is where the watch starts.
	Cursor string

	// Behind says that the reader is waiting for Synced, so the feed must show that it has caught up.
	// It is false after a watch that the server closed in good order.
	Behind bool

	// Rejected says that the server rejected the last watch, so this one must be seen to work even if there is nothing to replay.
	Rejected bool

	// WatchFirst makes sure that the server accepts watches before it is asked for anything else.
	WatchFirst bool
}

// An Outcome says how a step of an attempt ended.
type Outcome struct {
	End End

	// Err is the reason for Failed and for Wrong, and for Closed if the watch was Rejected.
	// A request's error names the verb and the collection, and keeps its source.Class.
	Err error

	// Cursor is how far the attempt got. It is empty if a watch cannot go on from there.
	Cursor string

	// Watch says what became of the last watch, unless the attempt stopped outside of one.
	Watch WatchResult
}

// End is the kind of an [Outcome]. After any but Live, the attempt is over and no request is open.
type End uint8

// The ways for a step to end.
const (
	// Live means that the feed has caught up with the server, and has sent Watching.
	Live End = iota + 1
	// Closed means that the server ended the watch early, without an error.
	Closed
	// NeedsList means that nothing has failed, but that only a list can go on from here.
	NeedsList
	// Wrong means that a later stage has found the view wrong.
	Wrong
	// Failed means that a request failed, that the context ended, or that a finite backend is done.
	Failed
)

// A WatchResult says how well a watch had worked before it ended. It is zero if there was no watch.
type WatchResult uint8

// The results of a watch.
const (
	// Unanswered means that the watch did not work, and that the server may not have been there at all.
	Unanswered WatchResult = iota + 1
	// Rejected means that the server was there, but ended the watch before it had brought anything.
	// Some servers and proxies refuse an old cursor in this way.
	Rejected
	// Served means that the watch had brought something, or had been open for a while.
	Served
)
