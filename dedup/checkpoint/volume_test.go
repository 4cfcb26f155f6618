//go:build unix

package checkpoint_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/test/rig/must"
)

func bigState(n int) string { return fmt.Sprint(n, strings.Repeat("a", 100_000)) }

// changeOften runs a program while its one large object changes, and returns the largest size that its file had.
func changeOften(t *testing.T, pause time.Duration) (largest int64) {
	path, s := filepath.Join(t.TempDir(), "state"), newServer[string]()
	s.Put("", "big", bigState(0))
	p := changesOnly(from(s))
	p.storage = checkpoint.File(path)
	const changes = 50
	for run := range 2 {
		var writer sync.WaitGroup
		writer.Go(func() {
			for n := range changes {
				time.Sleep(pause)
				s.Put("", "big", bigState(1+run*changes+n))
				synctest.Wait()
				if info, err := os.Stat(path); err == nil {
					largest = max(largest, info.Size())
				}
			}
		})
		_, err := p.run(t)
		writer.Wait()
		must.OK(t, err)
		if last := p.events[len(p.events)-1]; last.Object != bigState((run+1)*changes) {
			t.Errorf("run %d ends with %v", run, last)
		}
	}
	p.expect(t, "synced (resumed)")
	return largest
}

func TestTheFileStaysInProportionToALargeObjectThatChangesOften(t *testing.T) {
	for _, pause := range []time.Duration{time.Millisecond, 5 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			if largest := changeOften(t, pause); largest > 1_500_000 {
				t.Errorf("a view of 0.1 MB made a file of %d bytes", largest)
			}
		})
	}
}

func TestARunGoesOnWhenItsHistoryFillsTheVolume(t *testing.T) {
	// The first is full before a compaction is due. The second has no room for that compaction.
	for _, volume := range []int64{550_000, 1_350_000} {
		synctest.Test(t, func(t *testing.T) {
			checkpoint.LimitVolume(t, func() int64 { return volume })
			changeOften(t, time.Second)
		})
	}
}

func TestAFileOfAnEarlierReleaseThatHasFilledTheVolumeStartsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		data := sealLines(0, fmt.Sprintf("about {\"type\":\"string\"}\nadded {\"name\":\"big\",\"uid\":\"uid-2\",\"cursor\":\"1\"}\t%q", bigState(0)))
		for n := 1; n <= 5; n++ {
			save := fmt.Appendf(nil, "modified {\"name\":\"big\",\"uid\":\"uid-2\",\"cursor\":\"1\"}\t%q\nend 0 ", bigState(n))
			data = fmt.Appendf(data, "%s%x\n", save, sha256.Sum256(save))
		}
		data = append(data, "modified {\"na"...)
		file := checkpoint.File(filepath.Join(t.TempDir(), "state"))
		must.OK(t, file.Save(t.Context(), data))
		checkpoint.LimitVolume(t, func() int64 { return int64(len(data)) })

		s := newServer[string]()
		s.Put("", "big", bigState(6))
		p := &program[string]{storage: file, recipe: from(s)}
		p.expect(t, "added big +", "progress", "modified big +", "synced (listed)")
		if p.events[0].Object != bigState(5) {
			t.Errorf("the saved state was %.5s", p.events[0].Object)
		}
		p.expect(t, "added big +", "progress", "synced (resumed)")
	})
}

func TestAVolumeThatOthersHaveFilledCostsNoEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		volume := int64(1 << 20)
		checkpoint.LimitVolume(t, func() int64 { return volume })
		path, s := filepath.Join(t.TempDir(), "state"), numbers("a")
		p := changesOnly(from(s))
		p.storage = checkpoint.File(path)
		p.prime(t)

		s.Put("", "b", 2)
		size := must.Get(os.Stat(path)).Size()
		volume = size + 10
		if got, err := p.run(t); !errors.Is(err, syscall.ENOSPC) || len(got) > 0 || must.Get(os.Stat(path)).Size() != size {
			t.Errorf("got %q and %v", got, err)
		}
		volume = 1 << 20
		p.expect(t, "added b", "synced (resumed)")
	})
}

func TestASaveThatACrashInterruptedIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, s := filepath.Join(t.TempDir(), "state"), numbers("a")
		p := changesOnly(from(s))
		p.storage = checkpoint.File(path)
		p.prime(t)
		for i, tail := range []string{"Q", "Q\xff\xff\xff\x7f\xff\xff\xff\x7f", strings.Repeat("\x00", 5000), endPrefix + "123456789012"} {
			must.OK(t, os.WriteFile(path, append(must.Get(os.ReadFile(path)), tail...), 0o600))
			s.Put("", "a", 10+i)
			p.expect(t, "modified a", "synced (resumed)")
			p.expect(t, "synced (resumed)")
		}
	})
}
