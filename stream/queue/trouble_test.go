package queue_test

import (
	"bytes"
	"context"
	"errors"
	"log"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/queue"
)

func TestAKeyDoesNotRunWhileItsObjectCannotBeDecoded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := synced(t, queue.Options{}, succeed)
		a := stream.Key{Name: "a"}
		// An undecodable object takes the name, and then something else asks for the key.
		r.in.send(stream.Event[string]{Type: stream.Deleted, Cause: stream.Replaced, Continues: true, Key: a})
		synctest.Wait()
		r.in.send(stream.Event[string]{Type: stream.Skipped, Continues: true, Key: a, Err: errBoom})
		r.in.send(stream.Event[string]{Type: stream.Progress, Health: stream.Health{Synced: true}})
		r.Add(a)
		time.Sleep(time.Minute)
		r.in.change(stream.Unskipped, "a")
		r.expect(time.Hour, "a@1m0s")
	})
}

func TestFailuresAreLoggedByDefaultWithTheRepeatsThinnedOut(t *testing.T) {
	var output bytes.Buffer
	defer log.SetOutput(log.Writer())
	log.SetOutput(&output)
	synctest.Test(t, func(t *testing.T) {
		r := synced(t, queue.Options{}, func(context.Context, string, int) error { return errBoom })
		r.in.change(stream.Added, "a")
		r.in.send(stream.Event[string]{Type: stream.Stale, Err: errors.New("connection refused"), Health: stream.Health{Synced: true, Err: errBoom}})
		time.Sleep(time.Hour)
	})
	if text := output.String(); strings.Count(text, errBoom.Error()) != 7 || strings.Count(text, "connection refused") != 1 {
		t.Errorf("want 7 of the 70 or so failures, and one lost server:\n%s", text)
	}
}
