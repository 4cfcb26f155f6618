package wire

import (
	"hash/maphash"
	"reflect"
	"slices"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
)

// The server lists objects by name, so the pods of one workload come one after another, with the
// same containers, volumes and tolerations. This file lets an object take such a list from the
// objects just before it. Comparing the bytes costs far less than decoding them.

const (
	// recentListSlots is room for the lists of a few objects.
	recentListSlots = 256

	// longestRecentList bounds the bytes that each slot keeps.
	longestRecentList = 16 << 10

	// listsBeforeSharing spares a quiet watch the table.
	listsBeforeSharing = 512
)

type listCache struct {
	slots []recentList
	seen  int
	added []addedList // by the present object
}

type addedList struct {
	slot  *recentList
	place *sliceHeader // in the object
}

type recentList struct {
	field   maphash.Seed // each field of each message has its own
	first   int          // the length of the first element, which encoded leaves out
	encoded []byte
	list    sliceHeader
	size    int64 // what decoding it took from the budget
}

// A sliceHeader is a slice of any type.
type sliceHeader struct {
	data             unsafe.Pointer //nolint:unused // it is copied and compared with the whole header
	length, capacity int
}

// slot returns nil until the decoder has seen enough lists.
func (c *listCache) slot(hash uint64) *recentList {
	if c.slots == nil {
		if c.seen++; c.seen < listsBeforeSharing {
			return nil
		}
		c.slots = make([]recentList, recentListSlots)
	}
	return &c.slots[hash%recentListSlots]
}

// follow calls share, which may replace lists of the present object by equal ones, and keeps those instead.
// Otherwise every later object would have to be compared in full, to make the same replacements.
func (c *listCache) follow(share func()) {
	c.added = slices.DeleteFunc(c.added, func(a addedList) bool { return a.slot.list != *a.place })
	share()
	for _, a := range c.added {
		a.slot.list = *a.place
	}
}

func (c *listCache) endObject() {
	clear(c.added)
	c.added = c.added[:0]
}

// sharedList makes appendOne, which decodes one element, reuse a recent list with the same bytes.
// Such a list has no spare room, so a field that comes again is appended to a copy.
func sharedList(appendOne decodeFunc) decodeFunc {
	field := maphash.MakeSeed()
	return func(d *Decoder, s *scanner, dst reflect.Value) error {
		list := addressOf[sliceHeader](dst)
		if d.live == nil || !d.plan.whole || list.capacity > 0 || s.wireType != protowire.BytesType || d.depth > deepestShared {
			return appendOne(d, s, dst)
		}
		_, end := s.run()
		first, encoded := s.at-s.from, s.data[s.from:end]
		if len(encoded) > longestRecentList {
			return appendOne(d, s, dst)
		}
		recent := d.lists.slot(maphash.Bytes(field, encoded))
		if recent == nil {
			return appendOne(d, s, dst)
		}
		if recent.field == field && recent.first == first && string(recent.encoded) == string(encoded) {
			*list, s.at = recent.list, end
			return d.spend(1, uintptr(recent.size)) // so that the limit does not depend on what came before
		}

		budget, unsharable := d.budget, d.unsharable
		for more := true; more; more = s.at < end && s.next() {
			if err := appendOne(d, s, dst); err != nil {
				return err
			}
		}
		if d.unsharable == unsharable && list.length == list.capacity {
			*recent = recentList{field, first, append(recent.encoded[:0], encoded...), *list, budget - d.budget}
			if len(d.lists.added) < recentListSlots {
				d.lists.added = append(d.lists.added, addedList{recent, list})
			}
		}
		return nil
	}
}
