//go:build newest

package bench

// This file is never compiled. Its imports make go.mod require the newest releases of modules
// that the benchmarks do not use, so that go.work selects them and the tests run on them too.
import (
	_ "github.com/spf13/cobra"
	_ "google.golang.org/grpc"
)
