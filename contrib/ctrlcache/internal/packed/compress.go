package packed

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/klauspost/compress/s2"

	"github.com/kubestream/kubestream/contrib/ctrlcache/internal/compact"
)

const (
	// A smaller object gains little from compression, and a larger one is too slow to read.
	smallestCompressed = 4 << 10
	largestCompressed  = 64 << 10

	// Reading a compressed object must copy its strings, which a deep copy does not. So an object is
	// compressed only if its other parts are this many times as large, as a pod's are and a node's are not.
	leastMutable = 2

	// An object is stored compressed only if it shrinks by this factor.
	leastShrinking = 3

	// An object that shrinks by this factor has a close relative in the dictionary.
	goodShrinking = 8

	// firstDictionaryAfter is the number of objects that make a dictionary worth its own memory.
	firstDictionaryAfter = 32

	// After mostMisses objects in a row that did not shrink, only one in mostMisses is tried.
	mostMisses = 16
)

// A compressor compresses each object with a dictionary that is made of earlier objects of the same kind.
//
// Objects that shrink badly are gathered as samples, and join the dictionary when it is next renewed. An
// old dictionary lives as long as an object that needs it, so the time between renewals doubles. That bounds their number.
type compressor struct {
	format  *format // with the present dictionary
	samples []byte  // for the next dictionary
	seen    int     // the number of objects of a size to be compressed
	renewAt int
	misses  int
}

// compress returns the data to store and its format, which is plain if the data is not compressed.
func (c *compressor) compress(data []byte, sizes compact.Sizes, plain *format) (string, *format) {
	if len(data) < smallestCompressed || len(data) > largestCompressed || sizes.Strings*leastMutable > sizes.Mutable {
		return string(data), plain
	}
	c.seen++
	if c.seen < firstDictionaryAfter || c.misses >= mostMisses && c.seen%mostMisses != 0 {
		return string(data), plain
	}
	if c.format == nil {
		c.samples = slices.Clone(data)
	}
	if c.seen >= c.renewAt && len(c.samples) > 0 {
		c.renew(plain)
	}

	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	*buffer = c.format.dictionary.Encode((*buffer)[:cap(*buffer)], data)
	if len(*buffer)*goodShrinking > len(data) && len(c.samples)+len(data) <= s2.MaxDictSize/4 {
		c.samples = append(c.samples, data...)
	}
	if len(*buffer)*leastShrinking > len(data) {
		c.misses++
		return string(data), plain
	}
	c.misses = 0
	return string(*buffer), c.format
}

// renew adds the samples to the dictionary. The oldest samples make room for them.
func (c *compressor) renew(plain *format) {
	var text []byte
	if c.format != nil {
		text = c.format.dictionary.text
	}
	text = slices.Concat(text[max(0, len(text)+len(c.samples)-s2.MaxDictSize):], c.samples)
	text = slices.Grow(text, 16) // s2 would otherwise copy it, to get this room
	c.format = &format{layout: plain.layout, dictionary: &dictionary{s2.MakeDict(text, nil), text}}
	c.samples, c.renewAt = nil, 2*c.seen
}

type dictionary struct {
	*s2.Dict
	text []byte
}

// decompress lends the bytes to use.
func (d *dictionary) decompress(data string, use func([]byte)) {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	var err error
	*buffer, err = d.Decode((*buffer)[:cap(*buffer)], unsafe.Slice(unsafe.StringData(data), len(data)))
	if err != nil {
		panic(fmt.Sprintf("ctrlcache: cannot read back an object that this process has packed: %v", err))
	}
	use(*buffer)
}
