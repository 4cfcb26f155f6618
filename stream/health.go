package stream

import (
	"encoding/json"
	"errors"
)

// Health says whether a view can be trusted. After a merge it also has the health of each
// member: see [Health.For]. To change a Health in a stage, copy it and set the field.
type Health struct {
	// Synced is true once every input has delivered its first list.
	Synced bool

	// Err is the reason why an input is stale. It is nil if no input is stale.
	Err error

	parts *parts // nil without a merge
}

// OK reports whether the view is complete and is following the server.
func (h Health) OK() bool { return h.Synced && h.Err == nil }

// String returns "ok", "not synced" or "stale", with the reason if there is one.
func (h Health) String() string {
	switch {
	case h.OK():
		return "ok"
	case h.Err == nil:
		return "not synced"
	case h.Synced:
		return "stale: " + h.Err.Error()
	}
	return "not synced: " + h.Err.Error()
}

// like reports whether two healths are the same apart from the reason. A new reason comes with a Stale event anyway.
func (h Health) like(other Health) bool {
	return h.Synced == other.Synced && (h.Err == nil) == (other.Err == nil) && h.parts == other.parts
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
