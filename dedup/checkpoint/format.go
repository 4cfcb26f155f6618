package checkpoint

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/kubestream/kubestream/stream"
)

// A checkpoint starts with the line "kubestream-checkpoint 4". One or more saves follow, and each adds to those
// before it. A save is a run of records, of which the last has the kind end. Numbers are little-endian.
//
//	record  kind (1 byte), size of the head (4), size of the body (4), head, body
//	head    empty, or the fields of the type record: see appendHead
//	body    a state, or the JSON of what the kind names
//
// The body of end is the size of the whole save (8 bytes), and the CRC-32C of the save up to there (4).
// If the last of several saves is incomplete, a crash has interrupted it, and it does not count.
//
// Every later release must read every version. version1.go and version3.go read the earlier ones, and testdata has files of each.
const (
	signature     = "kubestream-checkpoint"
	formatVersion = 4

	prefixSize  = 1 + 4 + 4
	endBodySize = 8 + 4
	endSize     = prefixSize + endBodySize
)

var checksumTable = crc32.MakeTable(crc32.Castagnoli)

type recordKind byte

const (
	aboutRecord    recordKind = 'A' // the type about; only at the start of the first save
	baselineRecord recordKind = 'B' // the type baseline

	sourceRecord     recordKind = 'S' // the type sourceHead; the next two kinds change that source
	sourcePutRecord  recordKind = 'p'
	sourceDelRecord  recordKind = 'd'
	sourceDropRecord recordKind = 'X' // the source of this origin has gone

	queueRecord  recordKind = 'Q' // an event that joins the queue for the reader
	finishRecord recordKind = 'F' // the number of events that leave the queue, and change the view
	viewRecord   recordKind = 'V' // an event that changes the view at once

	endRecord recordKind = 'E'
)

// A stateEncoding says how a record holds its state.
type stateEncoding byte

const (
	noState      stateEncoding = 0
	asJSON       stateEncoding = 'j'
	asProtobuf   stateEncoding = 'p'
	sameAsSource stateEncoding = 's' // it is the state that the origin's source has for this key
)

// about says whose view this is.
type about struct {
	Type  string `json:"type"`
	Label string `json:"label,omitempty"`
}

type sourceHead struct {
	Origin string `json:"origin,omitempty"`
	identity

	// Cursor is empty if the source cannot resume.
	Cursor string `json:"cursor,omitempty"`

	// Whole is true if the source starts anew with this save.
	Whole bool `json:"whole,omitempty"`
}

// A record is an object of a source, or an event, without its state.
type record struct {
	encoding    stateEncoding
	continues   bool
	key         stream.Key
	uid, cursor string

	// These are names, so that the numbers of the constants may change.
	eventType, cause string

	// Protobuf leaves these out of an object.
	apiVersion, kind string
}

func (r *record) texts() [9]*string {
	return [...]*string{&r.key.Origin, &r.key.Namespace, &r.key.Name, &r.uid, &r.cursor, &r.eventType, &r.cause, &r.apiVersion, &r.kind}
}

// appendHead appends the encoding, a byte for continues, and then each text after its length as a varint.
func (r *record) appendHead(to []byte) []byte {
	continues := byte(0)
	if r.continues {
		continues = 1
	}
	to = append(to, byte(r.encoding), continues)
	for _, text := range r.texts() {
		to = binary.AppendUvarint(to, uint64(len(*text)))
		to = append(to, *text...)
	}
	return to
}

// parseHead reads what appendHead has written, and reports whether it is well-formed.
func (r *record) parseHead(head []byte) bool {
	if len(head) < 2 {
		return false
	}
	r.encoding, r.continues = stateEncoding(head[0]), head[1] == 1
	all := string(head) // one allocation for all the texts
	at := 2
	for _, text := range r.texts() {
		length, n := binary.Uvarint(head[at:])
		if n <= 0 || length > uint64(len(head)-at-n) {
			return false
		}
		start := at + n
		at = start + int(length)
		*text = all[start:at]
	}
	return at == len(head)
}
