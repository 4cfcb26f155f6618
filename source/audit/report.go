package audit

import (
	"fmt"
	"strings"

	"github.com/kubestream/kubestream/stream"
)

// A Verdict is the outcome of an audit.
type Verdict string

// The verdicts.
const (
	// Match means that the view is the server's state at its cursor, or at present.
	Match Verdict = "match"
	// Mismatch means that the view differs from the server's state at its cursor.
	Mismatch Verdict = "mismatch"
	// Inconclusive means that the server cannot list that moment any more, because it has been compacted.
	Inconclusive Verdict = "inconclusive"
)

// A Report is what an audit found. It names keys, and holds no state.
type Report struct {
	Verdict Verdict

	// Cursor is the view's cursor. Head is the server's cursor at the time of the audit.
	Cursor, Head string

	// Ghosts are only in the view, Missing are only on the server, and Different
	// are in both with another state or UID. Each list is sorted.
	Ghosts, Missing, Different []stream.Key

	// Behind is the number of keys in which the view differs from the server at Head.
	// A view that has stopped moving still matches at its own old cursor, so only Behind shows it.
	Behind int
}

func (r Report) size() int { return len(r.Ghosts) + len(r.Missing) + len(r.Different) }

// String sums the report up in one line, with the first few keys of each kind.
func (r Report) String() string {
	const mostShown = 5
	var text strings.Builder
	fmt.Fprintf(&text, "%s at %s", r.Verdict, r.Cursor)
	for i, keys := range [][]stream.Key{r.Ghosts, r.Missing, r.Different} {
		if len(keys) > 0 {
			fmt.Fprintf(&text, ", %d %s %q", len(keys), [...]string{"ghost", "missing", "different"}[i], keys[:min(len(keys), mostShown)])
		}
	}
	fmt.Fprintf(&text, ", %d behind the server at %s", r.Behind, r.Head)
	return text.String()
}
