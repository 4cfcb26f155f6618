package listwatch

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/kubestream/kubestream/source"
)

// A Listing says how to make a list.
type Listing struct {
	// After is the last cursor that the feed has had, if any. A list is always of the
	// present, so one that is older than this shows that the server went back in time.
	After string

	// Rewound says that the server is already known to have gone back in time.
	Rewound bool

	// Uncached is as in [source.ListRequest].
	Uncached bool
}

// A Resuming says how to resume.
type Resuming struct {
	// Rejected says that the server rejected the last watch. The next one must then
	// be seen to work, even if there is nothing to replay.
	Rejected bool
}

// An Outcome says how a step of a [Session] ended.
type Outcome struct {
	End End

	// Err is the reason for Failed and for Wrong, and for Closed if the watch was Rejected.
	// A request's error names the verb and the collection, and keeps its [source.Class].
	Err error

	// Cursor is how far the feed has got. It is empty if a watch cannot go on from there.
	Cursor string

	// Reported is the reason for which the reader now takes the feed to be stale, if it does.
	Reported error

	// Watch says what became of the last watch. It is zero if no watch has ended.
	Watch WatchResult
}

// End is the kind of an [Outcome].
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

// A WatchResult says how well a watch had worked before it ended.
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

// maxRetryAfter bounds what a server may ask for, so that one wrong header cannot stop a stream for good.
const maxRetryAfter = 10 * time.Minute

// Details returns the first [source.Error] in err's chain, or the zero one.
func Details(err error) source.Error {
	if failure, ok := errors.AsType[*source.Error](err); ok {
		return *failure
	}
	return source.Error{}
}

// RetryAfter returns how long the server has asked its client to wait.
func RetryAfter(err error) time.Duration { return min(max(Details(err).RetryAfter, 0), maxRetryAfter) }

// Overloaded reports whether the server has asked for fewer requests.
func Overloaded(err error) bool {
	failure := Details(err)
	return failure.Overloaded || failure.RetryAfter > 0 && failure.Class != source.Expired
}

// SameReason reports whether two errors belong to one outage. It ignores the verb that
// a session puts first, and numbers such as versions.
func SameReason(a, b error) bool { return a != nil && b != nil && reason(a) == reason(b) }

func reason(err error) string {
	_, text, _ := strings.Cut(err.Error(), ": ")
	return numbers.ReplaceAllString(cmp.Or(text, err.Error()), "")
}

var numbers = regexp.MustCompile(`[0-9]+`)
