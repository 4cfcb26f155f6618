package pipe

// NotNil panics if an argument of the named function is nil. Left until the pipeline
// runs, the panic would come on a goroutine whose stack does not show the faulty call.
func NotNil(function string, isNil bool) {
	if isNil {
		panic(function + ": an argument is nil")
	}
}

// A Mistake is an error in how a pipeline was put together. Running the pipeline again cannot help.
type Mistake string

func (m Mistake) Error() string { return string(m) }
