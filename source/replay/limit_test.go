//go:build !race

// The race detector would need half a minute for 32 MiB.

package replay_test

import (
	"bytes"
	"io"
	"strings"
	"testing"
)

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, bytes.Repeat([]byte("x"), len(p))), nil }

func TestAnEndlessEntryIsRefused(t *testing.T) {
	if _, err := play(io.MultiReader(strings.NewReader(`{"data":"`), endless{})); err == nil || !strings.Contains(err.Error(), "limit of 32 MiB") {
		t.Errorf("got %v", err)
	}
	if _, err := play(io.MultiReader(strings.NewReader("data: "), endless{})); err == nil || !strings.Contains(err.Error(), "limit of 128 MiB") {
		t.Errorf("got %v", err)
	}
}
