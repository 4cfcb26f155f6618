// Package sourcetest tests backends and stages against kubestream's contract.
//
// [Run] is the suite that every backend passes. [Check] wraps any pipeline, and
// fails it at the first event that breaks the contract; [Checker] does the same for
// events that come from elsewhere. The clauses are numbered as in docs/guarantees.md.
package sourcetest
