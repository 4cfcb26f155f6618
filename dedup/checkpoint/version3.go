package checkpoint

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strconv"

	"github.com/kubestream/kubestream/stream"
)

// Version 3 is text. After the line "kubestream-checkpoint 3" come one or more saves, each a run of lines.
// A line has a word, a JSON object, and perhaps a tab and a state in JSON.
//
//	about    {"type":"pod.Summary"}                        only in the first save
//	table    {"origin":"east","query":"…","cursor":"812"}  a source; the next two change it
//	put      {"name":"web-0","uid":"…"}  STATE
//	remove   {"name":"web-1"}
//	drop     {"origin":"west"}                             that source has gone
//	added    {"origin":"east","name":"web-0","asPut":true} an event of the reader; these add up to its view
//	modified, deleted, progress                            likewise
//	end UNFINISHED CHECKSUM
//
// UNFINISHED is how many of the latest events the reader may not have finished. CHECKSUM is the SHA-256 of all
// that lies between it and the save before. If the last of several saves is incomplete, a crash has interrupted it.
func readVersion3(data *io.SectionReader) (*index, error) {
	x := newIndex(3)
	if err := verifyVersion3(x, data); err != nil {
		return nil, err
	}
	lines := scanLines(io.NewSectionReader(data, 0, x.whole.size))
	lines.Scan()
	end := int64(len(lines.Bytes()))
	for first := true; lines.Scan(); first = false {
		end += int64(len(lines.Bytes()))
		word, rest, _ := bytes.Cut(bytes.TrimSuffix(lines.Bytes(), []byte("\n")), []byte(" "))
		if first != (string(word) == "about") {
			return nil, errMalformed
		}
		if err := applyLine(x, string(word), rest, end-1); err != nil {
			return nil, err
		}
	}
	return x, lines.Err()
}

// scanLines yields each line with its newline.
func scanLines(data *io.SectionReader) *bufio.Scanner {
	lines := bufio.NewScanner(io.NewSectionReader(data, 0, data.Size()))
	lines.Buffer(make([]byte, min(data.Size(), readBufferSize)), min(maxFile, math.MaxInt))
	lines.Split(func(data []byte, atEnd bool) (int, []byte, error) {
		n := bytes.IndexByte(data, '\n') + 1
		if n == 0 && atEnd {
			n = len(data)
		}
		if n == 0 {
			return 0, nil, nil
		}
		return n, data[:n], nil
	})
	return lines
}

// verifyVersion3 checks the checksums, and notes where the whole saves end.
func verifyVersion3(x *index, data *io.SectionReader) error {
	var (
		sum   = sha256.New()
		read  extent
		wrong bool
	)
	lines := scanLines(data)
	for lines.Scan() {
		if wrong {
			return fmt.Errorf("%w: the checksum in line %d is wrong", ErrDamaged, read.records)
		}
		line := lines.Bytes()
		read = extent{read.size + int64(len(line)), read.records + 1}
		rest, isEnd := bytes.CutPrefix(line, []byte("end "))
		if !isEnd {
			sum.Write(line)
			continue
		}
		_, saved, _ := bytes.Cut(rest, []byte(" "))
		sum.Write(line[:len(line)-len(saved)])
		wrong = string(saved) != hex.EncodeToString(sum.Sum(nil))+"\n"
		if wrong {
			continue
		}
		sum.Reset()
		x.whole = read
		if x.firstEnd == 0 {
			x.firstEnd = read.size
		}
	}
	if err := lines.Err(); err != nil || x.firstEnd > 0 {
		return err
	}
	return errChecksum
}

var kindsOfLines = map[string]recordKind{
	"put": sourcePutRecord, "remove": sourceDelRecord, "drop": sourceDropRecord,
	"added": queueRecord, "modified": queueRecord, "deleted": queueRecord, "progress": queueRecord,
}

// applyLine applies a line whose text ends at the given offset.
func applyLine(x *index, word string, rest []byte, end int64) error {
	switch word {
	case "about":
		return x.applyJSON(aboutRecord, rest)
	case "table":
		return x.applyJSON(sourceRecord, rest)
	case "end":
		count, _, _ := bytes.Cut(rest, []byte(" "))
		unfinished, err := strconv.Atoi(string(count))
		if err != nil {
			return errMalformed
		}
		return x.finish(len(x.queue) - unfinished)
	}

	head, state, hasState := bytes.Cut(rest, []byte("\t"))
	var line struct {
		Origin, Namespace, Name, UID, Cursor, Cause string
		Continues, AsPut                            bool
	}
	if json.Unmarshal(head, &line) != nil {
		return errMalformed
	}
	r := record{
		key: stream.Key{Origin: line.Origin, Namespace: line.Namespace, Name: line.Name}, uid: line.UID,
		cursor: line.Cursor, eventType: word, cause: line.Cause, continues: line.Continues,
	}
	if line.AsPut {
		r.encoding = sameAsSource
	} else if hasState {
		r.encoding = asJSON
	}
	return x.apply(kindsOfLines[word], &r, end-int64(len(state)), len(state))
}
