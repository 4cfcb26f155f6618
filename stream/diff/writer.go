package diff

import (
	"encoding/json"
	"slices"
	"time"
)

// The server keeps an entry in metadata.managedFields for each writer of an object, with the fields that
// it owns and the second of its last write. A write takes the fields that it changes from all other
// entries. So the owner of a changed field is its writer, unless the server or a webhook made the change.

// A manager is one entry of the managed fields, in the old state or in the new.
type manager struct {
	managerID
	old bool

	// idle means that the entry's time has not moved, while another entry has a later one.
	idle bool
}

type managerID struct{ name, operation, subresource string }

// A claim is what one manager owns of one field.
type claim struct {
	*manager

	// fields has a member for each part that is owned: "f:NAME", "k:KEY" or "v:VALUE", and "." for the field itself.
	fields object

	// inherited means that the manager owns something around the field as a whole, such as an atomic list.
	inherited bool
}

func (c claim) ownsField() bool { return len(c.fields) == 0 || c.fields["."] != nil }

// claimsOn returns the claims on the whole object, in both states.
func claimsOn(old, now object) []claim {
	before, timesBefore := managersOf(old)
	after, times := managersOf(now)
	var latest time.Time
	for _, written := range times {
		if written.After(latest) {
			latest = written
		}
	}
	for _, c := range before {
		c.old = true
	}
	for _, c := range after {
		// A write through the scale subresource leaves no time.
		written := times[c.managerID]
		c.idle = !written.IsZero() && written.Before(latest) && written.Equal(timesBefore[c.managerID])
	}
	return append(before, after...)
}

func managersOf(o object) (claims []claim, times map[managerID]time.Time) {
	metadata, _ := o["metadata"].(object)
	entries, _ := metadata["managedFields"].([]any)
	times = map[managerID]time.Time{}
	for _, entry := range entries {
		members, _ := entry.(object)
		text := func(name string) string {
			value, _ := members[name].(string)
			return value
		}
		id := managerID{text("manager"), text("operation"), text("subresource")}
		if fields, _ := members["fieldsV1"].(object); len(fields) > 0 {
			claims = append(claims, claim{manager: &manager{managerID: id}, fields: fields})
		}
		// One writer has an entry for each API version that it has used.
		if written, err := time.Parse(time.RFC3339, text("time")); err == nil && written.After(times[id]) {
			times[id] = written
		}
	}
	return claims, times
}

// claimed returns the claims on f, or on any part of it.
func (f *field) claimed() []claim {
	if f.claimsKnown {
		return f.claims
	}
	f.claimsKnown = true
	step := ""
	for _, outer := range f.parent.claimed() {
		if len(outer.fields) == 0 {
			f.claims = append(f.claims, claim{manager: outer.manager, inherited: true})
			continue
		}
		if step == "" {
			step = f.managedStep()
		}
		if fields, ok := outer.fields[step].(object); ok {
			f.claims = append(f.claims, claim{manager: outer.manager, fields: fields})
		}
	}
	return f.claims
}

// managedStep spells f as the managed fields do within its parent. It is "?" for an element that they cannot name.
func (f *field) managedStep() string {
	if !f.inList {
		return "f:" + f.name
	}
	prefix, identity := "v:", f.value
	switch f.value.(type) {
	case []any:
		return "?"
	case object:
		key := object{}
		for _, name := range f.mergeKey {
			if value := scalarIn(f.value, name); value != nil {
				key[name] = value
			}
		}
		prefix, identity = "k:", key
	}
	text, err := json.Marshal(identity)
	if err != nil {
		return "?"
	}
	return prefix + string(text)
}

// writer returns the one manager that can have written f's new value, or "".
func (f *field) writer() string {
	claims := f.claimed()
	// An empty struct is owned in the same way as an atomic one, so a claim on the field itself comes first.
	direct := slices.ContainsFunc(claims, func(c claim) bool { return !c.old && !c.inherited })
	writer := ""
	for _, c := range claims {
		ownedBefore := func(earlier claim) bool { return earlier.old && earlier.managerID == c.managerID }
		switch {
		case c.old, !c.ownsField(), direct && c.inherited, c.idle && slices.ContainsFunc(claims, ownedBefore):
		case writer != "" && writer != c.name:
			return ""
		default:
			writer = c.name
		}
	}
	// The server makes up these two names, for fields whose writers it has never known or has forgotten.
	if writer == "before-first-apply" || writer == "ancient-changes" {
		return ""
	}
	return writer
}
