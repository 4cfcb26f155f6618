// Package fleet tests that one broken namespace or cluster never stops the others,
// from the front door through every stage. It has only tests.
package fleet
