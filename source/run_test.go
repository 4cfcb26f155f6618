package source_test

import (
	"context"
	"strings"
	"testing"

	"github.com/kubestream/kubestream/source"
)

// A stream that loses Compare and Head cannot notice a restore, and reports a wrong view as synced.
func TestDeclaringOneAbilityKeepsTheOthers(t *testing.T) {
	var run source.Run
	headOf := func(cursor string) func(context.Context, string) (string, error) {
		return func(context.Context, string) (string, error) { return cursor, nil }
	}
	run.Use(source.Abilities{Name: "flags", Head: headOf("old"), Compare: func(a, b string) (int, error) { return strings.Compare(a, b), nil }})
	run.Use(source.Abilities{Failed: func(error) {}})
	run.Use(source.Abilities{Head: headOf("new")})

	has := run.Abilities()
	if has.Name != "flags" || has.Compare == nil || has.Failed == nil {
		t.Fatalf("an ability was lost: %+v", has)
	}
	if head, _ := has.Head(t.Context(), ""); head != "new" {
		t.Errorf("the head is %q", head)
	}
}
