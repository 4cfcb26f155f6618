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

var errMalformed = fmt.Errorf("%w: it is not JSON of the expected form", ErrDamaged)

// contents is what a checkpoint holds, as far as it has the type T.
type contents[T any] struct {
	settled[T]
	unfinished [][]stream.Event[T]
	tables     map[string]*table[T]
	unread     map[string]string // the other tables, with the names of their types

	lines  int
	legacy bool // it has an earlier format
	torn   bool // a crash has interrupted its last save

	owner   *about // nil if only the tables are wanted
	decode  func(uid string, state []byte) (T, error)
	current *table[T] // the one that rows belong to; nil if it has another type
	toApply int       // how many of the remaining events are finished
	latest  *stream.View[T]
}

// read loads a checkpoint. It keeps one line in memory at a time, so it has to read the checksums first.
func read[T any](from medium, owner *about) (*contents[T], error) {
	data, err := from.open()
	if err != nil {
		return nil, err
	}
	defer data.Close()
	c := &contents[T]{owner: owner, decode: newStateDecoder[T](), tables: map[string]*table[T]{}, unread: map[string]string{}}

	var version int
	if _, err := fmt.Fscanf(io.LimitReader(data, 100), signature+" %d", &version); err != nil {
		return nil, fmt.Errorf("%w: it does not start with the header of a kubestream checkpoint", ErrDamaged)
	}
	if _, err := data.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	switch version {
	case 1, 2:
		return c, c.readLegacy(data, version)
	case formatVersion:
	default:
		return nil, fmt.Errorf("%w: its format is version %d, and this release reads only 1 to %d", ErrMismatch, version, formatVersion)
	}

	if err := c.verify(data); err != nil {
		return nil, err
	}
	if _, err := data.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	lines := scanLines(data)
	for n := 0; n < c.lines && lines.Scan(); n++ {
		word, rest, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		head, state, _ := bytes.Cut(rest, []byte("\t"))
		if n == 0 || string(word) == endLine {
			continue
		}
		if (n == 1) != (string(word) == aboutLine) {
			return nil, errMalformed
		}
		if err := c.apply(string(word), head, bytes.TrimSuffix(state, []byte("\n"))); err != nil {
			return nil, err
		}
	}
	if c.inBatch() {
		return nil, errMalformed
	}
	return c, lines.Err()
}

// scanLines yields each line with its newline.
func scanLines(data io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(data)
	lines.Buffer(make([]byte, 64<<10), min(maxFile, math.MaxInt))
	lines.Split(func(data []byte, atEnd bool) (int, []byte, error) {
		if n := bytes.IndexByte(data, '\n') + 1; n > 0 {
			return n, data[:n], nil
		} else if atEnd && len(data) > 0 {
			return len(data), data, nil
		}
		return 0, nil, nil
	})
	return lines
}

// verify checks the checksums, and counts the lines and the finished events of the complete saves.
func (c *contents[T]) verify(data io.Reader) error {
	var (
		sum       = sha256.New()
		n, events int
		wrong     bool
	)
	lines := scanLines(data)
	for ; lines.Scan(); c.torn = n > c.lines {
		if n++; wrong {
			return fmt.Errorf("%w: the checksum in line %d is wrong", ErrDamaged, n-1)
		}
		line := lines.Bytes()
		word, rest, _ := bytes.Cut(line, []byte(" "))
		if string(word) != endLine {
			if sum.Write(line); eventTypes[string(word)] != 0 {
				events++
			}
			continue
		}
		count, saved, _ := bytes.Cut(rest, []byte(" "))
		sum.Write(line[:len(line)-len(saved)])
		unfinished, err := strconv.Atoi(string(count))
		if wrong = err != nil || string(saved) != hex.EncodeToString(sum.Sum(nil))+"\n"; !wrong {
			c.lines, c.toApply = n, events-unfinished
			sum.Reset()
		}
	}
	if err := lines.Err(); err != nil || c.lines > 0 {
		return err
	}
	return fmt.Errorf("%w: it is cut short, or its checksum is wrong", ErrDamaged)
}

var (
	eventTypes = byName(stream.Added, stream.Modified, stream.Deleted, stream.Progress)
	causes     = byName(stream.Removed, stream.Missed, stream.Replaced, stream.Filtered, stream.Detached, stream.Reset)
)

func byName[V fmt.Stringer](values ...V) map[string]V {
	named := map[string]V{}
	for _, value := range values {
		named[value.String()] = value
	}
	return named
}

func (c *contents[T]) apply(word string, head, state []byte) error {
	switch word {
	case aboutLine:
		var saved about
		if json.Unmarshal(head, &saved) != nil {
			return errMalformed
		}
		return c.checkOwner(saved)
	case tableLine:
		var saved tableHead
		if json.Unmarshal(head, &saved) != nil {
			return errMalformed
		}
		c.beginTable(saved)
		return nil
	}
	var r record
	if json.Unmarshal(head, &r) != nil {
		return errMalformed
	}
	switch word {
	case putLine:
		if c.current != nil {
			object, err := c.decode(r.UID, state)
			c.current.unreadable = c.current.unreadable || err != nil
			c.current.rows.Apply(stream.Event[T]{Type: stream.Added, Key: r.key(), UID: r.UID, Object: object})
		}
	case removeLine:
		if c.current != nil {
			c.current.rows.Apply(stream.Event[T]{Type: stream.Deleted, Key: r.key()})
		}
	case dropLine:
		delete(c.tables, r.Origin)
		delete(c.unread, r.Origin)
	default:
		return c.applyEvent(eventTypes[word], r, state)
	}
	return nil
}

func (c *contents[T]) checkOwner(saved about) error {
	switch {
	case c.owner == nil:
	case !sameTypeName(saved.Type, c.owner.Type):
		return fmt.Errorf("%w: it holds states of the type %q, not %q", ErrMismatch, saved.Type, c.owner.Type)
	case saved.Label != c.owner.Label:
		return fmt.Errorf("%w: it was saved with the label %q, not %q", ErrMismatch, saved.Label, c.owner.Label)
	}
	return nil
}

func (c *contents[T]) beginTable(head tableHead) {
	if !sameTypeName(head.Type, typeName[T]()) {
		delete(c.tables, head.Origin)
		c.current, c.unread[head.Origin] = nil, head.Type
		return
	}
	delete(c.unread, head.Origin)
	if c.current = c.tables[head.Origin]; c.current == nil || head.Whole {
		c.current = &table[T]{origin: head.Origin}
		c.tables[head.Origin] = c.current
	}
	c.current.identity, c.current.resumable = head.identity, head.Cursor != ""
	c.current.rows.Apply(stream.Event[T]{Type: stream.Progress, Cursor: head.Cursor})
}

func (c *contents[T]) applyEvent(kind stream.Type, r record, state []byte) error {
	if kind == 0 {
		return errMalformed
	}
	if c.owner == nil {
		return nil
	}
	ev := stream.Event[T]{Type: kind, Cause: causes[r.Cause], Continues: r.Continues, Key: r.key(), UID: r.UID, Cursor: r.Cursor}
	switch t := c.tables[r.Origin]; {
	case kind == stream.Progress:
	case !r.AsPut:
		ev.Object, _ = c.decode(r.UID, state) // of a state whose type has changed, this keeps the fields that still fit
	case t != nil:
		ev.Object, _ = t.rows.Get(stream.Key{Namespace: r.Namespace, Name: r.Name})
	default:
		return errMalformed
	}
	if c.toApply--; c.toApply >= 0 {
		c.finish(&ev)
		return nil
	}

	// The event will be delivered again, so it needs the state that came before it.
	if c.latest == nil {
		c.latest = c.view.Clone()
	}
	before, known := c.latest.Get(ev.Key)
	switch {
	case kind.IsChange() && known == (kind == stream.Added):
		return fmt.Errorf("%w: the event %q does not follow from those before it", ErrDamaged, ev.String())
	case kind == stream.Modified:
		ev.Old = before
	case kind == stream.Deleted:
		ev.Object, ev.Final = before, ev.Object
	}
	c.latest.Apply(ev)
	if !c.inBatch() {
		c.unfinished = append(c.unfinished, nil)
	}
	batch := &c.unfinished[len(c.unfinished)-1]
	*batch = append(*batch, ev)
	return nil
}

func (c *contents[T]) inBatch() bool {
	return len(c.unfinished) > 0 && lastOf(c.unfinished[len(c.unfinished)-1]).Continues
}

// giveTables hands over the wanted tables. It leaves out those that could not be saved again as they are.
func (c *contents[T]) giveTables(to *tables, wanted func(origin string) bool) {
	layout := layoutOf[T]()
	for origin, t := range c.tables {
		if wanted(origin) && t.resumable && !t.unreadable && t.identity.Layout == layout {
			t.owner, to.byOrigin[origin] = to, t
			t.markSaved()
		}
		delete(to.unread, origin)
	}
}
