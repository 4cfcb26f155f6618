// Package paging follows the continue tokens of a list.
package paging

import (
	"errors"
	"fmt"
	"hash/maphash"
)

// mostPages is 50 million objects at the default page size.
const mostPages = 100_000

// ErrEndless is the error of a list whose continue tokens would never end.
var ErrEndless = errors.New("the list does not end")

// All calls page with each continue token in turn, starting with the empty one.
// Page returns its cursor and the next token. All returns the cursor of the first page.
func All(page func(token string) (cursor, next string, err error)) (string, error) {
	cursor, token, err := page("")
	seed, seen := maphash.MakeSeed(), map[uint64]bool{}
	for err == nil && token != "" {
		hash := maphash.String(seed, token)
		switch {
		case seen[hash]:
			return "", fmt.Errorf("%w: the server gave the same continue token twice", ErrEndless)
		case len(seen) >= mostPages:
			return "", fmt.Errorf("%w: it has more than %d pages", ErrEndless, mostPages)
		}
		seen[hash] = true
		_, token, err = page(token)
	}
	return cursor, err
}
