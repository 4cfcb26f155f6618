package checkpoint_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

const childVariable = "KUBESTREAM_CHECKPOINT_TEST_CHILD"

// An order tells a child process what to follow.
type order struct {
	Host, Path string
	CA         []byte
}

// runChild prints each event with one write, which is its way of finishing with it.
func runChild(spec string) error {
	var o order
	if err := json.Unmarshal([]byte(spec), &o); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute) // in case the parent has died
	defer cancel()
	c := checkpoint.New(checkpoint.File(o.Path), checkpoint.Options[setting]{ChangesOnly: true, Interval: time.Millisecond})
	cfg := &rest.Config{Host: o.Host, TLSClientConfig: rest.TLSClientConfig{CAData: o.CA}}
	return c.Run(ctx, from(settings(cfg, "prod"))(c), func(ev stream.Event[setting]) error {
		_, err := fmt.Printf("%s,%s,%s,%s\n", ev.Type, ev.Key.Name, ev.Object.Data["value"], ev.Cursor)
		return err
	})
}

// A ledger is the reader's own state, which outlives the children.
type ledger struct {
	view    map[string]string
	handled map[string]bool // the cursors of the changes
	repeats int
}

func (l *ledger) note(line string) (kind string) {
	fields := strings.Split(line, ",")
	kind, name, value, cursor := fields[0], fields[1], fields[2], fields[3]
	switch kind {
	case "added", "modified":
		l.view[name] = value
	case "deleted":
		delete(l.view, name)
	default:
		return kind
	}
	if l.handled[cursor] {
		l.repeats++
	}
	l.handled[cursor] = true
	return kind
}

// follow runs a child, and kills it after the first line that isLast accepts, and the delay.
func (l *ledger) follow(t *testing.T, o order, isLast func(kind string) bool, delay time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	child := exec.CommandContext(ctx, must.Get(os.Executable()))
	child.Env = append(os.Environ(), childVariable+"="+string(must.Get(json.Marshal(o))))
	var complaints bytes.Buffer
	child.Stderr = &complaints
	lines := bufio.NewScanner(must.Get(child.StdoutPipe()))
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	reached := false
	for lines.Scan() {
		if kind := l.note(lines.Text()); !reached && isLast(kind) {
			reached = true
			time.AfterFunc(delay, cancel) // which sends SIGKILL
		}
	}
	if err := child.Wait(); !reached || complaints.Len() > 0 {
		t.Fatalf("the child ended with %v: %s", err, &complaints)
	}
}

func TestNothingIsLostToKillsAtRandomMoments(t *testing.T) {
	cluster := newCluster(t, kubetest.Options{})
	cfg := cluster.Config()
	o := order{Host: cfg.Host, CA: cfg.CAData, Path: filepath.Join(t.TempDir(), "state")}
	l := &ledger{view: map[string]string{}, handled: map[string]bool{}}
	// The first save. A crash before it leaves no cursor to resume from.
	l.follow(t, o, func(string) bool {
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			if _, err := os.Stat(o.Path); err == nil {
				return true
			}
		}
		return false
	}, 0)

	var (
		random = rand.New(rand.NewPCG(7, 8))
		truth  = map[string]string{}
		writes []string
	)
	write := func() {
		name, value := strconv.Itoa(random.IntN(20)), strconv.Itoa(len(writes))
		if _, exists := truth[name]; exists && random.IntN(3) == 0 {
			delete(truth, name)
			writes = append(writes, must.Get(cluster.Delete(configMap("prod", name, ""))))
			return
		}
		truth[name] = value
		writes = append(writes, must.Get(cluster.Put(configMap("prod", name, value))))
	}
	kills := 200
	if testing.Short() {
		kills = 30
	}
	files := map[string]bool{}
	for range kills {
		// Each line calls forth another write, so events and saves are under way when the kill comes.
		write()
		write()
		lines := random.IntN(20)
		l.follow(t, o, func(string) bool {
			write()
			lines--
			return lines < 0
		}, time.Duration(random.IntN(3000))*time.Microsecond)
		files[string(must.Get(os.ReadFile(o.Path)))] = true
	}
	write()
	l.follow(t, o, func(string) bool { return l.handled[writes[len(writes)-1]] }, 0)

	for _, version := range writes {
		if !l.handled[version] {
			t.Errorf("the write at version %s was lost", version)
		}
	}
	if !maps.Equal(l.view, truth) {
		t.Errorf("the view is %v, want %v", l.view, truth)
	}
	if l.repeats == 0 || len(files) < 10 {
		t.Error("the kills did not fall among the saves")
	}
	t.Logf("%d writes, %d repeated events, %d different checkpoints", len(writes), l.repeats, len(files))
}
