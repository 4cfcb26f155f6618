// Package compat runs the command against other servers than the one that CI has: older
// releases of Kubernetes, and each behind nginx. Its tests are opt-in. Run them with `make compat`.
package compat
