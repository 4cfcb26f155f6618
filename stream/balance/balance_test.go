package balance_test

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream/balance"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestRequestsTakeTurnsAndReuseTheirConnections(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, s *service) {
		a := s.add("a")
		s.start().expect("a:12")
		s.add("b")
		s.add("c")
		s.expect("a:4 b:4 c:4")
		s.addresses.Put("", "a again", netip.MustParseAddrPort("192.0.2.1:8080"))
		synctest.Wait()
		s.expect("a:4 b:4 c:4")
		if a.dials.Load() != 1 {
			t.Errorf("a was dialled %d times", a.dials.Load())
		}

		s.addresses.Fail(errors.New("the API server is down"))
		time.Sleep(time.Hour)
		s.expect("a:4 b:4 c:4")
		if s.transport.Stats().Health.OK() {
			t.Error("the stats do not show the outage")
		}
		s.transport.CloseIdleConnections()
		synctest.Wait()
		if a.open.Load() != 0 {
			t.Error("an idle connection is still open")
		}
	})
}

func TestAWithdrawnAddressFinishesItsRequestsAndGetsNoOther(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, s *service) {
		a := s.add("a")
		s.start()
		slow := make(chan string)
		go func() { slow <- must.Get(s.do(http.MethodGet, "/slow", nil)) }()
		synctest.Wait()
		s.expect("a:12")

		s.add("b")
		s.withdraw(a)
		s.expect("b:12")
		time.Sleep(time.Minute)
		if a.open.Load() != 1 {
			t.Errorf("%d connections are open, want that of the slow request", a.open.Load())
		}
		close(a.release)
		if got := <-slow; got != "a" {
			t.Errorf("the slow request got %q", got)
		}
		time.Sleep(2 * time.Second)
		if a.open.Load() != 0 {
			t.Errorf("%d connections are still open", a.open.Load())
		}
	})
}

func TestARequestThatWasNeverSentGoesToAnotherAddress(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, s *service) {
		a, b := s.add("a"), s.add("b")
		s.add("c")
		a.refusing.Store(true)
		s.start().expect("b:6 c:6")
		if a.dials.Load() != 1 {
			t.Errorf("the address that refuses was dialled %d times", a.dials.Load())
		}

		b.refusing.Store(true)
		s.transport.CloseIdleConnections()
		for range 3 {
			time.Sleep(time.Minute) // so that no address is avoided
			body := streamed(" streamed")
			if got, err := s.do(http.MethodPost, "/", body); got != "c streamed" {
				t.Errorf("got %q and %v", got, err)
			}
			time.Sleep(time.Minute)
			if got, err := s.do(http.MethodPost, "/", strings.NewReader(" in memory")); got != "c in memory" {
				t.Errorf("got %q and %v", got, err)
			}
			if body.closes.Load() != 1 {
				t.Errorf("the body was closed %d times", body.closes.Load())
			}
		}

		a.refusing.Store(false)
		b.refusing.Store(false)
		time.Sleep(5 * time.Second)
		s.expect("a:4 b:4 c:4")
	})
}

func TestIfEveryAddressRefusesTheRequestFailsAndTheNextTriesAgain(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, s *service) {
		a, b := s.add("a"), s.add("b")
		a.refusing.Store(true)
		b.refusing.Store(true)
		body := streamed("text")
		if _, err := s.start().do(http.MethodPost, "/", body); !errors.Is(err, syscall.ECONNREFUSED) || body.closes.Load() != 1 {
			t.Errorf("got %v, and the body was closed %d times", err, body.closes.Load())
		}
		b.refusing.Store(false)
		s.expect("b:12")
	})
}

func TestARequestThatIsConnectingMovesOnWhenItsAddressIsWithdrawn(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, s *service) {
		a := s.add("a")
		a.silent.Store(true)
		s.start()
		answer := make(chan string)
		go func() { answer <- must.Get(s.do(http.MethodPost, "/", streamed(""))) }()
		synctest.Wait()
		s.add("b")
		s.withdraw(a)
		if got := <-answer; got != "b" {
			t.Errorf("got %q", got)
		}
	})
}

func TestARequestWithNoAnswerIsRepeatedOnceAndOnlyIfThatIsSafe(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, s *service) {
		replicas := []*replica{s.add("a"), s.add("b"), s.add("c")}
		s.start()
		for _, c := range []struct {
			method string
			body   *streamedBody
			want   int32
		}{{http.MethodPost, streamed("x"), 1}, {http.MethodGet, streamed("x"), 1}, {http.MethodDelete, nil, 1}, {http.MethodGet, nil, 2}} {
			for _, r := range replicas {
				r.crashing.Store(true)
				r.requests.Store(0)
			}
			var err error
			if c.body == nil {
				_, err = s.do(c.method, "/", nil)
			} else {
				_, err = s.do(c.method, "/", c.body)
			}
			if got := replicas[0].requests.Load() + replicas[1].requests.Load() + replicas[2].requests.Load(); err == nil || got != c.want {
				t.Errorf("%s was sent %d times, want %d; the error is %v", c.method, got, c.want, err)
			}
		}
	})
}

func TestWithNoAddressARequestFailsAtOnceWithTheReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, false)
		fails := func(reason string) {
			t.Helper()
			synctest.Wait()
			began, body := time.Now(), streamed("text")
			_, err := s.do(http.MethodPost, "/", body)
			if !errors.Is(err, balance.ErrNoAddress) || !strings.HasSuffix(err.Error(), reason) || time.Since(began) > 0 || body.closes.Load() != 1 {
				t.Errorf("got %v after %v, and the body was closed %d times; want %q", err, time.Since(began), body.closes.Load(), reason)
			}
		}
		s.addresses.Fail(&source.Error{Class: source.Refused, Err: errors.New("forbidden")})
		s.start()
		fails("forbidden")
		s.addresses.Fail(nil)
		time.Sleep(time.Minute)
		fails("web.prod.svc has no address")
		s.addresses.Put("", "bare", netip.MustParseAddrPort("192.0.2.99:0"))
		fails("192.0.2.99:0 is not an address with a port")

		a := s.add("a")
		s.expect("a:12")
		s.transport.Close()
		fails("the transport is closed")
		if a.open.Load() != 0 {
			t.Error("a connection is open after Close")
		}
	})
}

func TestARequestWaitsForTheFirstList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, false)
		time.AfterFunc(10*time.Second, s.addresses.Loading())
		s.add("a")
		s.start()

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := s.transport.RoundTrip(must.Get(http.NewRequestWithContext(ctx, http.MethodGet, "http://web.prod.svc/", nil))) //nolint:bodyclose // it fails
		if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, balance.ErrNoAddress) {
			t.Errorf("an impatient request got %v", err)
		}
		s.expect("a:12")
	})
}

func TestARequestForAnotherHostIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, false)
		a := s.add("a")
		_, err := s.start().transport.RoundTrip(must.Get(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://db.prod.svc/", nil))) //nolint:bodyclose // it fails
		if err == nil || !strings.Contains(err.Error(), `"db.prod.svc"`) || a.dials.Load() > 0 {
			t.Errorf("got %v, after %d dials", err, a.dials.Load())
		}
	})
}
