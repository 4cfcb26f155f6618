// Package probe answers a readiness probe from the health of streams.
package probe

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// leastHoldUp keeps a reader that is busy for a moment from failing a probe with no grace.
const leastHoldUp = 10 * time.Second

// Ready returns a handler that answers 200 while every one of the streams is ready,
// and 503 otherwise. Pass the Stats method of each [stream.Stream] or [stream.Monitor].
//
// A stream is ready once it has synced. It stops being ready when it ends, or when it has been
// stale for longer than grace without a break. Choose a long grace: every replica loses the API
// server at the same moment, and an old view is usually better than no replica at all.
//
// One broken namespace or cluster must not take a replica out. So a merge is ready once it is
// [stream.Health.Usable], and the grace period runs only while none of its members is OK.
// The answer counts the members that are OK.
//
// A reader that does not take its events has an old view too, and does not learn that the server
// is lost. So the same grace applies to [stream.Stats].HeldUpFor, but it is at least ten seconds.
//
// The answer is plain text with a line for each stream, numbered from 1. Anyone can call a
// probe, so the answer never has the text of an error or the name of anything in the cluster.
func Ready(grace time.Duration, streams ...func() stream.Stats) http.Handler {
	streams = slices.Clone(streams)
	for _, stats := range streams {
		pipe.NotNil("probe.Ready", stats == nil)
	}
	// A merge is not usable while all its members are new, which must not make the replica unready.
	wasUsable := make([]atomic.Bool, len(streams))
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		var lines strings.Builder
		allReady := len(streams) > 0
		if !allReady {
			lines.WriteString("the probe was given no stream\n")
		}
		for i, stats := range streams {
			now := stats()
			ok, members := countMembers(now.Health)
			if members > 0 {
				now.UnhealthyFor = now.DownFor
			}
			state, ready := judge(now, ok > 0 && now.DownFor == 0, &wasUsable[i], grace)
			if members > 0 {
				state += fmt.Sprintf(" (%d of %d members ok)", ok, members)
			}
			allReady = allReady && ready
			fmt.Fprintf(&lines, "stream %d: %s\n", i+1, state)
		}

		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("Cache-Control", "no-store")
		verdict := "ready\n"
		if !allReady {
			verdict = "not ready\n"
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = io.WriteString(w, verdict+lines.String()) // it fails only if the prober has gone
	})
}

func countMembers(health stream.Health) (ok, all int) {
	for _, member := range health.Members() {
		all++
		if member.OK() {
			ok++
		}
	}
	return ok, all
}

func judge(stats stream.Stats, someMemberOK bool, wasUsable *atomic.Bool, grace time.Duration) (state string, ready bool) {
	if stats.Health.Usable() {
		wasUsable.Store(true)
	}
	switch {
	case stats.Ended:
		return "ended", false
	case !wasUsable.Load():
		return "not synced yet", false
	case stats.HeldUpFor > max(grace, leastHoldUp):
		return "held up by its reader for " + stats.HeldUpFor.Truncate(time.Second).String(), false
	case stats.Health.OK():
		return "ok", true
	case someMemberOK:
		return "ok in part", true
	}

	state = "stale"
	if stats.Health.Err == nil {
		state = "syncing"
	}
	state += " for " + stats.UnhealthyFor.Truncate(time.Second).String()
	if grace > 0 && stats.UnhealthyFor <= grace {
		return state + ", within the grace period", true
	}
	return state, false
}
