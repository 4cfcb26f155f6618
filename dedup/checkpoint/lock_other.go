//go:build !windows && (!unix || solaris || aix)

package checkpoint

// lockFile does nothing, because package syscall has no Flock on this system.
func lockFile(string) (unlock func(), err error) { return func() {}, nil }
