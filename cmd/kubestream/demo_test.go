package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestTheDemoPlaysARollingUpdateThroughAnOutage(t *testing.T) {
	t.Parallel()
	text := start(t, "demo").exits(exitOK).out.String()
	got := strings.Join(regexp.MustCompile(`ADDED|DELETED|SYNCED|STALE|v\d-\w|missed`).FindAllString(text, -1), " ")
	got = regexp.MustCompile(`(STALE )+`).ReplaceAllString(got, "STALE ")
	const want = "ADDED v1-a ADDED v1-b ADDED v1-c SYNCED ADDED v2-a DELETED v1-a STALE DELETED v1-b missed ADDED v2-b SYNCED ADDED v2-c DELETED v1-c"
	if got != want {
		t.Errorf("got %s from:\n%s", got, text)
	}
}
