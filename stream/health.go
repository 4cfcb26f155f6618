package stream

import (
	"encoding/json"
	"errors"
)

// Health says whether a view can be trusted.
type Health struct {
	// Synced is true once every input has delivered its first list.
	Synced bool

	// Err is the reason why an input is stale. It is nil if no input is stale.
	Err error
}

// OK reports whether the view is complete and is following the server.
func (h Health) OK() bool { return h.Synced && h.Err == nil }

// like reports whether two healths are the same apart from the reason. A new reason comes with a Stale event anyway.
func (h Health) like(other Health) bool {
	return h.Synced == other.Synced && (h.Err == nil) == (other.Err == nil)
}

type healthJSON struct {
	Synced bool
	Err    *string
}

// MarshalJSON writes Err as its text, or as null.
func (h Health) MarshalJSON() ([]byte, error) {
	data := healthJSON{Synced: h.Synced}
	if h.Err != nil {
		data.Err = new(h.Err.Error())
	}
	return json.Marshal(data)
}

// UnmarshalJSON reads what MarshalJSON writes. Of the error, only the text comes back.
func (h *Health) UnmarshalJSON(text []byte) error {
	var data healthJSON
	if err := json.Unmarshal(text, &data); err != nil {
		return err
	}
	if *h = (Health{Synced: data.Synced}); data.Err != nil {
		h.Err = errors.New(*data.Err)
	}
	return nil
}
