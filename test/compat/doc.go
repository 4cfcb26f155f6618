// Package compat runs the command and the library against other servers than the one that CI has:
// other releases of Kubernetes, and each behind nginx. Its tests are opt-in. Run them with `make compat`.
package compat
