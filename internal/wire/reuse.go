package wire

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"hash/maphash"
	"maps"
	"reflect"
	"sync"
	"unsafe"
	"weak"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Most updates leave most of an object as it was. This file lets a new version take its large
// parts from an earlier one that is still in memory, so they are neither decoded nor compared again.
//
// A part is recognised by a digest of its bytes, since keeping those would cost a third more
// memory. It is found through a weak pointer, so nothing here keeps an object alive.

type partKind byte

const (
	notAPart partKind = iota
	specPart
	statusPart
	fieldsPart // the field set in one entry of managedFields, which other objects may have too
)

const (
	// shortestReused is the size on the wire below which decoding a spec or a status is cheaper than looking up.
	shortestReused = 128

	// fieldsDepth is the depth of metadata.managedFields[].fieldsV1 in JSON.
	fieldsDepth = 4
)

var partNames = [fieldsPart]string{specPart: "spec", statusPart: "status"}

func partKindOf(name string, t reflect.Type) partKind {
	switch {
	case name == "spec":
		return specPart
	case name == "status":
		return statusPart
	case name == "fieldsV1" && (t == untypedType || t.Kind() == reflect.Pointer && t.Elem() == fieldsType):
		return fieldsPart
	default:
		return notAPart
	}
}

// A digest is the GMAC of a part, under a random key that never leaves the process. Whatever two
// different parts within [MaxFrame] are, the chance that they have the same digest is below 2^-100.
// It is several times faster than SHA-256.
type digest [16]byte

// digester returns nil if Go is restricted to FIPS 140, which forbids this use. Parts are then not reused.
var digester = sync.OnceValue(func() cipher.AEAD {
	key := make([]byte, aes.BlockSize)
	rand.Read(key)
	block, _ := aes.NewCipher(key) // it fails only for a key of another size
	gcm, _ := cipher.NewGCM(block)
	return gcm
})

// digestNonce can be constant, since no digest is ever shown.
var digestNonce [12]byte

// liveParts finds the parts that were decoded with one plan, as long as something else keeps them.
type liveParts struct {
	mu     sync.Mutex
	shards [16]struct { // so that no sweep takes long
		places  map[digest]weak.Pointer[byte]
		sweepAt int
	}
}

func (l *liveParts) find(id digest) unsafe.Pointer {
	l.mu.Lock()
	defer l.mu.Unlock()
	return unsafe.Pointer(l.shards[int(id[0])%len(l.shards)].places[id].Value())
}

func (l *liveParts) add(id digest, place unsafe.Pointer) {
	const fewestSwept = 16
	if place == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	shard := &l.shards[int(id[0])%len(l.shards)]
	if shard.places == nil {
		shard.places = map[digest]weak.Pointer[byte]{}
	}
	if len(shard.places) >= shard.sweepAt {
		maps.DeleteFunc(shard.places, func(_ digest, place weak.Pointer[byte]) bool { return place.Value() == nil })
		shard.sweepAt = max(fewestSwept, 2*len(shard.places))
	}
	shard.places[id] = weak.Make((*byte)(place))
}

// reuser is a decoder's state for reusing parts.
type reuser struct {
	live  *liveParts // nil if nothing may be shared
	owner string     // the UID of the object, if its spec and status may be reused
	tag   []byte     // for digest

	// The spec and the status are offered only once their object is complete and will not change.
	offers [fieldsPart]offer
}

type offer struct {
	id     digest
	part   reflect.Value // invalid if there is none
	reused bool
}

// reuses reports whether a field of this name is that part, and not a namesake further down.
func (r *reuser) reuses(kind partKind, depth int) bool {
	return r.live != nil && digester() != nil && (kind == fieldsPart && depth <= fieldsDepth || depth == 1 && r.owner != "")
}

func (r *reuser) digest(kind partKind, t reflect.Type, encoded []byte) digest {
	r.tag = digester().Seal(r.tag[:0], digestNonce[:], nil, encoded)
	// This adds where the part belongs. Two owners with one hash would only share an equal part.
	id, order := digest(r.tag), binary.LittleEndian
	id[8], id[9] = id[8]^byte(kind), id[9]^byte(t.Kind())
	if kind != fieldsPart {
		order.PutUint64(id[:], order.Uint64(id[:])^maphash.String(internSeed, r.owner))
	}
	return id
}

// shareWithSiblings leaves out the parts that came from an earlier version, since those were shared then.
func (d *Decoder) shareWithSiblings(root reflect.Value) {
	object, ok := reflect.TypeAssert[metav1.Object](root)
	if !ok || d.plan.siblings == nil {
		return
	}
	settled := append(make([]string, 0, 3), "metadata") // whose field sets are shared as they are decoded
	for kind, offer := range d.offers {
		if offer.reused {
			settled = append(settled, partNames[kind])
		}
	}
	d.lists.follow(func() { d.plan.siblings.Share(object, settled...) })
}

// offerParts lets the next version of a complete object find its spec and its status.
func (r *reuser) offerParts(object reflect.Value) {
	for kind, offer := range r.offers {
		part := offer.part
		if part.IsValid() && object.Type() == untypedType { // the member may have been replaced by a sibling's
			part = reflect.ValueOf(object.Interface().(map[string]any)[partNames[kind]])
		}
		if part.IsValid() && part.Type() == offer.part.Type() {
			r.live.add(offer.id, placeOf(part))
		}
	}
}

// A pointer or a map is one word, which leads to the part wherever it is used. Any
// other part is inside its object, so it moves with each version.
func isReference(part reflect.Value) bool {
	return part.Kind() == reflect.Pointer || part.Kind() == reflect.Map
}

func placeOf(part reflect.Value) unsafe.Pointer {
	if isReference(part) {
		return part.UnsafePointer()
	}
	return unsafe.Pointer(part.UnsafeAddr())
}

// reuse fills dst with the live part that was decoded from the same bytes, or else calls decode.
func (d *Decoder) reuse(kind partKind, encoded []byte, dst reflect.Value, decode func() error) error {
	// A field that comes twice would be merged, and that must not write to a part of another object.
	dst.SetZero()
	if kind != fieldsPart {
		d.offers[kind] = offer{}
	}
	if len(encoded) < shortestShared || len(encoded) < shortestReused && kind != fieldsPart {
		return decode()
	}

	id := d.digest(kind, dst.Type(), encoded)
	found := d.live.find(id)
	switch {
	case found == nil:
		before := d.unsharable
		if err := decode(); err != nil || d.unsharable != before || d.json.err != nil {
			return err
		}
	case isReference(dst):
		*addressOf[unsafe.Pointer](dst) = found
	default:
		dst.Set(reflect.NewAt(dst.Type(), found).Elem())
	}

	if kind != fieldsPart {
		d.offers[kind] = offer{id, dst, found != nil}
	} else if found == nil {
		d.live.add(id, placeOf(dst))
	}
	return nil
}

func reusingProtobuf(kind partKind, decode decodeFunc) decodeFunc {
	return func(d *Decoder, s *scanner, dst reflect.Value) error {
		if !d.reuses(kind, d.depth) || s.wireType != protowire.BytesType {
			return decode(d, s, dst)
		}
		return d.reuse(kind, s.bytes(), dst, func() error { return decode(d, s, dst) })
	}
}

func reusingJSON(kind partKind, decode jsonFunc) jsonFunc {
	return func(d *Decoder, dst reflect.Value) error {
		if !d.reuses(kind, d.json.depth) {
			return decode(d, dst)
		}
		start := d.json.at
		return d.reuse(kind, d.json.skip(), dst, func() error {
			if d.json.err == nil {
				d.json.at = start
			}
			return decode(d, dst)
		})
	}
}
