package call

// A Mark tells the reconnector more about a failure than its class does. Test for it with errors.Is.
type Mark string

// The marks.
const (
	// Overloaded marks an answer by which the server asks for fewer requests.
	Overloaded Mark = "the server is overloaded"
	// Unconfirmed marks a refusal from a server that may still be starting.
	Unconfirmed Mark = "the refusal may pass"
	// NoCredentials marks a request that was never sent, because the credential plugin failed.
	NoCredentials Mark = "the credential plugin failed"
	// SecondRequest marks an overloaded answer to the second request of an attempt.
	SecondRequest Mark = "the attempt made two requests"
	// Served marks the failure of a watch that had worked for a while.
	Served Mark = "the watch had worked"
)

func (m Mark) Error() string { return string(m) }

// On returns err with this mark. Its text stays the same.
func (m Mark) On(err error) error { return marked{err, m} }

type marked struct {
	error
	mark Mark
}

func (m marked) Unwrap() error        { return m.error }
func (m marked) Is(target error) bool { return target == error(m.mark) }
