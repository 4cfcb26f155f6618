// Package option reads the optional last argument of the calls that most programs make.
package option

import (
	"fmt"

	"github.com/kubestream/kubestream/internal/pipe"
)

// One returns the options that were given, or the zero value. Several values are an error,
// since choosing one of them would silently drop the settings of the others.
func One[T any](given []T) (opts T, err error) {
	if len(given) > 1 {
		return opts, pipe.Mistake(fmt.Sprintf("%d values of %T were given: put all settings in one", len(given), opts))
	}
	if len(given) == 1 {
		opts = given[0]
	}
	return opts, nil
}
