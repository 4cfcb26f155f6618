package sourcetest_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
)

var errLost = errors.New("lost")

// script is a pipeline of events such as "added a=1 uid=u ..., synced". The dots mean
// Continues, and what is not said is right.
func script(text string) stream.Pipeline[string] {
	return func(ctx context.Context, out chan<- stream.Event[string]) error {
		for line := range strings.SplitSeq(text, ", ") {
			if err := stream.Send(ctx, out, parse(strings.Fields(line))); err != nil {
				return err
			}
		}
		return nil
	}
}

func parse(words []string) stream.Event[string] {
	healthy := stream.Health{Synced: true}
	ev := map[string]stream.Event[string]{
		"added":     {Type: stream.Added},
		"modified":  {Type: stream.Modified},
		"deleted":   {Type: stream.Deleted, Cause: stream.Removed},
		"skipped":   {Type: stream.Skipped, Err: errLost},
		"unskipped": {Type: stream.Unskipped},
		"synced":    {Type: stream.Synced, Cause: stream.Listed, Health: healthy},
		"stale":     {Type: stream.Stale, Err: errLost, Health: stream.Health{Err: errLost}},
		"progress":  {Type: stream.Progress, Health: healthy},
		"detached":  {Type: stream.Progress, Cause: stream.Detached, Health: healthy},
	}[words[0]]
	for _, word := range words[1:] {
		switch name, value, _ := strings.Cut(word, "="); name {
		case "...":
			ev.Continues = true
		case "uid":
			ev.UID = value
		case "old":
			ev.Old = value
		case "at":
			ev.Cursor = value
		case "from":
			ev.Key.Origin = value
		case "unwell":
			ev.Health.Err = errLost
		case "unexplained":
			ev.Cause, ev.Err = 0, nil
		default:
			ev.Key.Name, ev.Object = name, value
		}
	}
	return ev
}

func TestTheCheckerPassesValidStreamsOn(t *testing.T) {
	for name, text := range map[string]string{
		"a life, twice":             "synced, added a=1 uid=u, modified a=2 old=1 uid=u, skipped a uid=u, deleted a=2 uid=u, added a=2 uid=v",
		"a relist":                  "added a=1 ..., synced, stale, deleted a=1 at=9 ..., added a=1 uid=v at=9 ..., skipped b at=9 ..., synced at=9",
		"a skip and its end":        "skipped a ..., synced, skipped a, added a=1 ..., unskipped a ..., progress",
		"stale before the first":    "stale, stale, synced",
		"one name in two origins":   "added a=1 from=x at=1 ..., added a=2 from=y at=7 ..., synced from=x at=1 ..., synced from=y at=7",
		"recovered and lost again":  "synced unwell ..., stale",
		"one origin of two is back": "stale from=x, stale from=y, synced from=x unwell, synced from=y",
		"stale origins that leave":  "added a=1 from=x ..., synced from=x, stale from=x, stale from=y, deleted a=1 from=x ..., detached from=x ..., detached from=y",
		"addresses with no cursor":  "added a ..., synced from=x at=3, deleted a ..., progress at=2 ..., progress from=x at=4",
	} {
		t.Run(name, func(t *testing.T) {
			passed := 0
			err := sourcetest.Check(script(text)).Each(t.Context(), func(stream.Event[string]) error {
				passed++
				return nil
			})
			if want := strings.Count(text, ",") + 1; err != nil || passed != want {
				t.Errorf("%d of %d events passed: %v", passed, want, err)
			}
		})
	}
}

func TestTheCheckerNamesTheClauseThatTheLastEventBreaks(t *testing.T) {
	for text, clause := range map[string]int{
		"nonsense":                     1,
		"synced, added":                1,
		"synced, added a=1, added a=2": 1,
		"synced, modified a=2":         1,
		"synced, added a=1, deleted a=1, deleted a=1": 1,
		"synced, added a=1 from=x, detached from=x":   1,
		"added a=1":                                     3,
		"synced, added a=1 ..., added b=1":              3,
		"added a=1 at=1 ..., synced at=2":               3,
		"synced, added a, added b ..., deleted a ...":   3,
		"synced, added a=1 uid=u, added a=1 uid=v":      4,
		"synced, added a uid=u, modified a=2 uid=v":     4,
		"synced, added a uid=u, deleted a uid=v":        4,
		"synced, added a uid=u, skipped a uid=v":        4,
		"synced, added a=1, modified a=1 old=1":         5,
		"synced, added a=1, modified a=3 old=2":         5,
		"synced, added a=1, deleted a=2":                6,
		"synced, added a=1, deleted a=1 unexplained":    6,
		"synced unexplained":                            7,
		"stale unexplained":                             7,
		"synced a":                                      7,
		"progress":                                      7,
		"synced, stale, progress":                       7,
		"stale from=x, stale from=y, synced from=x":     7,
		"synced, unskipped a":                           8,
		"synced, skipped a from=x, detached from=x":     8,
		"synced, skipped a unexplained":                 8,
		"added a=1 ..., synced ..., added b=secret ...": 9,
	} {
		t.Run(text, func(t *testing.T) {
			passed := 0
			err := sourcetest.Check(script(text)).Each(t.Context(), func(stream.Event[string]) error {
				passed++
				return nil
			})
			violation, ok := errors.AsType[*sourcetest.Violation](err)
			if !ok || violation.Clause != clause || !strings.HasPrefix(err.Error(), fmt.Sprintf("clause %d (", clause)) {
				t.Fatalf("got %v, want a violation of clause %d", err, clause)
			}
			if want := strings.Count(text, ","); passed != want || strings.Contains(err.Error(), "secret") {
				t.Errorf("%d events passed, want %d and an error with no state: %v", passed, want, err)
			}
		})
	}
}

func TestOnlyAFailureMayEndAStreamInsideABatch(t *testing.T) {
	ignore := func(stream.Event[string]) error { return nil }
	unfinished := script("added a=1 ...")
	err := sourcetest.Check(unfinished).Each(t.Context(), ignore)
	if violation, ok := errors.AsType[*sourcetest.Violation](err); !ok || violation.Clause != 3 {
		t.Errorf("got %v, want a violation of clause 3", err)
	}
	failing := func(ctx context.Context, out chan<- stream.Event[string]) error {
		return errors.Join(unfinished(ctx, out), errLost)
	}
	if err := sourcetest.Check(failing).Each(t.Context(), ignore); !errors.Is(err, errLost) {
		t.Errorf("got %v, want the pipeline's own error", err)
	}
}

func TestTheCheckerWantsTheHealthOnEveryEvent(t *testing.T) {
	var checker sourcetest.Checker[string]
	err := cmp.Or(checker.Next(parse([]string{"synced"})), checker.Next(parse([]string{"added", "a=1"})))
	if violation, ok := errors.AsType[*sourcetest.Violation](err); !ok || violation.Clause != 7 {
		t.Errorf("got %v, want a violation of clause 7", err)
	}
}
