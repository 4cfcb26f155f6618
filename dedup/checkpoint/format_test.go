package checkpoint_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

// record is the type of the states in testdata. It must never change.
type record struct {
	Address netip.Addr `json:"address"`
	Weight  int64      `json:"weight"`
}

// recordServers are the servers that the files testdata/version-* were saved from.
func recordServers() recipe[record] {
	east, west := newServer[record](), newServer[record]()
	east.Put("prod", "a", record{netip.MustParseAddr("10.0.0.1"), math.MaxInt64})
	west.Put("", "b", record{netip.MustParseAddr("fd00::1"), 2})
	west.description = source.Description{Server: "https://two", Query: "nodes", Fingerprints: []string{"0123"}}
	return merged(map[string]source.Backend[record]{"east": east, "west": west})
}

func TestAFileOfEachVersionOpensWhole(t *testing.T) {
	for version, cause := range map[string]string{"1": "listed", "2": "listed", "3": "resumed", "4": "resumed"} {
		synctest.Test(t, func(t *testing.T) {
			p := &program[record]{
				storage: &shelf{data: must.Get(os.ReadFile("testdata/version-" + version))},
				opts:    checkpoint.Options[record]{Label: "ready"},
				recipe:  recordServers(),
			}
			p.prime(t)
			var got []string
			for _, ev := range p.events {
				if ev.Type == stream.Added {
					got = append(got, fmt.Sprint(ev, " ", ev.UID, " ", ev.Object))
				} else if ev.Type != stream.Progress {
					got = append(got, ev.String())
				}
			}
			slices.Sort(got)
			want := []string{
				"added east:prod/a uid-2 {10.0.0.1 9223372036854775807}", "added west:b uid-2 {fd00::1 2}",
				"synced east: (" + cause + ")", "synced west: (" + cause + ")",
			}
			if !slices.Equal(got, want) {
				t.Errorf("version %s: got %q, want %q", version, got, want)
			}
		})
	}
}

// sealLines makes a checkpoint of version 3 with one save.
func sealLines(unfinished int, lines string) []byte {
	data := fmt.Appendf(nil, "kubestream-checkpoint 3\n%s\nend %d ", lines, unfinished)
	return fmt.Appendf(data, "%x\n", sha256.Sum256(data))
}

// endPrefix starts the record that ends a save of version 4.
const endPrefix = "E\x00\x00\x00\x00\x0c\x00\x00\x00"

// sealRecords makes a checkpoint of version 4 with one save.
func sealRecords(records []byte) []byte {
	save := slices.Concat(records, []byte(endPrefix))
	save = binary.LittleEndian.AppendUint64(save, uint64(len(save)+12))
	save = binary.LittleEndian.AppendUint32(save, crc32.Checksum(save, crc32.MakeTable(crc32.Castagnoli)))
	return append([]byte("kubestream-checkpoint 4\n"), save...)
}

func seal(version int, body []byte) []byte {
	return fmt.Appendf(nil, "kubestream-checkpoint %d %x\n%s", version, sha256.Sum256(body), body)
}

func bodyOf(data []byte) []byte {
	_, body, _ := bytes.Cut(data, []byte("\n"))
	return body
}

func saved(t *testing.T, r recipe[int]) []byte {
	storage := new(shelf)
	(&program[int]{storage: storage, recipe: r}).prime(t)
	return storage.data
}

// wantRefusal runs p on a file that has data.
func wantRefusal[T any](t *testing.T, p *program[T], data []byte, want error, reason string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "state")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	p.storage = checkpoint.File(path)
	if _, err := p.run(t); !errors.Is(err, want) || !strings.Contains(err.Error(), reason) || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v, want %q with the path and %q", err, want, reason)
	}
	if !bytes.Equal(must.Get(os.ReadFile(path)), data) || len(must.Get(os.ReadDir(filepath.Dir(path)))) != 1 {
		t.Errorf("after %q the file has changed, or has a sibling", reason)
	}
}

func TestADamagedFileIsRefusedAndLeftUntouched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := changesOnly(from(numbers("a")))
		good := saved(t, p.recipe)
		wantRefusal(t, p, nil, checkpoint.ErrDamaged, "does not start")
		wantRefusal(t, p, []byte("apiVersion: v1\n"), checkpoint.ErrDamaged, "does not start")
		wantRefusal(t, p, good[:len(good)-1], checkpoint.ErrDamaged, "checksum")
		wantRefusal(t, p, slices.Concat(good, good), checkpoint.ErrDamaged, "checksum")
		wantRefusal(t, p, sealLines(0, "about {"), checkpoint.ErrDamaged, "expected form")
		wantRefusal(t, p, sealLines(1, "about {\"type\":\"int\"}\ndeleted {\"name\":\"a\"}\t1"), checkpoint.ErrDamaged, "does not follow")
		wantRefusal(t, p, seal(1, []byte("{")), checkpoint.ErrDamaged, "expected form")
		wantRefusal(t, p, seal(1, []byte(`{"type":"int","origins":[7]}`)), checkpoint.ErrDamaged, "expected form")
		wantRefusal(t, p, append(seal(1, []byte("{}")), ' '), checkpoint.ErrDamaged, "checksum")
	})
}

func TestEveryCutAndEveryFlippedBitIsNoticed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := changesOnly(from(numbers("a")))
		good := saved(t, p.recipe)
		for i := range good {
			damaged := [][]byte{good[:i]}
			for bit := range 8 {
				damaged = append(damaged, slices.Concat(good[:i], []byte{good[i] ^ 1<<bit}, good[i+1:]))
			}
			for _, data := range damaged {
				p.storage = &shelf{data: data}
				if _, err := p.run(t); !errors.Is(err, checkpoint.ErrDamaged) && !errors.Is(err, checkpoint.ErrMismatch) {
					t.Fatalf("%q gives %v", data, err)
				}
			}
		}
	})
}

func TestAFileForSomethingElseIsRefusedAndLeftUntouched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		same := numbers("a")
		good, labelled := saved(t, from(same)), changesOnly(from(same))
		labelled.opts.Label = "only ready"
		wantRefusal(t, changesOnly(from(newServer[string]())), good, checkpoint.ErrMismatch, `"int", not "string"`)
		wantRefusal(t, labelled, good, checkpoint.ErrMismatch, "only ready")
		wantRefusal(t, changesOnly(from(same)), seal(5, bodyOf(good)), checkpoint.ErrMismatch, "version 5")
	})
}

func TestATypeThatHasGainedAFieldKeepsItsViewAndIsListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		storage := new(shelf)
		{
			type state struct{ A int }
			s := newServer[state]()
			s.Put("", "a", state{1})
			(&program[state]{storage: storage, recipe: from(s)}).prime(t)
		}
		type state struct{ A, B int }
		s := newServer[state]()
		s.Put("", "a", state{1, 2})
		(&program[state]{storage: storage, recipe: from(s)}).expect(t, "added a +", "progress", "modified a +", "synced (listed)")
	})
}

func FuzzLoad(f *testing.F) {
	good := must.Get(os.ReadFile("testdata/version-1"))
	f.Add(good, uint8(0))
	f.Add(bodyOf(good), uint8(1))
	f.Add(must.Get(os.ReadFile("testdata/version-2")), uint8(0))
	latest := must.Get(os.ReadFile("testdata/version-3"))
	lines, _, _ := bytes.Cut(bodyOf(latest), []byte("\nend "))
	f.Add(latest, uint8(0))
	f.Add(lines, uint8(2))
	f.Add(lines, uint8(4))
	binaryFile := must.Get(os.ReadFile("testdata/version-4"))
	records, _, _ := bytes.Cut(bodyOf(binaryFile), []byte(endPrefix))
	f.Add(binaryFile, uint8(0))
	f.Add(records, uint8(math.MaxUint8))
	f.Add([]byte(`{"type":"checkpoint_test.record","label":"ready","origins":[{"origin":"gone","objects":[{"name":"a"},{"name":"a"}]}]}`), uint8(1))
	f.Fuzz(func(t *testing.T, data []byte, sealing uint8) {
		switch { // unsealed, hardly any input would get past the checksum
		case sealing == 1:
			data = seal(1, data)
		case sealing > 100:
			data = sealRecords(data)
		case sealing > 1:
			data = sealLines(int(sealing-2), string(data))
		}
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			storage, view := &shelf{data: append([]byte{}, data...)}, map[stream.Key]bool{}
			c := checkpoint.New(storage, checkpoint.Options[record]{Label: "ready"})
			err := c.Run(ctx, recordServers()(c), func(ev stream.Event[record]) error {
				if ev.Type.IsChange() {
					if view[ev.Key] == (ev.Type == stream.Added) {
						t.Errorf("%v breaks the key's history", ev)
					}
					view[ev.Key] = ev.Type != stream.Deleted
				}
				return nil
			})
			refused := errors.Is(err, checkpoint.ErrDamaged) || errors.Is(err, checkpoint.ErrMismatch)
			if refused && storage.saves > 0 {
				t.Errorf("saved in spite of %v", err)
			}
			// The backend refuses a cursor that is not its own.
			if !refused && !errors.Is(err, context.DeadlineExceeded) && source.ClassOf(err) != source.Refused {
				t.Errorf("Run returned %v", err)
			}
		})
	})
}
