//go:build unix

package bench_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// BenchmarkSize weighs two stripped programs that follow ready pods.
func BenchmarkSize(b *testing.B) {
	compare(b, []contestant{informer, ours}, func(tb testing.TB, c contestant) figures {
		program := filepath.Join(tb.TempDir(), c.name)
		output, err := exec.CommandContext(tb.Context(), "go", "build", "-ldflags=-s -w", "-o", program, "./internal/size/"+c.name).CombinedOutput()
		if err != nil {
			tb.Fatalf("%v\n%s", err, output)
		}
		info, err := os.Stat(program)
		check(tb, err)
		return figures{"size-B": float64(info.Size())}
	})
}
