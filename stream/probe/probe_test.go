package probe_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/probe"
)

// Answers are compared whole, which shows that this text is never in one.
var errPrivate = errors.New("watch secrets in payroll: dial tcp 127.0.0.1:6443: refused")

var (
	synced     = stream.Event[int]{Type: stream.Synced, Health: stream.Health{Synced: true}}
	stale      = stream.Event[int]{Type: stream.Stale, Err: errPrivate, Health: stream.Health{Synced: true, Err: errPrivate}}
	staleEarly = stream.Event[int]{Type: stream.Stale, Err: errPrivate, Health: stream.Health{Err: errPrivate}}
)

// scripted starts a stream, and returns a function that makes it deliver an event.
func scripted(t *testing.T) (*stream.Stream[int], func(stream.Event[int])) {
	script := make(chan stream.Event[int])
	s := stream.Pipeline[int](func(ctx context.Context, out chan<- stream.Event[int]) error {
		for {
			select {
			case ev := <-script:
				if err := stream.Send(ctx, out, ev); err != nil {
					return err
				}
			case <-ctx.Done():
				return errPrivate
			}
		}
	}).Start(t.Context())
	t.Cleanup(s.Close)
	return s, func(ev stream.Event[int]) {
		script <- ev
		<-s.Events()
	}
}

func expect(t *testing.T, h http.Handler, want string) {
	t.Helper()
	answer := httptest.NewRecorder()
	h.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/", nil))
	if got := fmt.Sprint(answer.Code, " ", strings.ReplaceAll(strings.TrimSpace(answer.Body.String()), "\n", "; ")); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if got := answer.Header().Get("Content-Type"); got != "text/plain; charset=utf-8" {
		t.Errorf("the content type is %q", got)
	}
}

func TestThereIsNoGraceBeforeTheFirstSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, deliver := scripted(t)
		h := probe.Ready(time.Hour, s.Stats)
		expect(t, h, "503 not ready; stream 1: not synced yet")
		deliver(staleEarly)
		expect(t, h, "503 not ready; stream 1: not synced yet")
		time.Sleep(2 * time.Hour)
		deliver(synced)
		expect(t, h, "200 ready; stream 1: ok")
	})
}

func TestEachOutageHasOneGracePeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, deliver := scripted(t)
		h := probe.Ready(time.Minute, s.Stats)
		for range 2 {
			deliver(synced)
			time.Sleep(time.Hour)
			expect(t, h, "200 ready; stream 1: ok")

			deliver(stale)
			time.Sleep(time.Minute)
			expect(t, h, "200 ready; stream 1: stale for 1m0s, within the grace period")
			deliver(stale)
			time.Sleep(time.Second)
			expect(t, h, "503 not ready; stream 1: stale for 1m1s")
		}
	})
}

func TestAMergeThatGainsAnInputHasTheGracePeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, deliver := scripted(t)
		h := probe.Ready(time.Minute, s.Stats)
		deliver(synced)
		expect(t, h, "200 ready; stream 1: ok")
		deliver(stream.Event[int]{Type: stream.Progress, Key: stream.Key{Origin: "new"}})
		expect(t, h, "200 ready; stream 1: syncing for 0s, within the grace period")
		time.Sleep(2 * time.Minute)
		expect(t, h, "503 not ready; stream 1: syncing for 2m0s")
	})
}

func TestWithNoGraceAnyStalenessCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, deliver := scripted(t)
		deliver(synced)
		expect(t, probe.Ready(0, s.Stats), "200 ready; stream 1: ok")
		deliver(stale)
		expect(t, probe.Ready(0, s.Stats), "503 not ready; stream 1: stale for 0s")
		expect(t, probe.Ready(-time.Second, s.Stats), "503 not ready; stream 1: stale for 0s")
	})
}

func TestAnEndedStreamHasNoGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, deliver := scripted(t)
		deliver(synced)
		s.Close()
		expect(t, probe.Ready(time.Hour, s.Stats), "503 not ready; stream 1: ended")
	})
}

func TestEveryStreamMustBeReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, deliverFirst := scripted(t)
		second, deliverSecond := scripted(t)
		h := probe.Ready(time.Minute, first.Stats, second.Stats)
		deliverSecond(synced)
		expect(t, h, "503 not ready; stream 1: not synced yet; stream 2: ok")
		deliverFirst(synced)
		expect(t, h, "200 ready; stream 1: ok; stream 2: ok")
		second.Close()
		expect(t, h, "503 not ready; stream 1: ok; stream 2: ended")
	})
}

func TestAProbeOfNothingIsNotReady(t *testing.T) {
	expect(t, probe.Ready(time.Minute), "503 not ready; the probe was given no stream")
}
