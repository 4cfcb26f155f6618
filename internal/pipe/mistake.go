package pipe

import "errors"

// NotNil panics if an argument of the named function is nil. Left until the pipeline
// runs, the panic would come on a goroutine whose stack does not show the faulty call.
func NotNil(function string, isNil bool) {
	if isNil {
		panic(function + ": an argument is nil")
	}
}

// ErrMistake matches, with errors.Is, every error that running the pipeline again cannot mend: stages
// that cannot work together, a wrong option, a type that does not fit, or a request that the server finds malformed.
var ErrMistake = errors.New("a mistake in the program")

// IsMistake reports whether err is a mistake. Whatever runs a failed pipeline again asks this first.
func IsMistake(err error) bool { return errors.Is(err, ErrMistake) }

// Mistake returns a mistake with this text.
func Mistake(text string) error { return AsMistake(errors.New(text)) }

// AsMistake marks err as a mistake, and keeps its text. It returns nil for nil.
func AsMistake(err error) error {
	if err == nil {
		return nil
	}
	return mistake{err}
}

type mistake struct{ error }

func (m mistake) Unwrap() error      { return m.error }
func (mistake) Is(target error) bool { return target == ErrMistake }
