// Package must ends a test, an example or a benchmark at an error that it does not expect.
package must

import "testing"

// OK fails the test at once if err is not nil.
func OK(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Get returns value. It panics if err is not nil.
func Get[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
